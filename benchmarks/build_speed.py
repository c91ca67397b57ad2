"""Time the building of goldens beside one plain float64 run of the reference, in the same process and on one thread.

python -m benchmarks.build_speed [softmax matmul core dropout]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

import torch

from kernelgold_goldens.authoring import case, normal
from kernelgold_goldens.ops import OPS
from kernelgold_goldens.suites import load_suite
from kernelgold_goldens.suites.recipe import Recipe
from kernelgold_goldens.torch_tensors import from_torch, to_torch
from kernelgold_goldens.verdicts.judging import judge_case

CORE_STRIDE = int(os.environ.get("CORE_STRIDE", "1"))


def cpu_seconds(work, repeat=1):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeat))


def large(op, **shapes):
    def recipe(label, sizes):
        return Recipe(OPS[op], case(label, **sizes).forward_only(), "float16")

    recipe("warm-up", dict.fromkeys(shapes, normal(64, 64))).build()
    built = cpu_seconds(recipe("large", {name: normal(shape) for name, shape in shapes.items()}).build)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    inputs = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    plain = cpu_seconds(partial(OPS[op].reference, **inputs), 5)
    return f"{built:.1f} CPU s, {built / plain:,.0f} plain runs of {plain:.3f} s, {peak:.2f} GB"


def core():
    entries = load_suite("core").entries[::CORE_STRIDE]
    built = cpu_seconds(lambda: [entry.build() for entry in entries])
    return f"{built / len(entries):.3f} CPU s for each of {len(entries):,} cases"


def judging(op, spec):
    """The seconds that `judge_case` takes for a result of PyTorch's own op, with new masks each time."""
    golden = Recipe(OPS[op], spec, "float16").golden()
    described = golden.case

    def call():
        inputs = {name: to_torch(each).float() for name, each in golden.inputs.items() if name != "dout"}
        returned = OPS[op].native(**{name: each.requires_grad_() for name, each in inputs.items()}, **described.params)
        returned = returned if isinstance(returned, tuple) else (returned,)
        leaves = [inputs[name] for name in described.gradients]
        gradients = torch.autograd.grad(returned[0], leaves, to_torch(golden.inputs["dout"]).float())
        tensors = [each.half() if each.is_floating_point() else each for each in (*returned, *gradients)]
        return dict(zip(described.outputs, map(from_torch, tensors), strict=True))

    def once():
        calls = [call() for _ in range(described.repeats)]
        submitted = {f"{name}@{at}" if at else name: x for at, each in enumerate(calls) for name, x in each.items()}
        return cpu_seconds(lambda: judge_case(golden, submitted).passed or sys.exit(f"{described.id} failed"))

    return min(once() for _ in range(7))


def dropout():
    fused = next(each for each in OPS["dropout_residual_ln"].cases if each.label == "96x131-p0.1")
    plain = case("96x131", x=normal(96, 131), weight=normal(131), bias=normal(131), eps=1e-5)
    ours, theirs = judging("dropout_residual_ln", fused), judging("layer_norm", plain)
    return f"{ours * 1e3:.1f} ms, {ours / theirs:.1f} times a layer_norm's {theirs * 1e3:.2f} ms"


ROWS = {
    "softmax": partial(large, "softmax", x=(4096, 4096)),
    "matmul": partial(large, "matmul", a=(2048, 2048), b=(2048, 2048)),
    "core": core,
    "dropout": dropout,
}


def main(names):
    if len(names) != 1:
        for name in names or ROWS:  # A process for each, so that its peak memory is its own.
            subprocess.run([sys.executable, "-m", "benchmarks.build_speed", name], check=True)
        return
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERNELGOLD_CACHE"] = cache
        print(f"{names[0]:8} {ROWS[names[0]]()}")


if __name__ == "__main__":
    main(sys.argv[1:])
