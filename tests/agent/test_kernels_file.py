"""Which names in a kernels file are kernels."""

import importlib
import subprocess
import sys

import pytest

from kernelgold import KernelsError
from kernelgold.agent.environment import describe_host
from kernelgold.agent.kernels import load_kernels
from tests.support.agent import write

OPS = ["softmax", "matmul", "gelu", "layer_norm"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda source: load_kernels(write(tmp_path / "kernels.py", source), OPS)


def test_kernels_may_be_defined_assigned_or_imported(load, tmp_path):
    write(tmp_path / "sibling_kernels.py", "def gelu(x): ...")
    kernels = load("""
        from __future__ import annotations
        import dataclasses, functools, torch
        from sibling_kernels import gelu

        @dataclasses.dataclass
        class Tiles:
            rows: int

        def softmax(x): ...
        matmul = lambda a, b: a @ b
        layer_norm = functools.partial(torch.layer_norm)
        if __name__ == "__main__":
            raise SystemExit
    """)
    assert set(OPS) <= kernels.functions.keys()
    assert kernels.warnings == []


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("from torch import softmax", "softmax in kernels.py is imported from torch, so it is not tested"),
        ("from scipy.special import *", "softmax in kernels.py is imported from scipy.special"),
        ("import json as softmax", "softmax in kernels.py is a module, so it is not tested"),
        ("def soft_max(x): ...", "did you mean softmax?"),
        ("def softmax_kernel(x): ...", "did you mean softmax?"),
        ("def LayerNorm(x): ...", "did you mean layer_norm?"),
        ("def matmul_bwd(dout): ...", "matmul_bwd is never called; did you mean matmul_backward?"),
    ],
)
def test_a_name_that_is_not_a_kernel_gets_a_warning(load, line, warning):
    kernels = load(f"{line}\ndef matmul(a, b): ...")
    assert kernels.functions.keys() & set(OPS) == {"matmul"}
    assert [warning in each for each in kernels.warnings] == [True]


def test_helpers_get_no_warning(load):
    assert (
        load("def matmul(a, b): ...\ndef matmul_kernel(): ...\ndef matmul_block(): ...\ndef relu(): ...").warnings == []
    )


@pytest.mark.parametrize(
    ("header", "framework"),
    [
        ("", "torch"),
        ("import numpy as np", "numpy"),
        ("import numpy as np, torch.nn.functional as F", "torch"),
        ("import torch\nFRAMEWORK = 'numpy'", "numpy"),
    ],
)
def test_the_framework_is_the_one_imported(load, header, framework):
    assert load(f"{header}\ndef matmul(a, b): ...").framework == framework


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def matmul(:", "cannot load kernels.py: SyntaxError"),
        ("\nimport no_such_module", "cannot load kernels.py, line 2: ModuleNotFoundError"),
        ("def mat_mul(a, b): ...", "no function named after one of the suite's ops .* did you mean matmul"),
    ],
)
def test_a_bad_file_is_named(load, source, message):
    with pytest.raises(KernelsError, match=message):
        load(source)


def test_an_edit_changes_the_digest_of_the_kernels(load):
    first, second = (load(f"def matmul(a, b): return {value}") for value in (1, 2))
    assert second.functions["matmul"](0, 0) == 2
    assert first.environment["kernels_digest"] != second.environment["kernels_digest"]


def test_ci_names_the_branch_of_a_detached_head(tmp_path, monkeypatch):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    monkeypatch.setenv("GITHUB_HEAD_REF", "faster-softmax")
    subprocess.run([*git, "init", "-q", "-b", "trunk"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "start"], check=True)
    attached = describe_host(tmp_path)
    subprocess.run([*git, "switch", "-q", "--detach"], check=True)
    detached = describe_host(tmp_path)
    assert (attached["branch"], detached["branch"]) == ("trunk", "faster-softmax")
    assert len(detached["commit"]) == 40


def test_an_imported_module_is_read_as_a_file_is(tmp_path, monkeypatch):
    write(tmp_path / "imported_kernels.py", "from torch import matmul\ndef gelu(x): ...")
    monkeypatch.syspath_prepend(tmp_path)
    kernels = load_kernels(importlib.import_module("imported_kernels"), OPS)
    assert kernels.functions.keys() & set(OPS) == {"gelu"}
    assert "matmul in imported_kernels.py is imported from torch" in kernels.warnings[0]
    with pytest.raises(KernelsError, match="the module json has no function named after"):
        load_kernels(importlib.import_module("json"), OPS)
    with pytest.raises(KernelsError, match="a Python module or a torch model, not a list"):
        load_kernels([print], OPS)


def test_a_model_under_another_name_than_model_is_pointed_out(load):
    with pytest.raises(KernelsError, match="to test the model port on a captured suite, name it MODEL"):
        load("import torch\nport = torch.nn.Tanh()")
