"""Finds the targets: the folders of `targets/`, and packages with an `alohac.targets` entry point."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from alohac.backends import targets
from alohac.backends.backend import TargetEntry
from alohac.ir.errors import InputError


@cache
def _built_in() -> dict[str, TargetEntry]:
    folders = pkgutil.iter_modules(targets.__path__, f"{targets.__name__}.")
    return {entry.name: entry for folder in folders for entry in importlib.import_module(folder.name).TARGETS}


def all_targets() -> dict[str, TargetEntry]:
    added = {entry.name: entry for point in entry_points(group="alohac.targets") for entry in point.load()}
    return dict(sorted((added | _built_in()).items()))


def find_target(name: str) -> TargetEntry:
    entry = _built_in().get(name) or all_targets().get(name) or all_targets().get(name.lower())
    if entry is None:
        raise InputError(f"there is no target {name!r}; --target takes {', '.join(all_targets())}")
    return entry
