"""How each primitive ATen op errs in a sound kernel. A rule gets the draw, the op and its float64 arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from kernelgold_goldens.calibration.draw import Draw
from kernelgold_goldens.calibration.rounding import Precision
from kernelgold_goldens.calibration.sums import Terms, rounding_deviation, rounding_drift
from kernelgold_goldens.torch_tensors import dtype_name

Rule: TypeAlias = Callable[..., Any]
aten = torch.ops.aten


def is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float64


def exact(draw: Draw, func: Rule, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _arithmetic(draw: Draw, func: Rule, *args: Any, divides: bool = False, **kwargs: Any) -> Any:
    if kwargs.get("rounding_mode"):
        return _decision(draw, func, *args, **kwargs)
    if not any(is_real(each) or isinstance(each, float) for each in args) and not divides:
        return func(*args, **kwargs)
    first, second, *rest = args
    if isinstance(second, int | float):
        second = draw.constant(second, divisor=divides)
    result = func(first, second, *rest, **kwargs)
    return draw.rounded(result, ulps=1 if divides else 0) if is_real(result) else result


def _scaling(draw: Draw, func: Rule, tensor: Tensor, factor: Any, *, divides: bool = False, **kwargs: Any) -> Any:
    """Multiplying by a mask or a power of two is exact."""
    mask = not divides and any(isinstance(each, Tensor) and each.dtype == torch.bool for each in (tensor, factor))
    power_of_two = isinstance(factor, int | float) and Precision(1, 0).round(min(abs(factor), 1e300)) == abs(factor)
    if (mask or power_of_two) and not kwargs.get("rounding_mode"):
        return func(tensor, factor, **kwargs)
    return _arithmetic(draw, func, tensor, factor, divides=divides, **kwargs)


def _function(
    draw: Draw, func: Rule, x: Any, *args: Any, ulps: int = 2, quantum: float = 0.0, scaled: bool = False, **kwargs: Any
) -> Any:
    """A math library's function. `scaled` ones multiply their argument by a constant first, as exp2(x * log2(e))."""
    if scaled and is_real(x) and not draw.exact and draw.precision == draw.wide:
        x = draw.rounded(x.clone(), ulps=1)
    result = func(x, *args, **kwargs)
    return draw.rounded(result, ulps=ulps, quantum=quantum) if is_real(result) else result


def _power(draw: Draw, func: Rule, base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (0, 1):
        return func(base, exponent)
    square = isinstance(exponent, int | float) and exponent == 2
    return _function(draw, func, base, exponent, ulps=0 if square else 4)


def _decision(draw: Draw, func: Rule, *args: Any, **kwargs: Any) -> Any:
    return func(*(draw.exaggerated(each) if is_real(each) else each for each in args), **kwargs)


def _relu(draw: Draw, func: Rule, x: Tensor) -> Any:
    # The backward pass decides by this result, so a near miss must leave a trace in it.
    return torch.where(draw.exaggerated(x) <= 0, 0, x.clamp(min=1e-300)) if is_real(x) else func(x)


def _conversion(draw: Draw, func: Rule, x: Tensor, **kwargs: Any) -> Any:
    """Floats stay float64. A cast that the reference spells out adds that format's rounding."""
    dtype = kwargs.get("dtype")
    if dtype is None or not dtype.is_floating_point:
        return _decision(draw, func, x, **kwargs) if dtype else func(x, **kwargs)
    result = func(x, **kwargs | {"dtype": torch.float64})
    precision = Precision.of(dtype_name(dtype))
    if is_real(x) and precision.bits < min(draw.precision.bits, draw.wide.bits):
        return draw.converted(result, precision)
    return result


def _accumulation(
    draw: Draw, func: Rule, *args: Any, terms: tuple[int, ...], matrix: bool = False, start: Any = 0, **kwargs: Any
) -> Any:
    """An op that adds up products of the arguments at `terms`, in any order, in a float32 accumulator."""
    if not any(is_real(args[at]) for at in terms):
        return func(*args, **kwargs)
    unit = draw.matrix_unit() if matrix else None

    def apply(change: Callable[[Tensor], Tensor]) -> tuple[Any, ...]:
        results = func(*(change(each) if at in terms else each for at, each in enumerate(args)), **kwargs)
        return results if isinstance(results, tuple) else (results,)

    def errors(at: int, total: Tensor) -> Tensor:
        # The same op on squares gives the sum of squared terms, on ones their number, and on signs their balance.
        squares, number = apply(torch.square)[at], apply(lambda each: (each != 0).to(each.dtype))[at]
        each = Terms(total, squares.abs(), number.abs())
        found = [rounding_deviation(each, start, draw.accumulator_bits)]
        if unit:
            found = [found[0].hypot(unit.deviation(each)), unit.drift(each, apply(torch.sign)[at])]
        elif not matrix:
            found.append(rounding_drift(each, lambda change: apply(change)[at], draw.wide.bits))
        return torch.stack(found).nan_to_num(0, 0, 0)

    results = tuple(
        total if total is None else draw.accumulated(total, *draw.remembered(total, partial(errors, at, total), unit))
        for at, total in enumerate(apply(draw.matrix_operand if matrix else lambda each: each))
    )
    return results if len(results) > 1 else results[0]


def _with_addend(
    product: Rule, draw: Draw, func: Rule, bias: Tensor, *pair: Tensor, beta: Any = 1, alpha: Any = 1
) -> Any:
    """The bias is added to the rounded product, or is where the accumulator starts."""
    result = _accumulation(draw, product, *pair, terms=(0, 1), matrix=True, start=bias * beta if beta else 0)
    result = _scaling(draw, aten.mul, result, alpha)
    return _arithmetic(draw, aten.add, result, _scaling(draw, aten.mul, bias, beta)) if beta else result


def _convolution(draw: Draw, func: Rule, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    start = 0 if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2))
    result = _accumulation(draw, func, x, weight, None, *options, terms=(0, 1), matrix=True, start=start)
    return result if bias is None else _arithmetic(draw, aten.add, result, start)


def _scan(draw: Draw, func: Rule, x: Tensor, dim: int, **kwargs: Any) -> Any:
    """Each step's error stays in all later totals, so neighbours err together."""
    totals = _accumulation(draw, func, x, dim, terms=(0,), **kwargs)
    if draw.exact or not is_real(totals):
        return totals
    steps = totals.nan_to_num(0, 0, 0) * draw.normal(totals.shape) * 2.0**-draw.accumulator_bits
    return totals + steps.cumsum(dim)


def _index_put(draw: Draw, func: Rule, *args: Any, **kwargs: Any) -> Any:
    accumulates = len(args) > 3 and args[3]
    return _accumulation(draw, func, *args, terms=(0, 2), **kwargs) if accumulates else func(*args, **kwargs)


def _each(names: str, rule: Rule, **options: Any) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), partial(rule, **options) if options else rule)


# Fast exp flushes what float32 cannot hold as a normal number. Fast erf, tanh, log and sin bound their absolute error.
_UNDERFLOW, _ABSOLUTE = 2.0**-124, 2.0**-21

RULES: dict[str, Rule] = {
    **_each(
        """_local_scalar_dense _unsafe_index _unsafe_view abs all amax amin aminmax any arange argsort bitwise_and
        bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bucketize cat clamp clamp_max
        clamp_min clone complex constant_pad_nd copy copysign count_nonzero cummax cummin diag_embed
        diagonal_backward embedding empty empty_like empty_strided eq equal eye fill flip fmax fmin full full_like
        gather index index_copy index_fill index_select isfinite isin isinf isnan isneginf isposinf kthvalue
        lift_fresh_copy logical_and logical_not logical_or logical_xor masked_fill masked_scatter masked_select max
        max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum nan_to_num ne neg new_empty
        new_empty_strided new_full new_ones new_zeros nonzero ones ones_like reflection_pad1d reflection_pad2d
        repeat repeat_interleave replication_pad1d replication_pad2d roll scalar_tensor scatter searchsorted
        select_backward select_scatter slice_backward slice_scatter sort stack topk tril tril_indices triu
        triu_indices unsafe_split where zero zeros zeros_like""",
        exact,
    ),
    **_each("add sub rsub", _arithmetic),
    "mul": _scaling,
    "div": partial(_scaling, divides=True),
    "pow": _power,
    **_each("reciprocal sqrt remainder fmod linspace", _function, ulps=1),
    **_each("rsqrt expm1 log1p tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot", _function),
    **_each("erfc erfinv lgamma digamma", _function, ulps=8, quantum=_ABSOLUTE),
    **_each("exp exp2", _function, quantum=_UNDERFLOW, scaled=True),
    **_each("erf tanh log log2 log10", _function, ulps=4, quantum=_ABSOLUTE),
    **_each("sin cos", _function, quantum=_ABSOLUTE, scaled=True),
    **_each("gt ge lt le sign sgn signbit floor ceil round trunc floor_divide argmax argmin", _decision),
    "relu": _relu,
    "_to_copy": _conversion,
    **_each(
        """_adaptive_avg_pool2d _adaptive_avg_pool2d_backward avg_pool2d avg_pool2d_backward avg_pool3d
        avg_pool3d_backward embedding_dense_backward max_pool2d_with_indices_backward nansum
        reflection_pad1d_backward reflection_pad2d_backward replication_pad1d_backward replication_pad2d_backward sum
        trace unfold_backward upsample_bilinear2d_backward upsample_linear1d_backward upsample_nearest1d_backward
        upsample_nearest2d_backward""",
        _accumulation,
        terms=(0,),
    ),
    **_each("index_add scatter_add", _accumulation, terms=(0, 3)),
    **_each("index_put _index_put_impl _unsafe_index_put", _index_put),
    **_each("mm bmm mv dot", _accumulation, terms=(0, 1), matrix=True),
    "cumsum": _scan,
    "addmm": partial(_with_addend, aten.mm),
    "baddbmm": partial(_with_addend, aten.bmm),
    "addmv": partial(_with_addend, aten.mv),
    "convolution": _convolution,
    "convolution_backward": partial(_accumulation, terms=(0, 1, 2), matrix=True),
}
