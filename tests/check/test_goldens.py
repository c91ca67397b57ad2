"""Which goldens a check builds, and when it builds them again."""

import os
import py_compile

import torch

import kernelgold
from kernelgold.checking.index import Indexed
from kernelgold.checking.suites import Loaded
from kernelgold_goldens.golden.file import read_golden
from kernelgold_goldens.suites import load_suite
from tests.support.agent import write
from tests.support.built import ops_file

OPS = """
    import pathlib
    import checked_helper
    from kernelgold_goldens.golden.case import Policy, PolicyRule

    POLICIES = [PolicyRule(select="*/loose", policy=Policy(name="allclose", thresholds={"atol": 100}))]

    @op(cases=[case("strict", x=normal(4, 8)), case("loose", x=normal(4, 8))], dtypes="float32", policy="assert_close")
    def affine(x):
        return x * checked_helper.FACTOR + float(pathlib.Path(__file__).with_name("shift.txt").read_text())

    @op(cases=[case("a", x=normal(4, 8))])
    def broken(x):
        raise ValueError("it has no kernel, so it must not be built")
"""


def test_a_golden_follows_the_helper_and_the_data_of_its_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGOLD_CACHE", str(tmp_path / "cache"))
    file, helper = ops_file(tmp_path, OPS), write(tmp_path / "checked_helper.py", "FACTOR = 2")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    write(tmp_path / "shift.txt", "1")

    def verdicts(kernel):
        return [result.status for result in kernelgold.check(file, {"affine": kernel}).results]

    assert verdicts(lambda x: x * 2 + 1) == ["pass", "pass"]
    assert len(list(tmp_path.glob("cache/goldens/*"))) == 2

    before = helper.stat()  # With the same size and time, Python would take the old bytecode.
    os.utime(write(helper, "FACTOR = 3"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdicts(lambda x: x * 2 + 1) == ["pass", "fail"]

    write(tmp_path / "shift.txt", "5")
    assert verdicts(lambda x: x * 3 + 5) == ["pass", "pass"]


def test_a_patched_torch_reaches_no_golden_and_a_warm_check_runs_no_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGOLD_CACHE", str(tmp_path))
    right, wrong = torch.softmax, lambda x, *args, **kwargs: x.sigmoid()
    for owner in (torch, torch.Tensor, torch.nn.functional):
        monkeypatch.setattr(owner, "softmax", wrong)

    def passes(kernel):
        return kernelgold.check("core", {"softmax": lambda x: kernel(x, -1)}, select="softmax/float32/5x7").passed

    assert not passes(wrong)
    assert len(list(tmp_path.glob("goldens/*"))) == 1
    monkeypatch.delattr("kernelgold.agent.processes.start")
    assert passes(right)


def test_the_index_does_not_vouch_for_a_damaged_golden():
    case = "sum/float32/5x7"

    def built():
        return next(Indexed("indexed", Loaded(load_suite("core", case))).build([case]))

    first = built()
    contents = first.path.read_bytes()
    at = contents.index(read_golden(first.path).outputs["out"].tobytes())
    first.path.unlink()
    first.path.write_bytes(contents[:at] + bytes(8) + contents[at + 8 :])
    assert read_golden(built().path).digest == first.digest
