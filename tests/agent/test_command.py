"""What `kernelgold run` and `publish` print and write."""

import socket

import pytest
from junitparser import JUnitXml

from kernelgold import KernelsError
from kernelgold.reports.evidence import gather_evidence
from kernelgold.reports.junit import junit_xml
from kernelgold.reports.markdown import markdown_summary
from kernelgold_goldens.golden.file import write_golden
from tests.support.agent import invoke, twice, write
from tests.support.goldens import publish

HOSTILE = "[red]<b>|*x*\x1b[2J"


@pytest.fixture(scope="module")
def mixed(server):
    goldens = [twice(f"rows{count}", shape=(count, 8)) for count in (1, 2, 3, 4, 5)]
    publish(server, "agent-mixed", [*goldens, twice("plain", op="thrice")])
    return "agent-mixed"


def test_the_reports_say_what_failed_and_keep_text_as_text(server, mixed, tmp_path):
    kernels = write(
        tmp_path / "kernels.py",
        f"""
        import numpy

        def twice(x):
            if len(x) == 1:
                raise ValueError({HOSTILE!r})
            if len(x) == 2:
                raise NotImplementedError
            out = x * 2
            out[3:4, 5] += 0.5
            return out

        def thrise(x): ...
        """,
    )
    junit, markdown = tmp_path / "new" / "junit.xml", tmp_path / "summary.md"
    options = ["--kernels", kernels, "--junit", junit, "--markdown", markdown]
    done = invoke(server, "run", mixed, "--target", "[bold]mine", *options)
    assert done.exit_code == 1
    assert "did you mean thrice?" in done.stderr
    for words in [
        "FAIL twice: 2 cases in float32",
        "[3, 5]",
        "x the limit",
        r"ValueError: [red]<b>|*x*\x1b[2J",
        "kernels.py:6, in twice",
        "FAILED agent-mixed on [bold]mine",
        "of 6 cases; no kernel for thrice",
        f"{server.url}/runs/",
    ]:
        assert words in done.stdout

    (tests,) = JUnitXml.fromfile(str(junit))
    assert (tests.tests, tests.failures, tests.errors, tests.skipped) == (5, 2, 1, 1)
    summary = markdown.read_text()
    assert r"\[red\]\<b\>\|\*x\*" in summary
    assert "| twice | 1 | 2 | 1 | 1 |" in summary


def test_require_all_fails_a_partial_run_in_every_report(client, mixed):
    options = {"target": "agent", "kernels": {"twice": lambda x: x * 2}, "framework": "numpy"}
    assert client.run(mixed, **options).passed
    evidence = gather_evidence(client, client.run(mixed, require_all=True, **options))
    assert JUnitXml.fromstring(junit_xml(evidence, passed=evidence.run.passed)).failures == 1
    assert markdown_summary(evidence).startswith("## FAILED")


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run nothing", "nothing"),
        ("run ../runs", "cannot be a suite's name"),
        ("run {suite} --token wrong", "does not accept this token"),
        ("run {suite} --url {refusing}", "cannot reach the server"),
        ("run {suite} --url localhost", "must start with http"),
        ("run {suite} --kernels absent.py", "absent.py does not exist"),
        ("run {suite} --kernels {kernels} --device cuda:0", "not on 'cuda:0'"),
        ("run {suite} --kernels {kernels} --select *float8*", "no case of agent-mixed matches"),
        ("run {suite} --kernels {kernels} --select twice --select twize", "agent-mixed matches 'twize'"),
        ("run {suite} --kernels {kernels} --select twice --select thrice", "that has a kernel matches 'thrice'"),
        ("run {suite} --shard 1/2 --defer", "--defer needs"),
        ("run {suite} --shard 3/2", "no shard 3/2"),
        ("run {suite} --timeout 0", "timeout"),
        ("run {suite} --mode fast", "'fast' is not one of"),
    ],
)
def test_bad_input_gets_one_line_and_no_run(server, client, mixed, refusing_url, tmp_path, arguments, words):
    kernels = write(tmp_path / "kernels.py", "import numpy\ndef twice(x): ...")
    filled = [each.format(suite=mixed, refusing=refusing_url, kernels=kernels) for each in arguments.split()]
    done = invoke(server, *filled, "--target", "agent-bad-input")
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
    assert list(client.runs(target="agent-bad-input")) == []


@pytest.mark.parametrize(
    ("device", "words"),
    [("cuda:99", "is absent"), ("npu:0", "needs torch_npu"), ("gpu", "knows no device"), ("meta", "knows no device")],
)
def test_an_absent_torch_device_is_named(client, mixed, device, words):
    with pytest.raises(KernelsError, match=words):
        client.run(mixed, target="agent", kernels={"twice": abs}, device=device)


def test_publish_says_what_changed(server, client, tmp_path):
    def published(*options):
        return invoke(server, "publish", tmp_path, "--name", "agent-folder", *options).stdout.strip()

    for label in "ab":
        write_golden(tmp_path / f"{label}.h5", twice(label, op="published"))
    assert published() == "Published agent-folder: 2 cases added."
    assert published() == "Nothing changed: agent-folder is up to date (2 cases)."
    write_golden(tmp_path / "b.h5", twice("b", op="published", seed=1))
    assert published("--select", "*/b").startswith("Published agent-folder: 1 case updated")
    assert [golden.version for golden in client.suite_goldens("agent-folder")] == [1, 2]


def test_an_earlier_report_does_not_stand_for_a_run_that_could_not_be_done(server, tmp_path):
    report = write(tmp_path / "summary.md", "PASSED")
    assert invoke(server, "run", "nothing", "--target", "agent", "--markdown", report).exit_code == 2
    assert report.read_text() == ""


@pytest.mark.parametrize(("body", "why"), [("return x * 2", "--require-all"), ("raise NotImplementedError", "no case")])
def test_a_run_that_fails_with_no_failing_case_says_why(server, mixed, tmp_path, body, why):
    kernels = write(tmp_path / "kernels.py", f"import numpy\ndef twice(x): {body}")
    done = invoke(server, "run", mixed, "--target", "agent-why", "--kernels", kernels, "--require-all")
    assert done.exit_code == 1
    assert f"The run fails because {why}" in done.stdout
