"""Time `read_body` beside the safetensors library and h5py, on the same bodies in the same run.

python -m benchmarks.formats_speed
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import safetensors.numpy

from kernelgold_goldens.formats import Limits, read_body, safetensors_bytes, write_tensors


def h5py_load(path):
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}


def microseconds(read, calls):
    return min(timeit.repeat(read, number=calls, repeat=9)) / calls * 1e6


def main():
    small = {"out": np.ones((16, 64), np.float16)}
    large = {"out": np.ones((2048, 5120), np.float16)}
    with tempfile.TemporaryDirectory() as folder:
        write_tensors(plain := Path(folder, "large.safetensors"), large)
        write_tensors(hdf5 := Path(folder, "large.h5"), large, "hdf5")
        rows = [
            ("2 KiB safetensors", safetensors_bytes(small), safetensors.numpy.load, 2000),
            ("20 MiB safetensors", plain, safetensors.numpy.load_file, 5),
            ("20 MiB HDF5", hdf5, h5py_load, 5),
        ]
        print(f"{'body':20} {'read_body':>12} {'library':>12} {'ratio':>8}")
        for name, body, library, calls in rows:
            ours = microseconds(partial(read_body, body, Limits()), calls)
            theirs = microseconds(partial(library, body), calls)
            print(f"{name:20} {ours:9,.0f} us {theirs:9,.0f} us {ours / theirs:8.3f}")


if __name__ == "__main__":
    main()
