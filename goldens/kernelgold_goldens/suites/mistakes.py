"""Collecting the cases that cannot be built, so that their author hears of them all at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernelgold_goldens.errors import DefinitionError


class Mistakes:
    def __init__(self) -> None:
        self.cases: dict[str, DefinitionError] = {}

    @contextmanager
    def of(self, case: str) -> Iterator[None]:
        try:
            yield
        except DefinitionError as error:
            self.cases[case] = error

    def raise_any(self, consequence: str) -> None:
        """One line for the cases of an op that fail alike. `consequence` heads a list: "nothing was checked"."""
        alike: dict[tuple[str, str], list[DefinitionError]] = {}
        for case, error in self.cases.items():
            alike.setdefault((case.partition("/")[0], str(error).replace(case, "")), []).append(error)
        lines = [f"{first}{f' (and {len(rest)} more of its cases)' if rest else ''}" for first, *rest in alike.values()]
        if len(lines) > 1:
            lines.insert(0, f"{consequence}, because of {len(lines)} mistakes:")
        if lines:
            raise DefinitionError("\n  ".join(lines)) from next(iter(self.cases.values()))
