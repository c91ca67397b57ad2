"""One imagined sound kernel: the choices that it makes about rounding in a single run of the reference."""

import math
import random
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelgold_goldens.calibration.rounding import (
    FLOAT32,
    SPLIT_FLOAT32,
    TF32,
    Precision,
    largest,
    round_in_place,
    truncated,
    underflow_in_place,
)
from kernelgold_goldens.calibration.sums import FLOAT8_CORE, TENSOR_CORE, MatrixUnit

_EXAGGERATION = 8
_FLOAT8_BITS = 4


@dataclass
class Trace:
    """What the runs of one function share."""

    memo: dict[Hashable, Any] = field(default_factory=dict)
    """Values from the exact run, by position in it."""
    traits: set[str] = field(default_factory=set)
    """`fusable` if it met an op that fused kernels compute otherwise, and the allowances that would matter."""


class Draw:
    def __init__(
        self,
        trace: Trace,
        dtype: str,
        number: int | None = None,
        *,
        fused: bool = False,
        allow: Collection[str] = (),
        accumulator_bits: int | None = None,
    ) -> None:
        """With no `number`, the exact run. Unfused kernels round every result to `dtype`; fused ones to float32."""
        self.trace, self.fused, self.allow = trace, fused, allow
        self.exact = number is None
        self.number = number or 0
        self.storage = Precision.of(dtype)
        self.wide = self.storage if self.storage.bits > FLOAT32.bits else FLOAT32
        self.precision = self.wide if fused else self.storage
        self.accumulator_bits = accumulator_bits or self.wide.bits
        self.random = random.Random(self.number * 2 + fused)
        self._generator = torch.Generator().manual_seed(self.random.getrandbits(62))
        self._constants: dict[float, float] = {}
        self._position = 0
        self._met_float8 = False

    @contextmanager
    def at(self, precision: Precision) -> Iterator[None]:
        before, self.precision = self.precision, precision
        try:
            yield
        finally:
            self.precision = before

    def remembered(self, like: Tensor, compute: Callable[[], Tensor], variant: Hashable = None) -> Tensor:
        """What `compute` gave at this point of the first run of that variant."""
        self._position += 1
        key = (self._position, like.shape, variant)
        if key not in self.trace.memo:
            self.trace.memo[key] = compute()
        result: Tensor = self.trace.memo[key]
        return result

    def rounded(self, result: Tensor, *, ulps: int = 0, quantum: float = 0.0) -> Tensor:
        """Round a fresh result. `ulps` and `quantum` are a math library's relative and absolute error in float32."""
        if self.exact or not result.numel():
            return result
        precision, gain = self.precision, 1.0
        if precision.quantum > 2.0**-100:
            # A few elements may underflow float16, but a kernel that lets a whole tensor underflow is not sound.
            precision = Precision(precision.bits, min(precision.quantum, largest(result) * 2.0 ** (1 - precision.bits)))
        if ulps:
            library = Precision(self.wide.bits - ulps.bit_length(), quantum if self.wide == FLOAT32 else 0.0)
            precision = precision.coarser(library)
            # An approximation's error is partly the same for all arguments.
            gain += self.random.gauss(0, ulps * 2.0 ** -(self.wide.bits + 1))
        round_in_place(result, precision, 2 ** self.random.uniform(-0.5, 0.5), gain)
        if self._flushes():
            underflow_in_place(result, self.wide, flush=True)
        return result

    def converted(self, tensor: Tensor, precision: Precision) -> Tensor:
        """A copy in another format, subnormals and all."""
        self._met_float8 |= precision.bits <= _FLOAT8_BITS
        if self.exact:
            return tensor.clone()
        return round_in_place(tensor.clone(), precision, 2 ** self.random.uniform(-0.5, 0.5))

    def in_memory(self, tensor: Tensor, precision: Precision) -> Tensor:
        """A tensor as it is loaded or stored, where subnormals have few bits, or none if they are flushed."""
        self._met_float8 |= precision.bits <= _FLOAT8_BITS
        held = tensor.clone()
        if underflow_in_place(held, precision, flush=self._flushes()):
            self.trace.traits.add("flush_subnormals")
        return tensor if self.exact else held

    def matrix_operand(self, tensor: Tensor) -> Tensor:
        if self.storage == FLOAT32:
            self.trace.traits.add("tf32")
            if "tf32" in self.allow:
                # cuBLAS rounds operands to TF32; tensor cores fed plain float32, as by Triton, cut the low bits off.
                cut = self.number % 2 and not self.exact
                tensor = truncated(tensor, TF32) if cut else self.converted(tensor, TF32)
            else:
                tensor = self.converted(tensor, SPLIT_FLOAT32)
        return self.in_memory(tensor, self.storage)

    def matrix_unit(self) -> MatrixUnit | None:
        """What may add up a matrix product here. Beside the rounding of TF32 operands, its cuts do not show."""
        if self._met_float8:
            self.trace.traits.add("float8_sums")
            if "float8_sums" in self.allow:
                return FLOAT8_CORE
        return TENSOR_CORE if self.storage.bits < FLOAT32.bits else None

    def normal(self, shape: torch.Size) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32)

    def accumulated(self, result: Tensor, deviation: Tensor, drift: Tensor | None = None) -> Tensor:
        if not self.exact:
            result.addcmul_(deviation, self.normal(result.shape))
            if drift is not None:
                result.add_(drift, alpha=self.random.random())
        return self.rounded(result)

    def constant(self, value: float, *, divisor: bool = False) -> float:
        """A scalar, rounded once for all elements. A divisor may be applied as its rounded reciprocal."""
        if self.exact or not math.isfinite(value) or abs(math.frexp(value)[0]) in (0, 0.5):
            return value
        whole = value == int(value)
        if whole and not divisor:
            return value
        if value not in self._constants:
            held = value * (1 + self.random.uniform(-1, 1) * 2.0**-self.wide.bits)
            if not whole and self.precision != self.wide and self.number % 2:
                inverted = divisor and self.number % 4 == 1
                held = 1 / self.precision.round(1 / value) if inverted else self.precision.round(value)
            self._constants[value] = held
        return self._constants[value]

    def exaggerated(self, tensor: Tensor) -> Tensor:
        """The operand of a decision, with its error magnified so that every choice within reach gets drawn."""
        exact = self.remembered(tensor, tensor.clone)
        return tensor if self.exact else tensor + (_EXAGGERATION - 1) * (tensor - exact).nan_to_num(0, 0, 0)

    def _flushes(self) -> bool:
        """Some devices flush everywhere, and some only in places."""
        return "flush_subnormals" in self.allow and (self.number % 2 == 1 or self.random.random() < 0.5)
