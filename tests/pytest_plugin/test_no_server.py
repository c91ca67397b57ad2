"""`--kernelgold-check`"""

import pytest

from kernelgold_goldens.golden.file import write_golden
from tests.support.agent import twice

CHECK = "--kernelgold-check"
CASES = """
    import pytest

    def kernel(x):
        if len(x) == 3:
            raise NotImplementedError("no three rows")
        return x + x + (len(x) == 2)

    @pytest.mark.kernelgold("local", select="plugged")
    def test_plugged(kernelgold_case):
        assert len(kernelgold_case.inputs["x"]) != 4, "broke early"
        kernelgold_case.run(kernel, framework="numpy")

    def test_recorded(kernelgold_check): ...
"""


@pytest.fixture
def session(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin,kernelgold.pytest_plugin")
    folder = pytester.mkdir("local")
    for rows in range(1, 6):
        write_golden(folder / f"{rows}.h5", twice(str(rows), shape=(rows, 8), op="plugged"))
    write_golden(folder / "other.h5", twice("1", op="other"))
    return lambda *arguments: pytester.runpytest_inprocess("-rs", *arguments)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_session_is_one_run(pytester, session, workers):
    pytester.makepyfile(CASES)
    done = session(CHECK, "-n", workers)
    done.assert_outcomes(passed=2, failed=2, skipped=2)
    done.stdout.fnmatch_lines(
        ["FAILED local (cpu*", "2 passed, 1 failed, 1 in error, 1 unsupported. Partial run: 4 of 6 cases*"]
    )


def test_a_whole_suite_needs_no_test_file(pytester, session):
    pytester.makepyfile(kernels="import numpy\ndef plugged(x): return x + x")
    done = session(CHECK, "--kernelgold-suite=local", "--kernelgold-kernels=kernels.py")
    done.assert_outcomes(passed=5, skipped=1)
    assert done.ret == 0


def test_a_case_that_no_test_checks_fails_the_session(pytester, session):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.kernelgold("local", select=["plugged/*/1", "plugged/*/2"])
        def test_first(kernelgold_case):
            if kernelgold_case.case.id.endswith("1"):
                kernelgold_case.check(kernelgold_case.inputs["x"] * 2)
    """)
    done = session(CHECK)
    done.assert_outcomes(passed=2)
    done.stdout.fnmatch_lines(["no test checked plugged/float32/2"])
    assert done.ret == 1


def test_a_failure_that_a_test_swallows_still_fails_the_session(pytester, session):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.kernelgold("local", select="other")
        @pytest.mark.parametrize("factor", [pytest.param(3, marks=pytest.mark.xfail), 2])
        def test_other(kernelgold_case, factor):
            kernelgold_case.check(kernelgold_case.inputs["x"] * factor)
    """)
    done = session(CHECK)
    done.assert_outcomes(passed=1, xfailed=1)
    assert done.ret == 1


@pytest.mark.parametrize(
    ("option", "said"),
    [("--kernelgold-target=t", "*uses no server*"), ("--kernelgold-suite=runs", "*runs is not a built-in suite*")],
)
def test_bad_options_stop_the_session(session, option, said):
    done = session(CHECK, option)
    assert done.ret not in (0, 1, 5)
    pytest.LineMatcher(done.outlines + done.errlines).fnmatch_lines([said])
