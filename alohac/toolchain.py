"""Builds a project with make, in a temporary folder, and runs what it made."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alohac import folder
from alohac.ir.errors import ConstraintError, InputError

_SHOWN_LINES = 20


def _require(program: str, what: str, remedy: str) -> None:
    if shutil.which(program) is None:
        raise InputError(f"{what} was not found ({program!r}); {remedy}")


def _last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-_SHOWN_LINES:])


def make(project: Path, *goals: str) -> None:
    compiler = next(iter(shlex.split(os.environ.get("CC", ""))), "cc")
    _require(compiler, "a C compiler", "install gcc or clang, or set CC to one")
    _require("make", "make", "install GNU make")
    command = ["make", f"-j{os.cpu_count() or 1}", "--silent", *goals]
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise InputError(f"the project does not build:\n{_last_lines(result.stderr)}")


@contextmanager
def built_copy(project: Path, *goals: str) -> Iterator[Path]:
    """The user's folder may be read-only, or hold a build for another processor, so it is left alone."""
    names = folder.listed_files(folder.read_manifest(project))
    with tempfile.TemporaryDirectory(prefix="alohac-") as copy:
        for name in names:
            if not name.startswith((f"{folder.SOURCE}/", "ir/")):
                (Path(copy) / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(project / name, Path(copy) / name)
        make(Path(copy), *goals)
        yield Path(copy)


def execute(program: Path, *arguments: str) -> str:
    result = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode < 0:
        raise ConstraintError(f"the model was stopped by a signal: {signal.strsignal(-result.returncode)}")
    if result.returncode:
        raise ConstraintError(_last_lines(result.stderr))
    return result.stdout


def section_sizes(objects: list[Path]) -> tuple[int, int]:
    """The bytes that object files take in flash, and in RAM."""
    _require("size", "size", "install binutils")
    rows = [line.split()[:3] for line in execute(Path("size"), *map(str, objects)).splitlines()[1:]]
    text, data, zeroed = (sum(map(int, column)) for column in zip(*rows, strict=True))
    return text + data, data + zeroed
