"""Print pip constraints that pin dependencies to their lower bounds in pyproject.toml.

Usage: lowest.py [EXTRA to leave out...]. Where two extras bound a package, the higher bound is taken.
"""

import re
import sys
from pathlib import Path

import tomllib

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
groups = {"base": project["dependencies"], **project["optional-dependencies"]}
bounds: dict[tuple[str, str], list[tuple[int, ...]]] = {}
for group in groups.keys() - sys.argv[1:]:
    for requirement in groups[group]:
        if found := re.fullmatch(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)[^;]*(;.*)?", requirement):
            name, version, marker = found.groups("")
            bounds.setdefault((name, marker), []).append(tuple(map(int, version.split("."))))
        elif group not in ("dev", "test") and not requirement.startswith(project["name"]):
            sys.exit(f"error: {requirement} needs a lower bound, written first, as name>=version")
for (name, marker), versions in sorted(bounds.items()):
    print(f"{name}=={'.'.join(map(str, max(versions)))}{marker}")
