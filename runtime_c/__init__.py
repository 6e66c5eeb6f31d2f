"""Plain C that is copied into generated projects."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


@cache
def _paths() -> dict[str, Path]:
    """File names are unique, because a project keeps its runtime in one folder."""
    return {path.name: path for path in Path(__file__).parent.rglob("*") if path.suffix in (".c", ".cpp", ".h", ".ld")}


def exists(name: str) -> bool:
    return name in _paths()


def read(name: str) -> str:
    return _paths()[name].read_text()


def with_includes(names: Iterable[str]) -> dict[str, str]:
    """The named files and every runtime file that they include, by name."""
    files: dict[str, str] = {}
    wanted = list(names)
    while wanted:
        if (name := wanted.pop()) not in files:
            files[name] = read(name)
            wanted += [included for included in _INCLUDE.findall(files[name]) if included in _paths()]
    return dict(sorted(files.items()))
