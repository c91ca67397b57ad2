"""What a device lacks, and how Ascend needs its inputs allocated. The CPU stands in, with each library's own words."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from kernelgold import KernelgoldError
from kernelgold.agent.placement import Placement
from kernelgold.frameworks import open_framework
from kernelgold.frameworks.torch_devices import guards_dense_inputs
from kernelgold_goldens.golden.case import Layout
from kernelgold_goldens.tensors import FLOATS, same_bits
from tests.support.agent import golden_of, product, said, twice, whole_numbers

A100 = "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or ROCm MI300+"
MPS = "Trying to convert Float8_e4m3fn to the MPS backend but it does not have support for that dtype."
TRITON = "type fp8e4nv not supported in this architecture. The supported fp8 dtypes are ('fp8e4b15', 'fp8e5')"
CANN = "Tensor self not implemented for DT_BFLOAT16, should be in dtype support list [DT_FLOAT,DT_FLOAT16,]."
OLD_TORCH = "\"addmm_impl_cpu_\" not implemented for 'Half'"


def raising(error, cause=None):
    def kernel(*args, **kwargs):
        raise error from cause

    return kernel


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (raising(RuntimeError(A100)), A100),
        (raising(TypeError(MPS)), MPS),
        (raising(RuntimeError(OLD_TORCH)), OLD_TORCH),
        (raising(RuntimeError(f"call aclnnAdd failed, detail:\nEZ1001: {CANN}")), CANN),
        (raising(Exception("at 1:0:\ndef kernel(x):\n^"), ValueError(TRITON)), TRITON),
    ],
    ids=["A100", "MPS", "old torch", "CANN", "Triton"],
)
def test_a_librarys_refusal_of_a_dtype_is_unsupported_with_its_reason(judged, kernel, reason):
    result = judged(twice("refused"), kernel)
    assert (result.status, reason in said(result)) == ("unsupported", True)


def test_so_is_one_in_the_backward_pass(judged):
    def kernel(x, y, *, scale):
        out = x * y * scale
        out.register_hook(raising(RuntimeError(OLD_TORCH)))
        return out

    assert judged(product("refused"), kernel).status == "unsupported"


@pytest.mark.parametrize(
    "kernel", [lambda x: torch.twice(x), lambda x: x @ x.T.half(), raising(TypeError("not supported"))]
)
def test_a_kernels_own_mistake_stays_an_error(judged, kernel):
    assert judged(twice("mistaken"), kernel).status == "error"


class Lacking(TorchFunctionMode):
    """A device that cannot make tensors of these dtypes, and says so in words that nobody has listed."""

    def __init__(self, *dtypes):
        super().__init__()
        self.dtypes = list(dtypes)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype in self.dtypes:
            raise RuntimeError("status 0x17")
        return result


@pytest.mark.parametrize("narrow", ["x", "out"])
def test_a_dtype_that_the_device_cannot_hold_is_unsupported_in_any_words(judged, narrow):
    x, out = (whole_numbers((4, 8), "float8_e4m3fn" if name == narrow else "float32") for name in ("x", "out"))
    with Lacking(torch.float8_e4m3fn):
        result = judged(golden_of(f"cast/any/{narrow}", {"x": x}, {"out": out}), lambda x: x.to(torch.float8_e4m3fn))
    assert result.status == "unsupported"
    assert "cannot hold float8_e4m3fn on cpu (RuntimeError: status 0x17)" in said(result)


def test_a_device_that_a_kernel_has_broken_is_an_error(judged):
    def kernel(x):
        device.dtypes += [torch.float16, torch.float32]
        return x * 2

    with Lacking() as device:
        assert judged(twice("broken", "float16"), kernel).status == "error"


def test_only_ascend_goes_without_guards_unless_told(monkeypatch):
    class Npu:
        type = "npu"

    assert (guards_dense_inputs(torch.device("cuda")), guards_dense_inputs(Npu)) == (True, False)
    monkeypatch.setenv("KERNELGOLD_GUARD", "all")
    assert guards_dense_inputs(Npu)
    monkeypatch.setenv("KERNELGOLD_GUARD", "none")
    with pytest.raises(KernelgoldError, match="use all or views"):
        open_framework("torch", "cpu")


@pytest.mark.parametrize(
    ("shape", "layout", "allocated"),
    [
        ((4, 8), None, (4, 8)),
        ((2, 1, 3, 1), None, (2, 1, 3, 1)),
        ((1, 8), None, (1, 8)),
        ((), None, ()),
        ((4, 8), Layout(strides=(1, 4)), (8, 4)),
        ((4, 8), Layout(strides=(16, 1)), (56 + 1024,)),
        ((4, 8), Layout(strides=(8, 1), offset=3), (35 + 1024,)),
    ],
)
def test_without_guards_a_dense_input_is_allocated_in_its_own_shape(monkeypatch, shape, layout, allocated):
    monkeypatch.setenv("KERNELGOLD_GUARD", "views")
    framework, x, shapes = open_framework("torch", "cpu"), whole_numbers(shape, "float16"), []
    to_device = framework.to_device
    monkeypatch.setattr(framework, "to_device", lambda array: shapes.append(array.shape) or to_device(array))
    placed = Placement(framework, golden_of("nz/any/a", {"x": x}, {"out": x}, layouts={"x": layout}).case, {"x": x})
    assert shapes == [allocated]
    assert same_bits(framework.to_host(placed.tensors["x"]), x)
    assert placed.damage() == ([], [])
    placed.tensors["x"].zero_()
    assert placed.damage() == (["x"], [])


def test_a_run_without_guards_says_so(client, suite, monkeypatch):
    monkeypatch.setenv("KERNELGOLD_GUARD", "views")
    x = np.ones((4, 8), FLOATS["float4_e2m1fn"])
    name = suite(golden_of("same/float4_e2m1fn/a", {"x": x}, {"out": x}))
    run = client.run(name, target="agent", kernels={"same": lambda x: x})
    assert (run.counts["pass"], run.environment["guard"]) == (1, "views")
