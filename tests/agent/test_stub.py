"""`kernelgold stub`"""

import inspect
import sys

import pytest

from kernelgold_goldens.ops import OPS
from tests.support.agent import invoke, product, twice, write


def test_a_built_in_suite_needs_no_server(server):
    text = invoke(server, "stub", "core", env={"KERNELGOLD_TOKEN": "wrong"}).stdout
    defined = {}
    exec(text, defined)
    for name, op in OPS.items():
        if op.cases:
            assert str(inspect.signature(defined[name])) == op.signature
            assert op.conventions.split()[:5] == defined[name].__doc__.split()[:5]
    assert "Returns residual_out, out." in text
    assert "It may overwrite residual, hidden." in text
    assert "# def dropout_residual_ln_backward(dout, *, x, residual, weight, bias, out, mask=None, p, eps" in text


def test_the_stubs_of_a_served_suite_run_and_are_unsupported(server, client, suite, tmp_path):
    name = suite(product("stubbed"), twice("stubbed", conventions='Ends early """ with a \\'))
    text = invoke(server, "stub", name, "--framework", "numpy").stdout
    assert "def product(*, x, y, scale):" in text
    assert "Returns grad_x, grad_y." in text
    run = client.run(name, target="agent", kernels=write(tmp_path / "stubs.py", text))
    assert [result.status for result in run.results] == ["unsupported"] * 2
    assert not run.passed


@pytest.mark.parametrize("absent", ["joblib", "numba"])
def test_a_vendors_torch_without_the_extra_asks_the_server(server, monkeypatch, absent):
    monkeypatch.setitem(sys.modules, absent, None)
    assert "does not accept this token" in invoke(server, "stub", "core", "--token", "wrong").stderr
    assert "pip install '.[torch]'" in invoke(server, "publish", "core").stderr
