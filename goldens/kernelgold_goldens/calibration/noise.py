"""From many draws to a sigma for each element and a limit for each check."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import get_args

import ml_dtypes
import numpy as np

from kernelgold_goldens import judge
from kernelgold_goldens.calibration.draw import Draw, Trace
from kernelgold_goldens.calibration.problem import Function, Problem
from kernelgold_goldens.calibration.rounding import FLOAT32, Precision
from kernelgold_goldens.errors import DefinitionError
from kernelgold_goldens.golden.case import Allowance
from kernelgold_goldens.golden.contents import Noise
from kernelgold_goldens.tensors import FLOATS, Array, dtype_named

# A limit is HEADROOM times a check's mean over the draws, plus DEVIATIONS of its spread. The spread is what widens
# limits where elements are few or err together. Of a half-normal check, this is six standard deviations.
HEADROOM, DEVIATIONS = 1.5, 8.0
_LEAST_MEAN = {"peak": 4.0, "rms": 1.0, "row": 1.25, "column": 1.25}
_LEAST_MEAN_Z = 0.15
_EXACT = {"peak": 0.5}
"""For an output that no rounding touches, where any other value is at least 1.7 sigma away."""


@dataclass(frozen=True, eq=False)
class Calibration:
    expected: dict[str, Array]
    noise: dict[str, Noise]
    allowances: dict[str, dict[str, Noise]]
    unsteady: list[str]
    """Integer and boolean outputs that rounding can change."""


def calibrate(
    problem: Problem,
    reference: Function,
    formulas: Sequence[Function] = (),
    *,
    accumulator_bits: int | None = None,
    allow: Collection[str] | None = None,
    draws: int | None = None,
) -> Calibration:
    """`allow` limits the allowances to work out; by default, all that matter for this reference."""
    case = problem.case

    def drawing(function: Function, fused: bool) -> tuple[Callable[..., dict[str, Array]], Trace]:
        trace = Trace()

        def simulate(number: int | None = None, allow: Collection[str] = ()) -> dict[str, Array]:
            draw = Draw(trace, case.dtype, number, fused=fused, allow=allow, accumulator_bits=accumulator_bits)
            return problem.simulate(function, draw)

        return simulate, trace

    unfused, trace = drawing(reference, False)
    exact = unfused()
    styles = [unfused]
    for formula in formulas or ([reference] if "fusable" in trace.traits else []):
        styles.append(drawing(formula, True)[0])
        styles[-1]()
    floor = 0.0 if any(_has_tiny_values(each) for each in problem.inputs.values()) else FLOAT32.smallest_normal
    spreads = {
        name: _Spread(exact[name], each.dtype, floor) for name, each in case.outputs.items() if each.dtype in FLOATS
    }
    count = draws or (32 if max(each.size for each in exact.values()) <= 1 << 19 else 16)
    unsteady: set[str] = set()

    def noise(allow: Collection[str], counts: Sequence[int]) -> dict[str, Noise]:
        errors: dict[str, list[list[Array]]] = {name: [[] for _ in styles] for name in spreads}
        for style, (simulate, times) in enumerate(zip(styles, counts, strict=False)):
            for number in range(times):
                for name, values in simulate(number, allow).items():
                    if name in spreads:
                        errors[name][style].append(spreads[name].error(values, name))
                    elif not np.array_equal(values, exact[name]):
                        unsteady.add(name)
        return {name: spreads[name].noise(errors.pop(name), "flush_subnormals" in allow) for name in spreads}

    fewer = [max(count // 2, 12)] * len(styles)
    plain = noise((), [count, *fewer[1:]])
    relevant = trace.traits & set(get_args(Allowance) if allow is None else allow)
    allowances = {
        "+".join(declared): {name: _no_stricter(each, plain[name]) for name, each in noise(declared, fewer).items()}
        for declared in _subsets(sorted(relevant))
    }
    expected = {
        name: spreads[name].stored if name in spreads else values.astype(dtype_named(case.outputs[name].dtype))
        for name, values in exact.items()
    }
    return Calibration(expected, plain, allowances, sorted(unsteady))


def stored_dtype(dtype: str) -> str:
    """Expected values are kept wider than the output that they judge."""
    return dtype if dtype not in FLOATS else "float32" if FLOATS[dtype].itemsize < 4 else "float64"


def _has_tiny_values(values: Array) -> bool:
    """Below float32's smallest normal. XLA and CUDA's fast math flush these, so only a case made of them tests them."""
    size = np.abs(values.astype(np.float64)) if values.dtype.name in FLOATS else np.zeros(0)
    return bool(((size > 0) & (size < FLOAT32.smallest_normal)).any())


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (subset for size in range(len(names)) for subset in combinations(names, size + 1))


def _no_stricter(wider: Noise, plain: Noise) -> Noise:
    """Whatever passes without a declaration passes with it."""
    limits = {name: max(limit, wider.limits.get(name, 0)) for name, limit in plain.limits.items()}
    return Noise(np.maximum(wider.sigma, plain.sigma), {**wider.limits, **limits})


class _Spread:
    """The errors of one output, counted in roundings of that output so that float32 can hold them."""

    def __init__(self, exact: Array, dtype: str, floor: float) -> None:
        self.exact, self.precision = exact, Precision.of(dtype)
        self.finite = np.isfinite(exact)
        self.stored = exact.astype(stored_dtype(dtype))
        self.size = np.where(self.finite, np.abs(exact), 0)
        spacing = np.ldexp(
            1.0, np.frexp(np.maximum(self.size, self.precision.smallest_normal))[1] - self.precision.bits
        )
        self.representable = not np.fmod(self.size, spacing).any()
        self.rounding = np.maximum(
            spacing / math.sqrt(12), max(floor if self.precision.bits <= FLOAT32.bits else 0, math.ulp(0))
        )
        self.sigma_dtype = {24: np.float32, 53: np.float64}.get(self.precision.bits, ml_dtypes.bfloat16)

    def error(self, values: Array, name: str) -> Array:
        with np.errstate(invalid="ignore"):
            error = np.where(self.finite, (values - self.exact) / self.rounding, 0)
        largest = np.abs(error).max(initial=0)
        if not largest < 1e150:
            raise DefinitionError(f"rounding alone can make {name} overflow or NaN here, so no kernel can be judged")
        # float32 halves the memory. It cannot square the error of a value that cancels to zero.
        return error.astype(np.float32) if largest < 1e18 else error

    def noise(self, styles: list[list[Array]], flushing: bool) -> Noise:
        least = np.ones(self.exact.shape)
        if flushing:
            least = np.maximum(
                least, np.where(self.size < self.precision.smallest_normal, self.size, 0) / self.rounding
            )
        totals = [sum((np.square(error) for error in errors), np.zeros(least.shape)) for errors in styles]
        variances = [np.square(least), *(total / len(errors) for total, errors in zip(totals, styles, strict=True))]
        sigma = self._sigma(np.sqrt(np.maximum.reduce(variances)) * self.rounding)
        if not flushing and not totals[0].any() and self.representable:
            return Noise(sigma, _EXACT)

        limits: dict[str, float] = {}
        signs, unit = np.sign(np.where(self.finite, self.exact, 0)), np.ones(least.shape)
        for style, (total, errors) in enumerate(zip(totals, styles, strict=True)):
            others = np.maximum.reduce([each for at, each in enumerate(variances) if at != style + 1])
            # Each draw is measured against the sigma that the other draws give, as a real kernel would be.
            held_out = (
                error / np.sqrt(np.maximum(others, (total - np.square(error)) / (len(errors) - 1))) for error in errors
            )
            measured = [judge.measure(signs, signs + z, unit) for z in held_out]
            for check in measured[0]:
                limits[check] = max(limits.get(check, 0), _limit(check, [each[check] for each in measured]))
        return Noise(sigma, limits)

    def _sigma(self, sigma: Array) -> Array:
        info = ml_dtypes.finfo(self.sigma_dtype)
        return np.asarray(np.clip(sigma, float(info.smallest_subnormal), float(info.max))).astype(self.sigma_dtype)


def _limit(check: str, values: Sequence[float]) -> float:
    mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    limit = HEADROOM * max(mean, _LEAST_MEAN.get(check, 0)) + DEVIATIONS * spread
    return float(f"{limit if check in _LEAST_MEAN else limit + _LEAST_MEAN_Z:.3g}")
