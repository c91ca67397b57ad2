"""float4_e2m1fn and float8_e8m0fnu, as each library writes them and on their way through the judge and the agent."""

import h5py
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from kernelgold.agent.placement import Placement
from kernelgold.frameworks import open_framework
from kernelgold_goldens import FormatError, LimitError, compare, read_tensors, write_tensors
from kernelgold_goldens.formats import Limits, read_body, safetensors_bytes
from kernelgold_goldens.golden.case import Layout
from kernelgold_goldens.golden.file import read_golden, write_golden
from kernelgold_goldens.tensors import FLOAT4, FLOATS, digest, same_bits
from kernelgold_goldens.torch_tensors import dtype_name, from_torch, shape_of, to_torch, torch_dtype
from tests.support.agent import golden_of, invoke, said
from tests.support.goldens import publish
from tests.support.tensors import bits

E8M0 = FLOATS["float8_e8m0fnu"]
# The OCP Microscaling specification's values, in the order of their codes.
MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
VALUES = np.array([MAGNITUDES, [-float(each) for each in MAGNITUDES]]).astype(FLOAT4)
SCALES = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(E8M0).reshape(8, 32)
TENSORS = {"values": VALUES, "scales": SCALES}
# torch's Float4_e2m1fn_x2.h puts the first value of a pair in the low four bits.
PACKED = [[0x10, 0x32, 0x54, 0x76], [0x98, 0xBA, 0xDC, 0xFE]]


def in_torch():
    return {
        "values": torch.tensor(PACKED, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "scales": torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu).reshape(8, 32),
    }


def write_onnx(folder):
    folder.mkdir()
    for number, (name, array) in enumerate(TENSORS.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"output_{number}.pb")


WRITERS = {
    "our safetensors": lambda path: write_tensors(path, TENSORS, "safetensors"),
    "our HDF5": lambda path: write_tensors(path, TENSORS, "hdf5"),
    "safetensors": lambda path: safetensors.torch.save_file(in_torch(), path),
    "torch": lambda path: torch.save(in_torch(), path),
    "onnx": write_onnx,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_is_read_compared_and_imported(server, client, tmp_path, writer):
    path, op = tmp_path / "theirs", f"microscaling_{list(WRITERS).index(writer)}"
    WRITERS[writer](path)
    assert bits(read_tensors(path)) == bits(TENSORS)

    write_tensors(tmp_path / "same.h5", TENSORS)
    write_tensors(tmp_path / "other.h5", {"values": VALUES[::-1], "scales": SCALES})
    assert invoke(server, "diff", path, tmp_path / "same.h5").exit_code == 0
    differs = invoke(server, "diff", path, tmp_path / "other.h5")
    assert (differs.exit_code, "values" in differs.stdout) == (1, True)

    imported = invoke(server, "import", path, "--suite", op, "--op", op, "--input", "scales")
    assert imported.exit_code == 0, imported.output
    for values, status in ((VALUES, "pass"), (VALUES[::-1], "fail")):
        run = client.run(op, target="microscaling", kernels={op: lambda scales, values=values: to_torch(values)})
        assert [result.status for result in run.results] == [status]


def test_torch_and_the_safetensors_library_get_the_bytes_that_they_would_write(tmp_path):
    write_tensors(tmp_path / "ours.safetensors", TENSORS)
    loaded = safetensors.torch.load_file(tmp_path / "ours.safetensors")
    for name, theirs in in_torch().items():
        for ours in (loaded[name], to_torch(TENSORS[name])):
            assert ours.dtype == theirs.dtype == torch_dtype(dtype_name(theirs.dtype))
            assert ours.view(torch.uint8).tolist() == theirs.view(torch.uint8).tolist()
        assert same_bits(from_torch(theirs), TENSORS[name])
        assert (dtype_name(theirs.dtype), shape_of(theirs)) == (TENSORS[name].dtype.name, TENSORS[name].shape)


def test_a_view_of_packed_values_keeps_its_pairs(tmp_path):
    view = in_torch()["values"][1:, ::2]
    torch.save(view, tmp_path / "view.pt")
    for array in (from_torch(view), read_tensors(tmp_path / "view.pt")["tensor"]):
        assert array.astype(float).tolist() == [[0, -0.5, -2, -3]]


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (3, 5), (0, 3)])
def test_an_odd_last_axis_is_kept_by_files_and_refused_by_torch(tmp_path, shape):
    tensors = {"x": np.resize(VALUES[1, 1:], shape), "after": SCALES}
    write_golden(tmp_path / "golden.h5", golden_of("odd/any/a", tensors, {"out": tensors["x"]}))
    assert digest(read_golden(tmp_path / "golden.h5").inputs) == digest(tensors)
    assert bits(read_body(safetensors_bytes(tensors), Limits())) == bits(tensors)
    with pytest.raises(FormatError, match="last axis of even length"):
        to_torch(tensors["x"])


def test_unpacking_counts_towards_an_uploads_limit():
    with pytest.raises(LimitError, match="decodes"):
        read_body(safetensors_bytes({"x": VALUES}), Limits(decoded_bytes=VALUES.size - 1))


@pytest.mark.parametrize("format", ["safetensors", "hdf5"])
def test_high_bits_in_an_array_do_not_change_its_values(tmp_path, format):
    array = np.arange(256, dtype=np.uint8).view(FLOAT4)
    write_tensors(tmp_path / "file", {"x": array}, format)
    assert same_bits(read_tensors(tmp_path / "file")["x"].astype(np.float32), array.astype(np.float32))


def test_hdf5s_padding_is_ignored_and_plain_h5py_reads_the_scales_codes(tmp_path):
    write_tensors(tmp_path / "a.h5", TENSORS)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        assert file["scales"][()].ravel().tolist() == list(range(256))
        values = file["values"].id
        values.write(h5py.h5s.ALL, h5py.h5s.ALL, VALUES.view(np.uint8) | 0x50, values.get_type())
    assert bits(read_tensors(tmp_path / "a.h5")) == bits(TENSORS)


@pytest.mark.parametrize("copies", [1, 20_001])  # Small and large tensors take different loops.
@pytest.mark.parametrize(
    ("dtype", "reference", "right", "wrong"),
    [
        (FLOAT4, 0.25, 0, 0.5),
        (FLOAT4, 5, 4, 6),
        (FLOAT4, 7, 6, 4),
        (FLOAT4, -1e30, -6, 6),
        (FLOAT4, np.nan, None, 0),
        (FLOAT4, np.inf, None, 6),
        (E8M0, 3, 4, 2),
        (E8M0, 0, 2.0**-127, 2.0**-126),
        (E8M0, 2.0**-140, 2.0**-127, np.nan),
        (E8M0, 2.0**127, 2.0**127, 2.0**126),
        (E8M0, np.nan, np.nan, 1),
        (E8M0, -1, None, 1),
    ],
)
def test_a_wide_reference_is_rounded_to_a_value_that_the_dtype_has(dtype, reference, right, wrong, copies):
    expected = np.full(copies, reference, np.float32)
    if right is not None:
        assert compare(expected, np.full(copies, right).astype(dtype), "exact").passed
    report = compare(expected, np.full(copies, wrong).astype(dtype))
    assert not report.passed
    assert report.findings


def test_a_scale_is_one_ulp_from_its_two_neighbours_only():
    def passes(scale):
        return compare(np.array([8], E8M0), np.array([scale], E8M0), "ulp").passed

    assert [scale for scale in 2.0 ** np.arange(-5, 9) if passes(scale)] == [4, 8, 16]


@pytest.mark.parametrize("name", ["torch", "numpy", pytest.param("jax", marks=pytest.mark.newest)])
@pytest.mark.parametrize("x", TENSORS.values(), ids=TENSORS)
def test_inputs_reach_the_device_and_come_back(name, x):
    framework = open_framework(name, "cpu")
    inputs = {"plain": x, "padded": x, "empty": x[:0]}
    case = golden_of("trip/any/a", inputs, {"out": x}, layouts={"padded": Layout(strides=(40, 1), offset=6)}).case
    placed = Placement(framework, case, inputs)
    assert all(same_bits(framework.to_host(placed.tensors[key]), inputs[key]) for key in inputs)
    assert placed.damage() == ([], [])
    assert framework.size_in_bytes(x.dtype.name, x.shape) == placed.tensors["plain"].nbytes


@pytest.mark.parametrize(("x", "poison"), [(VALUES, -6), (SCALES, np.nan)], ids=TENSORS)
def test_a_kernel_that_strays_reads_poison_and_is_seen_to_write(x, poison):
    placed = Placement(open_framework("torch", "cpu"), golden_of("stray/any/a", {"x": x}, {"out": x}).case, {"x": x})
    tensor = placed.tensors["x"]
    after = tensor.as_strided((1,), (1,), tensor.numel())
    np.testing.assert_array_equal(from_torch(after).astype(float), poison)
    after.view(torch.uint8).zero_()
    assert placed.damage() == ([], ["x"])
    tensor.view(torch.uint8).zero_()
    assert placed.damage() == (["x"], ["x"])


@pytest.mark.parametrize(
    ("x", "layout", "reason"),
    [
        (VALUES[:, :7], None, "even length"),
        (VALUES, Layout(strides=(1, 2)), "would split"),
        (VALUES, Layout(strides=(8, 1), offset=1), "would split"),
    ],
)
def test_what_torch_cannot_pack_is_unsupported_there_and_runs_on_numpy(client, server, x, layout, reason):
    publish(
        server, "unpackable", [golden_of("unpackable/float4_e2m1fn/a", {"x": x}, {"out": x}, layouts={"x": layout})]
    )

    def result(framework):
        kernels = {"unpackable": lambda x: x}
        return client.run("unpackable", target="microscaling", kernels=kernels, framework=framework).results[0]

    refused, copied = result("torch"), result("numpy")
    assert (refused.status, reason in said(refused)) == ("unsupported", True)
    assert copied.status == "pass", said(copied)
