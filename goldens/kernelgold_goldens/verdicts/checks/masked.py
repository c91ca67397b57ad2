"""The golden of a built-in random op for a mask that a kernel chose."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from kernelgold_goldens.errors import PolicyError, require
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.tensors import Array

MAX_ELEMENTS = 1 << 21
"""Per tensor. The reference runs again for each submission, so only small cases are random."""


def drop_rate(golden: Golden) -> float:
    p = golden.case.params.get("p")
    if not isinstance(p, int | float) or not 0 < p < 1:
        raise PolicyError(f"{golden.case.id} is judged as a random op, so it needs a parameter p between 0 and 1")
    return p


def all_dropped(golden: Golden, allow: Collection[str]) -> Golden:
    return _for_every_submission(golden, (), bytes(1), frozenset(allow), False)


def golden_for(golden: Golden, keep: Array, allow: Collection[str], *, lookalikes: bool) -> Golden:
    return _for_one_submission(golden, keep.shape, keep.tobytes(), frozenset(allow), lookalikes)


def _masked(golden: Golden, shape: tuple[int, ...], keep: bytes, allow: frozenset[str], lookalikes: bool) -> Golden:
    require("torch", "torch")
    from kernelgold_goldens.calibration.building import masked_golden
    from kernelgold_goldens.ops import OPS

    case = golden.case
    if case.op not in OPS or any(array.size > MAX_ELEMENTS for array in golden.inputs.values()):
        raise PolicyError(f"{case.id}: only small cases of built-in ops can be random; take the mask as an input")
    return masked_golden(OPS[case.op], golden, np.frombuffer(keep, bool).reshape(shape), allow, lookalikes=lookalikes)


# A result's page and a preview ask again for a submission's masks. Those must not push out what all submissions share.
_for_every_submission = lru_cache(maxsize=128)(_masked)
_for_one_submission = lru_cache(maxsize=32)(_masked)
