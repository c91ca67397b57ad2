"""One case of an op in one dtype: its seeded inputs, and its golden file, built once and cached."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

import kernelgold_goldens
from kernelgold_goldens import tensors
from kernelgold_goldens.authoring import CaseSpec, Op, Values
from kernelgold_goldens.cache import cache_folder
from kernelgold_goldens.calibration.building import build_golden, exact_outputs, pose
from kernelgold_goldens.calibration.problem import Problem
from kernelgold_goldens.errors import DefinitionError, FormatError
from kernelgold_goldens.golden.case import NAME
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.golden.file import read_golden, write_golden
from kernelgold_goldens.suites.suite import Built
from kernelgold_goldens.suites.vetting import check_passable, weaknesses
from kernelgold_goldens.tensors import FLOATS, Array
from kernelgold_goldens.user_code import blame, sources_digest

_PACKAGE = Path(kernelgold_goldens.__file__).resolve().parent


@dataclass(frozen=True, eq=False)
class Recipe:
    op: Op
    spec: CaseSpec
    dtype: str
    seed: int = 0
    file: Path | None = None
    """The user's file of ops that it comes from."""

    def __post_init__(self) -> None:
        if self.dtype not in FLOATS:
            raise DefinitionError(f"{self.op.__name__}: a case's dtype must be one of {', '.join(FLOATS)}")
        if not all(re.fullmatch(NAME, part) for part in (self.op.__name__, self.spec.label)) or len(self.id) > 255:
            raise DefinitionError(f"{self.id[:80]!r}: names and labels may hold ASCII letters, digits and _.+=,-")

    @property
    def id(self) -> str:
        return f"{self.op.__name__}/{self.dtype}/{self.spec.label}"

    @cached_property
    def recipe(self) -> str:
        spec, inputs = self.spec, self._inputs()
        parts = [
            _code_digest(self.op, self.file),
            [self.id, self.seed, spec.params, spec.backward, spec.check, spec.repeats, spec.policies, spec.upstream],
            {name: each.view for name, each in spec.inputs.items()},
            tensors.digest(inputs),
        ]
        if self.file:
            # A user's reference may lean on other files, weights or settings, and only its results show them all.
            # They are not kept for the golden: a suite's recipes all come first, and would fill the memory.
            with self._blamed():
                exact = exact_outputs(self.op, self._problem(inputs))
            parts.append(tensors.digest({name: _coarse(each) for name, each in exact.items()}))
        return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()

    @property
    def path(self) -> Path:
        return cache_folder("goldens") / f"{self.recipe}.h5"

    def golden(self) -> Golden:
        with self._blamed(), _one_thread():
            problem = self._problem(self._inputs())
            golden = build_golden(self.op, problem)
            check_passable(golden, problem.plainly(self.op.reference, torch.float32))
        return replace(golden, recipe=self.recipe)

    def build(self) -> Built:
        path = self.path
        golden = _intact(path)
        if golden is None:
            built = self.golden()
            write_golden(path, replace(built, provenance={**built.provenance, "digest": built.digest}))
            golden = built
        return Built(path, golden.digest, weaknesses(golden) if self.file else [])

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """A user's reference can fail in any way, and each is a fault in its definition."""
        try:
            yield
        except Exception as error:
            if self.file is None or str(error).startswith(self.id):
                raise
            raise DefinitionError(f"{self.id}: {blame(error, self.file)}") from error

    def _inputs(self) -> dict[str, Array]:
        return {name: self._draw(name, values) for name, values in self.spec.inputs.items()}

    def _problem(self, inputs: dict[str, Array]) -> Problem:
        return pose(self.op, self.spec, self.id, inputs, self._draw)

    def _draw(self, name: str, values: Values) -> Array:
        entropy = int.from_bytes(hashlib.sha256(f"{self.id} {name} {self.seed}".encode()).digest(), "big")
        try:
            return values.make(np.random.default_rng(entropy), self.dtype)
        except (DefinitionError, ValueError, TypeError, IndexError) as error:
            raise DefinitionError(f"{self.id}: cannot make the input {name}: {error}") from error


@contextmanager
def _one_thread() -> Iterator[None]:
    """A draw is thousands of small ops, between which torch's threads spin. On a busy machine that is costly."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _intact(path: Path) -> Golden | None:
    if not path.exists():
        return None
    try:
        golden = read_golden(path)
    except FormatError:
        return None
    return golden if golden.provenance.get("digest") == golden.digest else None


def _coarse(values: Array) -> Array:
    """To 20 bits of the largest value, which hides the last bits in which CPUs differ."""
    wide = np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0)
    exponent = np.frexp(np.abs(wide).max(initial=0) * 1.37)[1]
    return np.append(np.rint(np.ldexp(wide, 20 - exponent) * 1.37).astype(np.int32), exponent)


def _code_digest(op: Op, file: Path | None) -> str:
    """Of the code that decides a golden's numbers."""
    own = sources_digest([file]) if file else _built_in_digest(Path(op.reference.__code__.co_filename))
    return own + _calibration_digest()


@cache
def _calibration_digest() -> str:
    return sources_digest(_PACKAGE.glob("calibration/*.py"))


@cache
def _built_in_digest(module: Path) -> str:
    """Of a built-in op's module, and of those in the ops package that it imports."""
    names = re.findall(r"kernelgold_goldens\.ops(?:\.| import )(\w+)", module.read_text(encoding="utf-8"))
    return sources_digest([module]) + "".join(_built_in_digest(module.with_name(f"{name}.py")) for name in names)
