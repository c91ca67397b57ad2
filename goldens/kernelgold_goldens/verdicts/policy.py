"""Which policy decides an output, and which are shown beside it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from kernelgold_goldens import judge
from kernelgold_goldens.golden.case import Policy, PolicyRule, selects
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.judge.report import Report
from kernelgold_goldens.verdicts.comparison import Comparison

_CALIBRATED = Policy(name="calibrated")
_ASSERT_CLOSE = Policy(name="assert_close")


def judge_output(golden: Golden, comparison: Comparison, rules: Sequence[PolicyRule] = ()) -> Report:
    output = golden.case.outputs[comparison.output]
    # From the weakest claim to the strongest: the last one decides.
    claims = [_ASSERT_CLOSE, output.upstream, _CALIBRATED if comparison.noise else None, output.policy]
    claims += [
        rule.policy
        for rule in rules
        if selects(rule.select, golden.case.id)
        and fnmatchcase(comparison.output, rule.output)
        and (comparison.noise or rule.policy.name != _CALIBRATED.name)
    ]
    policy = [claim for claim in claims if claim][-1]
    beside = (output.upstream or _ASSERT_CLOSE, _CALIBRATED if comparison.noise else None)
    return judge.compare(
        comparison.expected,
        comparison.actual,
        policy,
        dtype=output.dtype,
        noise=comparison.noise,
        others=[each for each in beside if each and (each.name, each.thresholds) != (policy.name, policy.thresholds)],
        lookalikes=comparison.lookalikes,
    )
