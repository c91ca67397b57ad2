"""Running cases in a child process, so that a crash, a hang or a poisoned device costs one case."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from kernelgold.agent.kernels import KernelSource, existing_file
from kernelgold.agent.outcome import Outcome
from kernelgold.agent.runner import Abilities, LocalRunner, Runner
from kernelgold.agent.setup import Setup
from kernelgold.errors import KernelsError
from kernelgold.progress import Progress
from kernelgold_goldens.golden.case import Case

_IMPORT_SECONDS = 60
_KEPT_OUTPUT = 64 * 1024


@contextmanager
def open_runner(source: KernelSource, ops: Collection[str], setup: Setup, progress: Progress) -> Iterator[Runner]:
    """Load the kernels and check the device. Callables cannot be sent to another process, so they run here."""
    with ExitStack() as stack:
        runner: Runner
        if source is None or isinstance(source, str | os.PathLike):
            path = None if source is None else existing_file(Path(source))
            runner = stack.enter_context(closing(IsolatedRunner(path, ops, setup, progress)))
        else:
            runner = LocalRunner(source, ops, setup)
        for warning in runner.abilities.warnings:
            progress.warn(warning)
        yield runner


class IsolatedRunner:
    def __init__(self, kernels: Path | None, ops: Collection[str], setup: Setup, progress: Progress) -> None:
        self._arguments = (kernels, list(ops), setup)
        self._timeout = setup.timeout
        self._progress = progress
        self._child: _Child | None = None
        self._loaded: list[str] = []
        self.abilities = self._start()[1]

    def run(self, case: Case, inputs: Path) -> Outcome:
        child = self._child or self._start()[0]
        outcome: Outcome
        try:
            outcome, healthy, loaded = child.ask((case, inputs), self._timeout)
            self._loaded += loaded
        except _LostError as lost:
            outcome, healthy = Outcome.error(f"the kernel {lost}"), False
        printed = child.printed()
        if not healthy:
            self.close()
        if printed and outcome.status != "error":
            self._progress.relay(printed)
        return outcome.with_log(printed)

    def newly_loaded(self) -> list[str]:
        """A new child loads everything again, and may find other contents."""
        loaded, self._loaded = self._loaded, []
        return loaded

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _start(self) -> tuple["_Child", Abilities]:
        child = _Child()
        try:
            try:
                answer = child.ask(self._arguments, self._timeout + _IMPORT_SECONDS)
            except _LostError as lost:
                self._progress.relay(child.printed())
                raise KernelsError(f"loading the kernels {lost}") from None
            if isinstance(answer, str):
                raise KernelsError(answer)
        except BaseException:
            child.close()
            raise
        self._progress.relay(child.printed())
        self._child = child
        abilities, loaded = answer
        self._loaded += loaded
        return child, abilities


class _LostError(Exception):
    """The child will not answer. The message completes "the kernel ..."."""


class _Child:
    """A process of `kernelgold.agent.child`. It is not made by multiprocessing, which would import the caller's
    script again."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._waiting = False
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def ask(self, message: object, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        self._waiting = True
        with suppress(EOFError, OSError):
            self._pipe.send(message)
            # A process that the kernel forked keeps the pipe open, so the child's own end has to be watched for.
            while self._process.poll() is None:
                if self._pipe.poll(0.1):
                    answer = self._pipe.recv()
                    self._waiting = False
                    return answer
                if time.monotonic() > deadline:
                    self._process.send_signal(signal.SIGUSR1)  # It prints where it is stuck, and ends.
                    self._wait(3)
                    raise _LostError(f"timed out after {timeout:g} s (--timeout)")
        raise _LostError(_ending(self._wait(5)))

    def printed(self) -> str:
        """The end of what it wrote to stdout and stderr since the last time."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
        text = self._output.read().decode(errors="replace")
        self._output.truncate(self._output.seek(0))  # The child shares this position.
        return text

    def close(self) -> None:
        self._pipe.close()
        if not self._waiting:
            self._wait(5)  # An idle child ends by itself, and lets profilers and drivers finish.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._wait(10)  # One that is stuck in a driver cannot be killed, and must not hold up the run.
        self._output.close()

    def _wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode


_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from kernelgold.agent.child import serve; serve(int(sys.argv[1]))"


def _ending(code: int | None) -> str:
    if code is None:
        return "closed its connection to the agent"
    if code < 0:
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        return f"crashed with {name} ({signal.strsignal(-code)})"
    return f"ended its process with exit code {code}"
