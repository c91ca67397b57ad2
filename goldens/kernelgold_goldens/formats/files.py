"""Reading and writing whole files of tensors."""

import os
import warnings
from pathlib import Path
from typing import Literal

import numpy as np

from kernelgold_goldens.errors import FormatError, SkippedWarning, UnreadableWarning
from kernelgold_goldens.formats import hdf5, safetensors
from kernelgold_goldens.formats.atomic import replacing
from kernelgold_goldens.formats.folder import read_folder
from kernelgold_goldens.formats.limits import Limits
from kernelgold_goldens.formats.reading import Contents, Reading, blaming
from kernelgold_goldens.formats.registry import BODY_FORMATS, FORMATS, sniff
from kernelgold_goldens.tensors import Array, Tensors

_WRITERS = {"safetensors": safetensors.write, "hdf5": hdf5.write}
_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
    b"MATLAB 5.0": "it is an older MATLAB file; save it with -v7.3",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
}


def read_contents(path: str | os.PathLike[str]) -> Contents:
    """A file's or folder's tensors, and apart from them what was skipped and what is unreadable.

    The arrays may be read-only views of the file.
    """
    path = Path(path)
    if path.is_dir():
        return read_folder(path, _read_file)
    return _read_file(path)


def _read_file(path: Path) -> Contents:
    with blaming(path, guarded=False):
        reading = Reading(path)
        # Some protobuf writers begin with a byte that text could begin with.
        if (name := sniff(reading.data) or ("onnx" if path.suffix == ".pb" else None)) is None:
            raise FormatError(_not_a_format(reading.data))
        FORMATS[name].read(reading)
        return reading.contents


def _not_a_format(data: memoryview) -> str:
    if not data:
        return "it is empty"
    known = (advice for prefix, advice in _LOOKALIKES.items() if data[: len(prefix)] == prefix)
    return next(known, "it is not HDF5, safetensors, npz, npy, a PyTorch or Paddle file, or ONNX test data")


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """A file's tensors by name, nested names joined by "/". Warnings name all that is left out.

    The arrays are the caller's own: writable, and unaffected by later changes to the file.
    """
    contents = read_contents(path)
    skipped, unreadable = contents.skipped_among(contents.skipped), contents.unreadable_among(contents.unreadable)
    if unreadable and not contents.tensors:
        raise FormatError(f"{path}: {'; '.join(unreadable)}")
    for category, notices in ((SkippedWarning, skipped), (UnreadableWarning, unreadable)):
        if notices:
            warnings.warn(f"{path}: {'; '.join(notices)}", category, stacklevel=2)
    with blaming(Path(path), guarded=False):
        return {name: np.require(array, requirements=["C", "O", "W"]) for name, array in contents.tensors.items()}


def read_body(source: Path | bytes, limits: Limits) -> dict[str, Array]:
    """The tensors of an upload, mapped where they can be. Nothing is unpickled, and no other file is opened."""
    with blaming(source, guarded=True):
        reading = Reading(source, limits)
        name = sniff(reading.data)
        if name not in BODY_FORMATS:
            found = f"it is {name}" if name else "its format is unknown" if reading.data else "it is empty"
            raise FormatError(f"{found}; send named tensors as safetensors, HDF5 or npz")
        FORMATS[name].read(reading)
        return reading.contents.tensors


def write_tensors(
    path: str | os.PathLike[str], tensors: Tensors, format: Literal["safetensors", "hdf5"] | None = None
) -> None:
    """Write atomically, keeping bfloat16 and float8 bit for bit. By default a .h5 or .hdf5 file is HDF5."""
    path = Path(path)
    format = format or ("hdf5" if path.suffix.lower() in (".h5", ".hdf5") else "safetensors")
    with replacing(path) as temporary:
        _WRITERS[format](temporary, tensors)


def safetensors_bytes(tensors: Tensors) -> bytes:
    """The same bytes for the same tensors, in whatever order they come."""
    return b"".join(safetensors.pieces(tensors))
