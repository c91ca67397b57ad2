"""A fused dropout, which returns its keep mask."""

from collections.abc import Collection

import numpy as np

from kernelgold_goldens.golden.case import call_name
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.tensors import Tensors, raw_bytes
from kernelgold_goldens.verdicts.checks.mask_tests import mask_findings
from kernelgold_goldens.verdicts.checks.masked import drop_rate, golden_for
from kernelgold_goldens.verdicts.comparison import Expectation, against


def returns_mask(golden: Golden, submitted: Tensors, allow: Collection[str]) -> Expectation:
    """Test the masks, and hold each call's other outputs to the reference under that call's mask."""
    returned = np.stack([submitted[call_name("mask", call)] for call in range(golden.case.repeats)])
    masks = raw_bytes(returned).reshape(returned.shape) != 0
    # Only the first failing call is explained, and a known mistake fails the first.
    comparisons = [
        comparison
        for call, mask in enumerate(masks)
        for comparison in against(golden_for(golden, mask, allow, lookalikes=not call), submitted, call, allow)
    ]
    return Expectation(comparisons, mask_findings(masks, drop_rate(golden), "element"))
