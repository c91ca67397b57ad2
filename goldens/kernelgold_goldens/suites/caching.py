"""Built goldens in the cache, each under its recipe."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelgold_goldens.cache import cache_folder
from kernelgold_goldens.errors import FormatError
from kernelgold_goldens.golden.contents import Golden
from kernelgold_goldens.golden.file import read_golden, write_golden


def cached_path(recipe: str) -> Path:
    return cache_folder("goldens") / f"{recipe}.h5"


def cached(recipe: str, build: Callable[[], Golden]) -> tuple[Golden, Path]:
    """The golden of this recipe, built unless the cache holds an intact copy."""
    path = cached_path(recipe)
    with suppress(FormatError):
        golden = read_golden(path)
        if golden.provenance.get("digest") == golden.digest:
            return golden, path
    golden = replace(build(), recipe=recipe)
    write_golden(path, replace(golden, provenance={**golden.provenance, "digest": golden.digest}))
    return golden, path
