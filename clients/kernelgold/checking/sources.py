"""Where a check gets its goldens."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeAlias

from kernelgold.progress import Progress
from kernelgold_goldens.golden.case import PolicyRule
from kernelgold_goldens.suites import Built, Suite, load_suite
from kernelgold_goldens.suites.mistakes import Mistakes

SuiteSource: TypeAlias = Suite | str | os.PathLike[str]


class Listing(NamedTuple):
    """What is known of a suite before any golden is built."""

    name: str
    cases: list[str]
    """Their ids, in the order in which they are run and reported."""
    rules: list[PolicyRule]


class Source(Protocol):
    def listing(self) -> Listing: ...

    def build(self, cases: Sequence[str]) -> Iterator[Built]:
        """As `Suite.build`: after a case that raises, the next can still be had."""


class Loaded:
    """A suite in this process."""

    def __init__(self, suite: Suite, *, ordered: bool = False) -> None:
        self._suite = suite
        self._entries = {entry.id: entry for entry in suite.entries}
        cases = list(self._entries) if ordered else sorted(self._entries)
        self._listing = Listing(suite.name, cases, suite.policies or [])

    def listing(self) -> Listing:
        return self._listing

    def build(self, cases: Sequence[str]) -> Iterator[Built]:
        return self._suite.build([self._entries[case] for case in cases])


@contextmanager
def open_source(suite: SuiteSource, progress: Progress) -> Iterator[Source]:
    yield Loaded(suite, ordered=True) if isinstance(suite, Suite) else Loaded(load_suite(os.fspath(suite)))


def build_all(source: Source, cases: Sequence[str], progress: Progress) -> dict[str, Built]:
    progress.building(len(cases))
    mistakes, goldens, built = Mistakes(), source.build(cases), {}
    for case in cases:
        progress.working_on(case)
        with mistakes.of(case):
            built[case] = next(goldens)
            for warning in built[case].warnings:
                progress.warn(warning if case in warning else f"{case}: {warning}")
        progress.advance()
    mistakes.raise_any("nothing was checked")
    return built
