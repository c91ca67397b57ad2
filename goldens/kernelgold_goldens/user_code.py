"""Loading a user's own Python file, such as their ops or kernels. The server never does this."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from kernelgold_goldens.errors import KernelgoldError


def import_file(path: Path, error: type[KernelgoldError]) -> ModuleType:
    """Import it with its folder on the path, as Python runs a script, so that it finds its siblings."""
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = ModuleType(f"kernelgold_user_{path.stem.replace('.', '_')}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # Python's bytecode cache would miss an edit that keeps the size, made within a second of the last.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as cause:
        raise error(f"cannot load {blame(cause, path)}") from cause
    return module


def is_library_file(path: str) -> bool:
    """Whether it belongs to Python or to an installed package, rather than to the user."""
    return re.search(r"/lib(64)?/python3|/(site|dist)-packages/", path) is not None


def blame(error: BaseException, path: Path) -> str:
    """One line: the last line of the file that the error came through, and what it was."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    place = f"{path.name}, line {lines[-1]}" if lines else path.name
    return f"{place}: {error if isinstance(error, KernelgoldError) else one_line(error)}"


def one_line(error: BaseException) -> str:
    """An exception from other people's code, as its type and the first line of its message."""
    first = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def sources_digest(files: Iterable[Path]) -> str:
    """The same wherever the files lie, and with either line ending."""
    each = (hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() for file in files)
    return hashlib.sha256("".join(sorted(each)).encode()).hexdigest()
