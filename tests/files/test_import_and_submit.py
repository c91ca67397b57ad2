import json
from itertools import product

import numpy as np
import pytest
import torch

from kernelgold_goldens import read_tensors, write_tensors
from kernelgold_goldens.golden.file import write_golden
from tests.support.agent import invoke, statuses
from tests.support.goldens import make_golden, outputs_of, publish

X = np.linspace(1, 2, 12, dtype=np.float32).reshape(3, 4)
SHAPES = [(10, 10, 7, 15), (12, 18, 7, 12), (13, 5)]


@pytest.fixture
def imported(server, tmp_path, request):
    """Imports a saved value as a suite and an op of this test's name, which it returns."""

    def run(value, *options):
        name = request.node.originalname
        torch.save(value, tmp_path / "mine.pt")
        done = invoke(server, "import", tmp_path / "mine.pt", "--suite", name, "--op", name, *options)
        assert done.exit_code == 0, done.output
        return name

    return run


@pytest.fixture
def submitted(server, tmp_path):
    def run(suite, value, *options):
        torch.save(value, tmp_path / "outputs.pt")
        done = invoke(server, "submit", suite, tmp_path / "outputs.pt", "--target", "files", "--json", *options)
        return done.exit_code, [result["status"] for result in json.loads(done.stdout)["results"]]

    return run


@pytest.fixture
def base_data(shared):
    return shared / "samples/torch/drop_path_base_data.pth"


def test_an_import_that_changes_another_suites_case_says_so(server, tmp_path):
    def warnings(suite, array):
        torch.save([array], tmp_path / "list.pt")
        done = invoke(server, "import", tmp_path / "list.pt", "--suite", suite, "--op", "collides")
        assert done.exit_code == 0
        return done.stderr

    assert warnings("collides-first", X) == warnings("collides-alike", X) == ""
    assert "the suite collides-first shares collides/float32/0" in warnings("collides-other", -X)


def test_so_does_publishing(server, client, tmp_path):
    publish(server, "shares-first", [make_golden("shares/float32/a"), make_golden("shares/float32/b")])
    write_golden(tmp_path / "a.h5", make_golden("shares/float32/a", seed=1))
    with pytest.warns(UserWarning, match="the suite shares-first shares shares/float32/a, and"):
        assert client.publish(tmp_path, name="shares-other").also_changed == {"shares-first": ["shares/float32/a"]}
    assert client.publish(tmp_path, name="shares-other").also_changed == {}


def test_torch_npus_golden_is_six_cases_of_a_plain_sum(server, client, base_data, submitted):
    command = ["import", base_data, "--suite", "base-data", "--op", "drop_path"]
    assert "6 cases added" in invoke(server, *command).stdout
    assert "Nothing changed" in invoke(server, *command).stdout
    assert sorted(each.case.id for each in client.suite_goldens("base-data")) == [
        f"drop_path/{'float16' if index < 3 else 'float32'}/{index}" for index in range(6)
    ]
    random = np.random.RandomState(35)
    sums = [
        random.uniform(-10, 10, shape).astype(dtype) + random.uniform(-10, 10, shape).astype(dtype)
        for dtype, shape in product(["float16", "float32"], SHAPES)
    ]
    assert submitted("base-data", {"base_result": sums}) == (0, ["pass"] * 6)
    assert submitted("base-data", {"base_result": sums[:5]}) == (1, ["pass"] * 5 + ["missing"])
    sums[1][3, 3, 3, 3] = np.nan
    assert submitted("base-data", {"base_result": sums}) == (1, ["pass", "fail", *["pass"] * 4])


def test_that_golden_matches_drop_path_only_when_not_training(client, base_data, submitted):
    client.publish("vendor", name="base-data-vendor", select="drop_path/*/vendor-13x5-*")
    stored = {(each.dtype.name, each.shape): each for each in read_tensors(base_data).values()}
    outputs = {}
    for case in (each.case for each in client.suite_goldens("base-data-vendor")):
        out = stored[case.dtype, case.outputs["out"].shape]
        outputs[case.id] = {"out": out} | {f"out@{call}": out for call in range(1, case.repeats)}
    assert submitted("base-data-vendor", outputs, "--select", "*-eval") == (0, ["pass"] * 2)
    assert submitted("base-data-vendor", outputs, "--select", "*-p0.5") == (1, ["fail"] * 2)
    # For its values, and not only because it lacks the gradients.
    for result in client.get_run(next(client.runs(suite="base-data-vendor")).id).results:
        assert any(each.output == "out" and each.code != "missing_output" for each in result.findings)


def test_inputs_params_and_gradients_make_cases_that_run(client, imported):
    cases = [{"x": x, "dout": X, "grad_x": 3 * X, "y": 3 * x} for x in (X, -X)]
    params = ["--param", "factor=3", "--param", "negate=False", "--param", "mode=fast"]
    name = imported({"cases": cases}, "--input", "x", "--input", "dout", *params)

    def kernel(x, *, factor, negate, mode):
        assert (factor, negate, mode) == (3, False, "fast")
        return x * factor

    assert statuses(client.run(name, target="files", kernels={name: kernel})) == {"0": "pass", "1": "pass"}


def test_an_onnx_test_imports_with_its_inputs_and_epsilon(server, client, shared):
    folder = shared / "samples/onnx/test_rms_normalization_3d_axis2_epsilon"
    assert invoke(server, "import", folder, "--suite", "onnx-rms", "--op", "onnx_rms").exit_code == 0

    def onnx_rms(X, W, *, axis, epsilon):
        return X * torch.rsqrt(X.square().mean(axis, keepdim=True) + epsilon) * W

    assert client.run("onnx-rms", target="files", kernels={"onnx_rms": onnx_rms}).passed


def test_a_policy_and_a_narrower_dtype(imported, submitted):
    name = imported([X], "--dtype", "float16", "--policy", "diff12", "--threshold", "diff1=0.004")
    assert submitted(name, [(X * 1.003).astype(np.float16)]) == (0, ["pass"])
    assert submitted(name, [(X * 1.0045).astype(np.float16)]) == (1, ["fail"])
    assert submitted(name, [X]) == (1, ["fail"])


def test_a_missing_tensor_never_passes(imported, submitted):
    name = imported({"mean": X, "variance": X * X})
    assert submitted(name, {"mean": X, "variance": X * X, "note": X}) == (0, ["pass"])
    assert submitted(name, {"mean": X}) == (1, ["fail"])
    assert submitted(name, {"other": X}) == (1, ["missing"])
    assert submitted(name, {"npu": {"mean": X, "variance": X * X}}, "--map", "*=npu/*") == (0, ["pass"])


def test_a_second_file_adds_to_the_suite(client, imported):
    imported([X])
    name = imported([X, X], "--label", "wide")
    assert sorted(each.case.id.rpartition("/")[2] for each in client.suite_goldens(name)) == ["0", "wide-0", "wide-1"]


def test_outputs_for_a_published_suite_go_by_case_id(server, tmp_path):
    goldens = [make_golden(f"double/float32/by-id-{seed}", seed=seed) for seed in range(2)]
    publish(server, "by-id", goldens)
    write_tensors(tmp_path / "all", {f"{each.case.id}/out": outputs_of(each)["out"] for each in goldens}, "hdf5")
    np.save(tmp_path / "one.npy", outputs_of(goldens[1])["out"])
    assert invoke(server, "submit", "by-id", tmp_path / "all", "--target", "files").exit_code == 0
    assert (
        invoke(server, "submit", "by-id", tmp_path / "one.npy", "--target", "files", "--select", "*-1").exit_code == 0
    )


def test_what_cannot_be_done_changes_nothing(server, client, imported, tmp_path):
    name = imported({"a": X, "b": X})
    torch.save({"a": X, "b": torch.eye(2).to_sparse()}, sparse := tmp_path / "sparse.pt")
    before = list(client.suite_goldens(name))
    importing = ["import", tmp_path / "mine.pt", "--suite", name, "--op"]
    for cause, command in {
        "'b': it is sparse": ["submit", name, sparse, "--target", "files"],
        "no case": ["submit", name, tmp_path / "mine.pt", "--target", "files", "--select", "other"],
        "no-such-suite": ["submit", "no-such-suite", tmp_path / "mine.pt", "--target", "files"],
        "to_dense": ["import", sparse, "--suite", name, "--op", name],
        "an op's name": [*importing, "my op"],
        "needs a reference": [*importing, name, "--policy", "calibrated"],
        "float32": [*importing, name, "--dtype", "float64"],
    }.items():
        done = invoke(server, *command)
        assert (done.exit_code, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.output
    assert invoke(server, *importing, "other", "--dry-run").exit_code == 0
    assert (list(client.suite_goldens(name)), list(client.runs(suite=name))) == (before, [])
