"""Files of tensors: one module a format, listed in `registry`."""

from kernelgold_goldens.formats.files import read_body, read_contents, read_tensors, safetensors_bytes, write_tensors
from kernelgold_goldens.formats.limits import Limits
from kernelgold_goldens.formats.reading import UNNAMED, Contents
from kernelgold_goldens.formats.registry import sniff

__all__ = [
    "UNNAMED",
    "Contents",
    "Limits",
    "read_body",
    "read_contents",
    "read_tensors",
    "safetensors_bytes",
    "sniff",
    "write_tensors",
]
