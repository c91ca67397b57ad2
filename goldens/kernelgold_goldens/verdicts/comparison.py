"""What a submitted tensor is held against."""

from collections.abc import Collection
from dataclasses import dataclass, field

from kernelgold_goldens.golden.case import call_name
from kernelgold_goldens.golden.contents import Golden, Lookalike, Noise
from kernelgold_goldens.judge.report import Finding
from kernelgold_goldens.tensors import Array, Tensors


@dataclass(frozen=True, eq=False)
class Comparison:
    output: str
    call: int
    expected: Array
    actual: Array
    noise: Noise | None = None
    lookalikes: tuple[Lookalike, ...] = ()


@dataclass(frozen=True)
class Expectation:
    """The comparisons that a submission calls for, and what is wrong with it before any is made."""

    comparisons: list[Comparison]
    findings: list[Finding] = field(default_factory=list)


def against(golden: Golden, submitted: Tensors, call: int, allow: Collection[str]) -> list[Comparison]:
    """Pair the outputs of one call with a golden's."""
    return [
        Comparison(
            name,
            call,
            golden.outputs[name],
            submitted[call_name(name, call)],
            golden.noise_for(name, allow),
            golden.lookalikes.get(name, ()),
        )
        for name in golden.case.outputs
        if call_name(name, call) in submitted
    ]
