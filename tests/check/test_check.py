"""`kernelgold.check` and the command, on hand-made goldens and numpy kernels."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner
from junitparser import JUnitXml

import kernelgold
from kernelgold.cli import main
from kernelgold.reports.evidence import gather_evidence
from kernelgold_goldens.golden.case import Policy, PolicyRule
from kernelgold_goldens.golden.file import write_golden
from kernelgold_goldens.golden.sharpness import OutputSharpness, Sharpness
from kernelgold_goldens.suites import load_suite
from tests.support.agent import statuses, twice, write
from tests.support.goldens import publish

BLIND = Sharpness(outputs={"out": OutputSharpness(scale=0.5, noise=0.5, zeroed_row=True)})
GOLDENS = [
    *(twice(str(rows), shape=(rows, 8), op="checked") for rows in range(1, 7)),
    twice("1", op="checked_too"),
    replace(twice("1", op="checked_blind"), sharpness=BLIND),
]
LOOSE = PolicyRule(select="*/6", policy=Policy(name="allclose", thresholds={"atol": 2}))


def right(x):
    return x + x


def mixed(x):
    if len(x) == 2:
        raise NotImplementedError("no two rows")
    if len(x) == 3:
        raise ValueError("three rows\nare too many")
    return x + x + (len(x) > 3)


def never(x):
    raise NotImplementedError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check") / "checked"
    folder.mkdir()
    for number, golden in enumerate(reversed(GOLDENS)):
        write_golden(folder / f"{number}.h5", golden)
    return folder


def check(suite, kernels, **options):
    return kernelgold.check(suite, kernels=kernels, framework="numpy", **options)


def without_the_server(run):
    own = {"id", "url", "target", "key", "created_at", "finished_at", "notice"}
    return run.model_dump(exclude=dict.fromkeys(own, True) | {"results": {"__all__": {"id", "url", "previous_status"}}})


EVERY = {"checked": right, "checked_too": right, "checked_blind": right}


@pytest.mark.parametrize(
    ("kernels", "options", "passed"),
    [
        (EVERY, {}, True),
        (EVERY, {"require_all": True}, False),
        (EVERY | {"checked": mixed}, {"allow": "tf32"}, False),
        ({"checked": mixed, "checked_blind": right}, {"select": ["*/1", "*/2", "*/6"]}, True),
        ({"checked_blind": right}, {"require_all": True}, False),
        ({"checked_blind": never}, {}, False),
    ],
    ids=["right", "blind", "mixed", "selected", "partial", "nothing judged"],
)
def test_check_and_run_agree(server, client, folder, kernels, options, passed):
    publish(server, "checked", GOLDENS, policies=[LOOSE.model_dump()])
    checked = check(replace(load_suite(str(folder)), policies=[LOOSE]), kernels, **options)
    ran = client.run("checked", target="checked", kernels=kernels, framework="numpy", **options)
    assert without_the_server(checked) == without_the_server(ran)
    assert checked.passed == passed


def test_require_all_passes_a_whole_suite_with_no_blind_op(folder):
    assert check(load_suite(str(folder), "checked"), {"checked": right}, require_all=True).passed


def test_a_suite_object_keeps_its_order_in_the_reports(folder):
    suite = load_suite(str(folder), ["checked_too", "checked/*/1", "checked/*/5"])
    run = check(replace(suite, entries=suite.entries[::-1]), {"checked": mixed, "checked_too": lambda x: x})
    assert [result.case for result in run.results] == [entry.id for entry in reversed(suite.entries)]
    evidence = gather_evidence(None, run)
    assert [row[0] for row in evidence.table()] == ["op", "checked_too", "checked"]
    assert [group.example.case for group in evidence.groups] == ["checked_too/float32/1", "checked/float32/5"]


def test_a_rule_that_matches_nothing_is_named(folder):
    rules = [LOOSE, LOOSE.model_copy(update={"output": "ot"})]
    with pytest.warns(UserWarning, match="outputs 'ot' matches nothing") as warned:
        run = check(replace(load_suite(str(folder)), policies=rules), {"checked": mixed}, select="*/6")
    assert (len(warned), statuses(run)) == (1, {"6": "pass"})


def test_a_suite_that_would_hide_a_case_is_refused(folder):
    suite = load_suite(str(folder))
    with pytest.raises(kernelgold.KernelgoldError, match="two cases with the id checked/float32/1"):
        check(replace(suite, entries=[*suite.entries, suite.entries[0]]), EVERY)


KERNELS = """
    import os
    import numpy

    def checked(x):
        if len(x) == 2:
            os.abort()
        if len(x) == 3:
            raise ValueError("three rows\\nare too many")
        return x + x + (len(x) == 4)
"""
_BLOCK_THE_SERVER = """
    import sys

    class Blocker:
        def find_spec(self, name, path=None, target=None):
            if name in ("kernelgold_service", "fastapi", "sqlalchemy", "torch"):
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, Blocker())
"""


def test_the_command_reports_with_no_server_and_none_of_its_packages(folder, tmp_path):
    write(tmp_path / "sitecustomize.py", _BLOCK_THE_SERVER)
    write(tmp_path / "kernels.py", KERNELS)
    arguments = ["check", folder, "--kernels", "kernels.py", "--junit", "r.xml", "--markdown", "r.md"]
    done = subprocess.run(
        [sys.executable, "-m", "kernelgold", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.endswith("3 passed, 1 failed, 2 in error\n")
    for text in (
        "crashed with SIGABRT",
        "are too many",
        "no kernel for checked_blind, checked_too",
        "FAILED checked (",
    ):
        assert text in done.stdout
    (cases,) = JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert (cases.tests, cases.failures, cases.errors) == (6, 1, 2)
    assert (tmp_path / "r.md").read_text().startswith("## FAILED: checked (")
    assert "](" not in (tmp_path / "r.md").read_text()


def test_a_passing_check_as_json(folder, tmp_path):
    kernels = write(tmp_path / "kernels.py", KERNELS)
    done = CliRunner().invoke(main, ["check", str(folder), "--kernels", str(kernels), "--select", "*/1", "--json"])
    run = json.loads(done.stdout)
    assert (done.exit_code, run["passed"], run["coverage"]["judged"], run["coverage"]["total"]) == (0, True, 1, 8)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["quik"], "quik is not a built-in suite"),
        ([""], "give a built-in suite's name"),
        (["{folder}", "--kernels", "absent.py"], "absent.py does not exist"),
        (["{folder}", "--kernels", "broken.py"], "cannot load broken.py, line 1: ZeroDivisionError"),
        (["{folder}", "--kernels", "kernels.py", "--select", "checked_too"], "no case of checked matches"),
        (["{folder}", "--min-speedup", "-1"], "min_speedup"),
        (["."], "not HDF5"),
    ],
)
def test_bad_input_gets_one_line(folder, tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "kernels.py", KERNELS)
    write(tmp_path / "broken.py", "1 / 0")
    write(tmp_path / "golden.h5", "text")
    done = CliRunner().invoke(main, ["check", *(each.format(folder=folder) for each in arguments)])
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr
