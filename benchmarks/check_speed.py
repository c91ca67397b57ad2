"""A warm `kernelgold check` of one op, against a script that imports torch and calls the same kernel.

    python -m benchmarks.check_speed [ROUNDS]

The script calls the kernel once for each of the op's cases, forward only, and judges nothing. The commands take turns,
and each figure is that of its fastest round.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

KERNELS = """
import torch

def softmax(x):
    return torch.softmax(x, -1)
"""
OPS = """
from kernelgold_goldens.authoring import case, normal, op

@op(cases=[case(f"{m}x{n}", x=normal(m, n)) for m, n in [(33, 65), (4, 1024), (16, 75)]], gradients="x")
def softmax(x):
    return x.softmax(-1)
"""
PLAIN = """
import torch
from kernels import softmax

for shape in [(33, 65), (4, 1024), (16, 75)]:
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        softmax(torch.randn(shape, dtype=dtype))
"""
IN_PYTHON = """
import kernelgold
from kernels import softmax

assert kernelgold.check("quick", {"softmax": softmax}).passed
"""


def timed(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds by the clock, and the CPU seconds of all its processes."""
    environment = {**os.environ, "KERNELGOLD_CACHE": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    before, began = cpu_seconds(), time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, cpu_seconds() - before


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(rounds: int) -> None:
    def check(suite: str) -> list[str]:
        return ["-m", "kernelgold", "check", suite, "--kernels", "kernels.py"]

    commands = {
        "the plain script": ["plain.py"],
        "a built-in suite": check("quick"),
        "a folder": check("goldens"),
        "an ops file": check("ops.py"),
        "a built-in suite, from Python": ["in_python.py"],
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file, source in {
            "kernels.py": KERNELS,
            "ops.py": OPS,
            "plain.py": PLAIN,
            "in_python.py": IN_PYTHON,
        }.items():
            (folder / file).write_text(source)
        timed(check("quick"), folder)
        shutil.copytree(folder / "cache" / "goldens", folder / "goldens")
        timed(check("ops.py"), folder)
        times = [{what: timed(command, folder) for what, command in commands.items()} for _ in range(rounds)]
    print("| | seconds | against the script | CPU seconds |\n|---|--:|--:|--:|")
    plain, _ = min(each["the plain script"] for each in times)
    for what in commands:
        wall, cpu = min(each[what] for each in times)
        print(f"| {what} | {wall:.2f} | {wall / plain:.2f} | {cpu:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
