"""One Monte Carlo sample's float64 calls, recorded so that the other samples can repeat them without the reference.

Samples repeat the exact run's decisions, so they all make the same calls, and only their rounding differs. A replay
skips the dispatch modes, autograd and the tensors of the reference's own dtypes, which are most of a sample's time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernelgold_goldens.calibration.dispatching import tensors_in

if TYPE_CHECKING:
    from kernelgold_goldens.calibration.sample import MonteCarloSample

_CONTAINERS = {dict, list, tuple}


class DivergedError(Exception):
    """This sample does not follow the recorded one, so the reference has to be run for it."""


@dataclass(frozen=True, slots=True)
class _Operand:
    """A view of the storage of an earlier result."""

    slot: int
    view: tuple[Any, ...] | None
    """The arguments of `as_strided`, unless it is that result itself."""


class _Result(NamedTuple):
    slot: int
    view: tuple[Any, ...]


class _Call(NamedTuple):
    step: dict[str, Any]
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Any]
    """A `_Result` for each float tensor. Anything else must be the same in every sample, and is kept as it was."""
    last_used: list[int]
    """The slots that no later call needs."""


@dataclass(eq=False)
class Tape:
    is_valid: bool = True
    """False once the reference has done something with a float that the tape cannot follow."""
    _calls: list[_Call] = field(default_factory=list)
    _returned: dict[str, Any] = field(default_factory=dict)
    _known: "WeakKeyDictionary[torch.UntypedStorage, _Result | None]" = field(default_factory=WeakKeyDictionary)
    """The float storages. None marks a constant."""
    _slots: int = 0
    _last_call: dict[int, int] = field(default_factory=dict)
    _is_inside_call: bool = False

    def constant(self, values: Tensor) -> None:
        """These floats are the same in every sample, and nothing will write to them."""
        self._known[values.untyped_storage()] = None

    def record(self, sample: "MonteCarloSample", function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_inside_call or not self.is_valid:
            return function(sample, *args, **kwargs)
        step, operands, options = sample.step(), self._operand(args), self._operand(kwargs)
        self._is_inside_call = True
        try:
            returned = function(sample, *args, **kwargs)
        finally:
            self._is_inside_call = False
        given, results = list(tensors_in(args, kwargs)), _flat(returned)
        if any(map(_is_float, (*given, *results))):
            if any(not _is_float(each) and any(each is other for other in given) for each in results):
                self.is_valid = False  # It stores floats in an integer tensor.
            self._calls.append(_Call(step, function, operands, options, list(map(self._result, results)), []))
        return returned

    def end(self, returned: Mapping[str, Tensor]) -> None:
        self._returned = self._operand(dict(returned))
        for slot, at in self._last_call.items():
            if at < len(self._calls):
                self._calls[at].last_used.append(slot)
        self._known.clear()

    def replay(self, sample: "MonteCarloSample") -> dict[str, Tensor]:
        slots: dict[int, Tensor] = {}
        read = partial(_read, slots)
        for step, function, args, kwargs, results, last_used in self._calls:
            sample.resume(step)
            # This loop is most of a small golden's time, so the commonest argument and result are dealt with here.
            given = [slots[each.slot] if type(each) is _Operand and not each.view else read(each) for each in args]
            returned = function(sample, *given, **read(kwargs))
            for before, now in zip(results, (returned,) if type(returned) is Tensor else _flat(returned), strict=True):
                if type(before) is _Result and (now.shape, now.stride(), now.storage_offset()) == before.view:
                    slots[before.slot] = now
                elif not _is_unchanged(before, now):
                    raise DivergedError
            for slot in last_used:
                del slots[slot]
            del given, returned, now  # Or they would be held all through the next call.
        return dict(read(self._returned))

    def _operand(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return _inside(self._operand, value)
        if not _is_float(value):
            return _snapshot(value)  # Integers are the same in every sample, but this one's may be overwritten later.
        storage = value.untyped_storage()
        if value.dtype != torch.float64 or value.is_neg() or storage not in self._known:
            self.is_valid = False
            return None
        if (result := self._known[storage]) is None:
            return value.detach()
        self._last_call[result.slot] = len(self._calls)
        return _Operand(result.slot, None if _view(value) == result.view else _view(value))

    def _result(self, value: Any) -> Any:
        if isinstance(value, float | complex) or (_is_float(value) and value.dtype != torch.float64):
            self.is_valid = False
        if not _is_float(value):
            return value.clone() if isinstance(value, Tensor) else value
        self._slots += 1
        self._last_call[self._slots] = len(self._calls)
        result = self._known[value.untyped_storage()] = _Result(self._slots, _view(value))
        return result


def _read(slots: Mapping[int, Tensor], value: Any) -> Any:
    if type(value) is _Operand:
        return slots[value.slot] if value.view is None else slots[value.slot].as_strided(*value.view)
    return _inside(partial(_read, slots), value) if type(value) in _CONTAINERS and value else value


def _inside(change: Callable[[Any], Any], value: Any) -> Any:
    """Unlike `mapped`, it leaves a named tuple as it is."""
    if type(value) is dict:
        return {name: change(each) for name, each in value.items()}
    return type(value)(map(change, value)) if type(value) in _CONTAINERS else value


def _is_unchanged(before: Any, now: Any) -> bool:
    return type(before) is not _Result and bool(before.equal(now) if isinstance(before, Tensor) else before == now)


def _flat(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _view(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy with the same strides, on which those of a call's results depend."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([span if tensor.numel() else 0], [1]).clone().as_strided(tensor.shape, tensor.stride())
