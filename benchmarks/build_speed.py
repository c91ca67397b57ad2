"""Time the building of goldens beside one plain float64 run of the reference, in the same process and on one thread.

python -m benchmarks.build_speed [softmax matmul core dropout]
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import torch

from kernelgold import Client
from kernelgold_goldens.authoring import case, normal
from kernelgold_goldens.ops import OPS
from kernelgold_goldens.suites import load_suite
from kernelgold_goldens.suites.recipe import Recipe
from tests.support.servers import start_server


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
    entries = load_suite("core").entries
    built = cpu_seconds(lambda: [entry.build() for entry in entries])
    return f"{built / len(entries):.3f} CPU s for each of {len(entries):,} cases"


def in_float32(kernel, **arguments):
    """PyTorch's own 16-bit LayerNorm gradients fail, and a failure takes longer to explain."""
    returned = kernel(**{name: each.float() if torch.is_tensor(each) else each for name, each in arguments.items()})
    out, *mask = returned if isinstance(returned, tuple) else [returned]
    return out.to(arguments["x"].dtype), *mask


def dropout():
    """The server's CPU time for each result of a correct kernel on `quick`, with the run's share."""
    fused, plain, random = "dropout_residual_ln", "layer_norm", "dropout_residual_ln/*/*-p0.1"
    with tempfile.TemporaryDirectory() as data, start_server(Path(data)) as server:

        def spent():
            return float(re.findall(r"^process_cpu_seconds_total (.+)$", server.http.get("/metrics").text, re.M)[0])

        def each_result(select, rounds=4):
            kernels = {name: partial(in_float32, OPS[name].native) for name in (fused, plain)}
            run = partial(client.run, "quick", target="bench", kernels=kernels, select=select)
            assert run().passed
            before, results = spent(), sum(len(run().results) for _ in range(rounds))
            return (spent() - before) / results * 1e3

        with Client(server.url, server.token) as client:
            client.publish("quick", select=[fused, plain])
            ours, masks, theirs = map(each_result, (fused, random, plain))
    return (
        f"{ours:.0f} ms, {ours / theirs:.1f} times a layer_norm's {theirs:.1f} ms; "
        f"{masks:.0f} ms for those that draw masks, {masks / theirs:.0f} times"
    )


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
