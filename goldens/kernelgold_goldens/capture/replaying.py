"""A recorded call as a reference: the module itself, run on the CPU with the tensors that calibration hands it."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from kernelgold_goldens.calibration.dispatching import EagerMode, name_of, tensors_in
from kernelgold_goldens.capture.recording import Recording
from kernelgold_goldens.errors import DefinitionError
from kernelgold_goldens.golden.descriptions import Builder, member_name
from kernelgold_goldens.golden.module_outputs import OWN, call_outputs
from kernelgold_goldens.golden.weights import load_weight
from kernelgold_goldens.tensors import Array
from kernelgold_goldens.torch_modules import inference, persistent_buffers, set_attribute
from kernelgold_goldens.torch_tensors import to_torch, torch_dtype


class Replay:
    """It changes what the module holds, so the caller restores the model afterwards."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._weights = {member_name(OWN, name): name for name in recording.call.weights}
        self.arrays: dict[str, Array] = {
            **recording.arrays,
            **{name: load_weight(recording.call.weights[path]) for name, path in self._weights.items()},
        }
        """The inputs and the weights."""
        self._constants = {name: to_torch(array.copy()) for name, array in self.arrays.items()}
        with _Reads() as reads:
            reads.note(*self.run({}).values())
        self.read = [name for name, each in self._constants.items() if reads.include(each)]
        """Those whose values the module reads. The others are no concern of calibration."""
        self._constants = {name: each for name, each in self._constants.items() if name not in self.read}

    def run(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        recording, call = self._recording, self._recording.call
        tensors = {**self._constants, **given}
        for name, described in recording.inputs.items():
            if described.layout:
                tensors[name] = _in_order_of(tensors[name], described.layout.strides)
        builder = Builder(tensors, torch_dtype, torch.device("cpu"), _unread)
        recording.snapshot.restore()
        for name, path in self._weights.items():
            set_attribute(recording.module, path, tensors[name])
        for path, each in call.state.items():
            set_attribute(recording.module, path, builder.build(each))
        arguments = {name: builder.build(each) for name, each in call.arguments.items()}
        keywords = {name: each for name, each in arguments.items() if name not in call.positional}
        with inference("cpu", call.autocast):
            returned = recording.module(*(arguments[name] for name in call.positional), **keywords)
        results, updated = call_outputs(returned, arguments, persistent_buffers(recording.module), torch.is_tensor)
        found = results | updated
        for name, array in recording.outputs.items():
            if name not in found:
                raise DefinitionError(f"run again on the same inputs, it does not give {name} {array.shape}")
        return {name: found[name] for name in recording.outputs}


class _Reads(EagerMode):
    """Notes the memory whose values some op uses."""

    def __init__(self) -> None:
        super().__init__()
        self._storages: set[int] = set()

    def note(self, *tensors: Tensor) -> None:
        self._storages |= {each.untyped_storage().data_ptr() for each in tensors if each.layout == torch.strided}

    def include(self, tensor: Tensor) -> bool:
        return not tensor.numel() or tensor.untyped_storage().data_ptr() in self._storages

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not (func.is_view or name_of(func).endswith("_like") or name_of(func).startswith("new_")):
            self.note(*tensors_in(args, kwargs))
        return func(*args, **kwargs or {})


def _in_order_of(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    """With its axes laid out as these strides have them, since `view` works on some orders and not on others."""
    axes = sorted(range(tensor.ndim), key=lambda axis: -(strides[axis] or math.inf))
    return tensor.permute(axes).contiguous().permute([axes.index(axis) for axis in range(tensor.ndim)])


def _unread(dtype: str, shape: list[int]) -> Tensor:
    return torch.full(shape, math.nan, dtype=torch_dtype(dtype))
