"""A golden in memory."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kernelgold_goldens import tensors
from kernelgold_goldens.golden.case import Case
from kernelgold_goldens.tensors import Array, Tensors


@dataclass(frozen=True, eq=False)
class Noise:
    """How far a sound kernel's rounding moves one output."""

    sigma: Array
    """Per element, positive. bfloat16 beside float32 expected values; float32 or float64 beside float64."""
    limits: Mapping[str, float]
    """The largest value allowed for each calibrated check on z = (actual - expected) / sigma."""


@dataclass(frozen=True, eq=False)
class Lookalike:
    """What a known mistake gives for one output, sampled where it differs from the expected values."""

    description: str
    """Completes "the output matches ...", as "GELU with the tanh approximation"."""
    index: Array
    """Flat positions in C order, int64."""
    values: Array


@dataclass(frozen=True, eq=False)
class Golden:
    case: Case
    inputs: Tensors
    outputs: Tensors
    """Expected values, by output name."""
    noise: Mapping[str, Noise] = field(default_factory=dict)
    allowances: Mapping[str, Mapping[str, Noise]] = field(default_factory=dict)
    """Wider noise by what a target declares (an allowance, or several in order and joined by `+`), where it differs."""
    lookalikes: Mapping[str, tuple[Lookalike, ...]] = field(default_factory=dict)
    recipe: str | None = None
    """Digest of what it was built from. It is the same on every CPU, which `digest` may not be."""
    provenance: Mapping[str, str] = field(default_factory=dict)

    def noise_for(self, output: str, allow: Collection[str] = ()) -> Noise | None:
        for variant in sorted(self.allowances, key=lambda each: (-each.count("+"), each)) if allow else ():
            if set(variant.split("+")) <= set(allow) and output in self.allowances[variant]:
                return self.allowances[variant][output]
        return self.noise.get(output)

    @cached_property
    def inputs_digest(self) -> str:
        return tensors.digest(self.inputs)

    @cached_property
    def digest(self) -> str:
        """Its identity: a digest of all that can change a result, and not of its prose, recipe or provenance."""
        case = self.case.model_dump(mode="json", exclude={"signature", "conventions"}, exclude_defaults=True)
        noise = {
            f"{variant}/{name}": [tensors.digest({"sigma": each.sigma}), {k: float(v) for k, v in each.limits.items()}]
            for variant, outputs in {"": self.noise, **self.allowances}.items()
            for name, each in outputs.items()
        }
        lookalikes = {
            name: [[each.description, tensors.digest({"index": each.index, "values": each.values})] for each in alikes]
            for name, alikes in self.lookalikes.items()
            if alikes
        }
        parts = [case, list(self.case.outputs), self.inputs_digest, tensors.digest(self.outputs), noise, lookalikes]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
