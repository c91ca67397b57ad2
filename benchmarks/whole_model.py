"""Capture a real language model, and check correct and faulty ports of it.

Usage: python -m benchmarks.whole_model [--dtype bfloat16] [--model NAME] [--layers N] [--planted N...] [--leaves]

It downloads the model. Set KERNELGOLD_CACHE to an empty folder, or the first capture's time is that of a warm one.
"""

import argparse
import copy
import os
import sys
import time
from contextlib import contextmanager

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kernelgold
from benchmarks.llama_ports import FAULTS, fused
from kernelgold_goldens.golden.weights import find_file
from kernelgold_goldens.wording import listed

PROMPT = "The quick brown fox jumps over the lazy dog, and then it"
BLOCKS = ["*.embed_tokens", "*.rotary_emb", "*norm", "*.self_attn", "*.mlp", "lm_head"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--layers", type=int, help="keep only the first N layers")
    parser.add_argument("--planted", type=int, nargs="+", default=[17], help="the layers that get each fault")
    parser.add_argument("--leaves", action="store_true", help="capture each leaf, and check an unchanged copy")
    options = parser.parse_args()
    fewer = {"num_hidden_layers": options.layers} if options.layers else {}
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype), **fewer).eval()
    tokens = AutoTokenizer.from_pretrained(options.model)(PROMPT, return_tensors="pt").input_ids
    print(f"{options.model}, {options.dtype}, {len(model.model.layers)} layers, {tokens.numel()} tokens")

    for which in ("first", "second"):
        with timed(f"{which} capture"):
            suite = kernelgold.capture(model, tokens, modules=None if options.leaves else BLOCKS)
    print_sizes(model, suite)
    right = [expect("unchanged copy", suite, copy.deepcopy(model), set())]
    if not options.leaves:
        right.append(expect("fused norms, attention and MLPs", suite, fused(model), set()))
        for name, plant in FAULTS.items():
            port = fused(model)
            # From the last layer back, since one fault copies from the layer before.
            faulty = {plant(port, layer) for layer in sorted(options.planted, reverse=True)}
            right.append(expect(name, suite, port, faulty))
    sys.exit(not all(right))


def expect(name, suite, port, faulty):
    """Whether exactly the modules at these paths fail, and all others pass."""
    start, cpu = time.perf_counter(), cpu_seconds()
    results = kernelgold.check(suite, kernels=port).results
    took = f"{time.perf_counter() - start:.0f} s, {cpu_seconds() - cpu:.0f} CPU s"
    failed = {each.case.rpartition("/")[2]: each for each in results if each.status != "pass"}
    closest = max(each.margin for each in results if each.status == "pass")
    is_right = failed.keys() == faulty and all(each.status == "fail" for each in failed.values())
    least_first = sorted(failed.items(), key=lambda item: item[1].margin or 0)
    failures = listed(f"{path} ({each.status}, {each.margin or 0:.3g})" for path, each in least_first)
    print(
        f"{'ok   ' if is_right else 'WRONG'} {name}: {len(results) - len(failed)} of {len(results)} pass, "
        f"the closest at error / limit {closest:.2f}; not passed: {failures}; {took}",
        flush=True,
    )
    return is_right


def print_sizes(model, suite):
    calls = [entry.case.module for entry in suite.entries]
    sizes = {digest: find_file(digest).stat().st_size for digest in set().union(*(call.files for call in calls))}
    own = sum(each.nbytes for each in model.parameters())
    by_call = sum(sizes[weight.file] for call in calls for weight in call.weights.values())
    goldens = sum(entry.build().path.stat().st_size for entry in suite.entries)
    print(
        f"{len(calls)} cases; goldens {goldens / 1e6:.0f} MB; weights {sum(sizes.values()) / 1e6:.0f} MB, "
        f"where the model has {own / 1e6:.0f} MB and a copy for each call would take {by_call / 1e6:.0f} MB"
    )


def cpu_seconds():
    """With those of the workers."""
    return sum(os.times()[:4])


@contextmanager
def timed(name):
    start, cpu = time.perf_counter(), cpu_seconds()
    yield
    print(f"{name}: {time.perf_counter() - start:.0f} s, {cpu_seconds() - cpu:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
