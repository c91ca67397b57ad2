"""What makes a build fast must not change a golden: tapes, remembered products, fused checks and spilled errors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelgold_goldens import judge
from kernelgold_goldens.authoring import case, normal, op
from kernelgold_goldens.calibration import held_out, memory, products, sums
from kernelgold_goldens.calibration.deciders import Repeater
from kernelgold_goldens.calibration.posing import pose
from kernelgold_goldens.calibration.style import Style
from kernelgold_goldens.errors import DefinitionError
from kernelgold_goldens.suites.recipe import Recipe
from tests.calibration.test_references import REFERENCES, W, X


def recipe_of(function, dtype="float16", x=X, w=W, **options):
    def reference(x, w):
        return function(x, w)

    made = op(cases=[case("a", x=x, w=w)], **options)(reference)
    return Recipe(made, made.cases[0], dtype)


def problem_of(recipe):
    return pose(recipe.op, recipe.spec, recipe.id, recipe._inputs(), recipe._draw)[0]


def replayed_and_run(recipe, *, fused=False, **options):
    """Sample 3 after another was recorded, the same from the reference, and how often the first ran the reference."""
    problem, calls = problem_of(recipe), []

    def counted(**arguments):
        calls.append(1)
        return recipe.op.reference(**arguments)

    style, fresh = (Style(problem, each, fused=fused) for each in (counted, recipe.op.reference))
    style.run(Repeater(style.trace), 0, as_written=options.get("as_written", False))
    calls.clear()
    return *(each.run(Repeater(each.trace), 3, **options) for each in (style, fresh)), len(calls)


@pytest.mark.parametrize(("at", "name"), list(enumerate(REFERENCES)))
def test_a_replayed_sample_is_the_one_that_the_reference_gives(at, name):
    dtype, fused, options = [
        ("float16", False, {"allow": ["flush_subnormals", "partial_sums_16bit"]}),
        ("float32", True, {"allow": ["tf32"]}),
        ("bfloat16", False, {"as_written": True}),
    ][at % 3]
    replayed, run, _ = replayed_and_run(recipe_of(REFERENCES[name], dtype, gradients="x"), fused=fused, **options)
    np.testing.assert_equal(replayed, run)


def writes_its_input(x, w):
    x[0] = x[1] * 1.1
    return x.mul_(0.3) @ w


def reuses_its_indices(x, w):
    index, rows = torch.tensor([0, 1]), []
    for _ in range(3):
        rows.append(x[0, index] * 1.1)
        index += 1
    return torch.cat(rows)


def fills_a_literal(x, w):
    total = torch.tensor([1.0, 2.0])
    total += x[0, 0, 0, :2] * 0.3
    return total


def edits_in_numpy(x, w):
    out = x * 1.1
    out.numpy()[0] *= 3
    return out + 1.3


@pytest.mark.parametrize(
    ("function", "runs"),
    [
        (lambda x, w: F.layer_norm(F.silu(x @ w), (16,)).softmax(-1), 0),
        (lambda x, w: (x.float() * 9.1).round().to(torch.int8) * w[0], 0),
        (lambda x, w: (x.float() * 1.1).to(torch.float8_e4m3fn).float() @ w.float(), 0),
        (writes_its_input, 0),
        (reuses_its_indices, 0),
        (fills_a_literal, 0),
        (lambda x, w: x * (x @ w).amax().item(), 1),
        (lambda x, w: x * (2.1 if (x @ w).flatten().tolist()[0] > 0 else 1.1), 1),
        (edits_in_numpy, 1),
    ],
)
def test_the_reference_runs_again_only_if_it_reads_floats_in_python(function, runs):
    replayed, run, calls = replayed_and_run(recipe_of(function, mutable="x"))
    np.testing.assert_equal(replayed, run)
    assert calls == runs


def test_large_outputs_take_other_paths_to_the_same_golden(monkeypatch):
    recipe = recipe_of(lambda x, w: F.linear(x, w, w[0]), x=normal(40, 300, std=0.01), w=normal(300, 300))
    monkeypatch.setattr(products, "_COSTLY", np.inf)
    plain = recipe.golden()
    for module, name in ((products, "_COSTLY"), (held_out, "_MOST_IN_MEMORY")):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(sums, "_PIECE", 1024)
    assert recipe.golden().digest == plain.digest
    assert set(plain.allowances) == {"flush_subnormals", "partial_sums_16bit", "flush_subnormals+partial_sums_16bit"}


@pytest.mark.parametrize("shape", [(), (1,), (37,), (5, 1), (3, 7, 33), (4, 0)])
def test_limits_are_measured_by_the_judges_own_checks(shape):
    rng = np.random.default_rng(0)
    errors, others = rng.normal(0.2, 2, (8, *shape)).astype(np.float32), np.asarray(rng.uniform(1, 6, shape))
    total, expected = np.square(errors.astype(float)).sum(0), np.asarray(rng.integers(-1, 2, shape), float)
    z = errors[0] / np.sqrt(np.maximum(others, (total - np.square(errors[0].astype(float))) / 7))
    signs, width = held_out.signs_of(expected.ravel()), shape[-1] if shape else 1
    found = held_out.held_out_checks(errors[0].ravel(), total.ravel(), 8, others.ravel(), signs, width)
    assert found == pytest.approx(tuple(judge.measure(expected, expected + z, np.ones(shape)).values()))


@pytest.mark.parametrize(
    ("function", "x", "w", "why"),
    [
        (torch.add, normal(10**7, 10**6), normal(1), "its inputs have 10,000,000,000,001 elements"),
        (torch.matmul, normal(10**5, 1), normal(1, 10**5), "its mm works on 10,000,000,000 elements"),
        (torch.sub, normal(10**5, 1), normal(10**5), "its sub works on 10,000,000,000 elements"),
        (lambda x, w: F.scaled_dot_product_attention(x, x, x), normal(1, 1, 10**5, 1), W, "works on 10,000,000,000"),
    ],
)
def test_a_case_too_large_for_memory_is_refused_before_its_tensors_are_made(monkeypatch, function, x, w, why):
    monkeypatch.setattr(memory, "free_memory", lambda: 8 * 10**9)
    with pytest.raises(DefinitionError, match=f"^reference/float16/a: .*too large.*{why}.* 8.0 GB is free"):
        recipe_of(function, x=x, w=w).build()
