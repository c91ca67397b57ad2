"""A captured suite on a server, in a folder and in a bundle."""

import copy
import hashlib
import shutil
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

import kernelgold
from kernelgold import Client, Progress
from kernelgold.agent.bundle import export_bundle, run_bundle
from kernelgold.agent.setup import Setup
from kernelgold.repro import replay_case, write_repro
from kernelgold.stubs import stub_file
from kernelgold_goldens.formats import safetensors_bytes
from kernelgold_goldens.golden.descriptions import Builder
from tests.support.models import path_of, statuses
from tests.support.servers import manage, start_server

WIDTH = 260
"""The weight is then too large to lie in the server's database."""
IN_ORDER = ["z", "z,call2", "a"]


class Shared(nn.Module):
    """One weight, for two calls of one module and a call of another."""

    def __init__(self):
        super().__init__()
        self.z, self.a = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.a.weight = self.z.weight

    def forward(self, x):
        return self.a(self.z(self.z(x)))


def linear(input, weight):
    return input @ weight.T


@pytest.fixture(scope="module")
def captured():
    torch.manual_seed(0)
    model = Shared()
    return model, kernelgold.capture(model, torch.randn(2, WIDTH))


@pytest.fixture(scope="module")
def published(captured, server):
    with Client(server.url, token=server.token) as client:
        client.publish(captured[1], name="tied")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Another machine's cache."""
    monkeypatch.setenv("KERNELGOLD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def test_a_published_suite_runs_on_a_model_a_dict_and_a_module(captured, published, client, elsewhere):
    module = ModuleType("mine")
    module.Linear = linear
    for kernels in (captured[0], {"Linear": linear}, module):
        run = client.run("tied", target="port", kernels=kernels)
        assert (run.passed, [path_of(each.case) for each in run.results]) == (True, IN_ORDER)
    assert size_of(elsewhere / "weights") + size_of(elsewhere / "inputs") < 1.1 * captured[0].z.weight.nbytes

    wrong = copy.deepcopy(captured[0])
    wrong.a.weight = nn.Parameter(wrong.z.weight.T)
    assert statuses(client.run("tied", target="port", kernels=wrong)) == {"z": "pass", "z,call2": "pass", "a": "fail"}
    assert client.publish(captured[1], name="tied").unchanged == sorted(each.id for each in captured[1].entries)


def test_a_kernels_file_may_hold_a_model_and_its_failure_replays(published, client, elsewhere, tmp_path):
    file = tmp_path / "port.py"
    file.write_text(f"from torch import nn\nMODEL = nn.ModuleDict({{'a': nn.Linear({WIDTH}, {WIDTH})}})\n")
    run = client.run("tied", target="file", kernels=file)
    assert statuses(run) == {"z": "unsupported", "z,call2": "unsupported", "a": "fail"}

    write_repro(client, run.results[-1].id, tmp_path / "repro")
    shutil.rmtree(elsewhere)
    stub = stub_file("tied", [each.case for each in client.suite_goldens("tied")], "torch")
    file.write_text(stub.replace("raise NotImplementedError", "return input @ weight.T"))
    assert replay_case(tmp_path / "repro", file, None, None).report.passed


def test_a_bundle_holds_the_weights_once(captured, published, client, elsewhere, tmp_path):
    export_bundle(client, "tied", [], bundle := tmp_path / "bundle", Progress())
    assert size_of(bundle) < 1.1 * captured[0].z.weight.nbytes
    assert [each.status for each in run_bundle(bundle, {"Linear": linear}, Setup(), Progress())] == [None] * 3
    max(bundle.glob("inputs/weights/*"), key=lambda path: path.stat().st_size).write_bytes(b"damaged")
    with pytest.raises(kernelgold.KernelgoldError, match="missing or damaged; copy the bundle again"):
        run_bundle(bundle, {"Linear": linear}, Setup(), Progress())


def test_another_capture_with_the_same_ids_leaves_the_first_suite_alone(captured, published, client):
    torch.manual_seed(1)
    other = Shared()
    with pytest.warns(UserWarning, match="the suite tied has other cases with the same ids"):
        change = client.publish(kernelgold.capture(other, torch.randn(2, WIDTH), modules="a"), name="retrained")
    assert (change.added, change.also_changed) == (["Linear/float32/a,retrained"], {})
    assert client.run("retrained", target="port", kernels=other).passed
    assert client.run("tied", target="port", kernels=captured[0]).passed


def test_cases_that_would_take_a_suite_past_the_limit_are_not_merged(captured, published, client, monkeypatch):
    full = client.limits().model_copy(update={"cases": 3})
    monkeypatch.setattr(client, "limits", lambda: full)
    assert client.publish(captured[1], name="tied", select="*/a").unchanged == ["Linear/float32/a"]
    with pytest.raises(kernelgold.KernelgoldError, match="tied would have 4 cases, and a suite holds at most 3"):
        client.publish(captured[1].named("more"), name="tied", select="*/a,more")


@pytest.mark.embedded
def test_a_saved_suite_is_published_with_its_weights_which_gc_keeps_and_verify_names(captured, tmp_path, monkeypatch):
    captured[1].save(tmp_path / "saved")
    monkeypatch.setenv("KERNELGOLD_CACHE", str(tmp_path / "cache"))
    with start_server(data := tmp_path / "data") as server, Client(server.url, token=server.token) as client:
        client.publish(tmp_path / "saved")
        assert size_of(data / "blobs") < 1.5 * captured[0].z.weight.nbytes
        manage(data, "gc", "--keep-days", 0)
        assert client.run("saved", target="port", kernels={"Linear": linear}).passed
    max(data.glob("blobs/*/*"), key=lambda path: path.stat().st_size).unlink()
    assert "weights of Linear/float32/a" in manage(data, "verify", code=1)


def test_the_server_refuses_bad_weights_and_a_golden_without_its_own(server):
    def put(body, digest=None):
        return server.http.put(f"/api/v1/weights/{digest or hashlib.sha256(body).hexdigest()}", content=body)

    body = safetensors_bytes({"tensor": np.arange(5.0)})
    assert [put(body, "0" * 64).status_code, put(b"text").status_code, put(body[:-1]).status_code] == [422, 422, 400]
    (digest,) = put(body).json()["digests"]
    assert server.http.get(f"/api/v1/weights/{digest}").status_code == 404

    built = kernelgold.capture(nn.Embedding(3, 2), torch.tensor([0, 2])).entries[0].build()
    answer = server.http.put(f"/api/v1/goldens/{built.digest}", content=built.path.read_bytes())
    assert "needs the weights file" in answer.json()["error"]["message"]


@pytest.mark.parametrize("name", ["subprocess:Popen", "torch.nn:Linear", "os:getcwd", "not_imported:Cache"])
def test_a_description_names_only_plain_classes_that_are_already_imported(name):
    with pytest.raises(NotImplementedError, match="an argument holds a"):
        Builder({}, str, "cpu", print).build({"class": name, "attributes": {}})
