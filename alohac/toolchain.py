"""Builds a project with make, in a temporary folder, and runs what it made."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alohac import folder
from alohac.backends.emit.manifest import Manifest
from alohac.backends.emit.project import Project
from alohac.ir.errors import ConstraintError, InputError

_SHOWN_LINES = 20


def _require(program: str, what: str, remedy: str) -> None:
    if shutil.which(program) is None:
        raise InputError(f"{what} was not found ({program!r}); {remedy}")


def _last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-_SHOWN_LINES:])


def _require_tools(manifest: Manifest) -> None:
    _require("make", "make", "install GNU make")
    for program, packages in manifest.get("cross", {}).get("packages", {}).items():
        _require(program, f"a tool for {manifest['target']}", f"on Debian, install {packages}")
    if "CC" in os.environ or "cross" not in manifest:
        compiler = next(iter(shlex.split(os.environ.get("CC", ""))), "cc")
        _require(compiler, "a C compiler", "install gcc or clang, or set CC to one")


def _make(project: Path, *goals: str) -> subprocess.CompletedProcess[str]:
    command = ["make", f"-j{os.cpu_count() or 1}", "--silent", *goals]
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}
    return subprocess.run(
        command,
        cwd=project,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _is_needed_to_build(name: str) -> bool:
    return not name.startswith((f"{folder.SOURCE}/", "ir/"))


def build(project: Path, *goals: str) -> None:
    _require_tools(folder.read_manifest(project))
    if (result := _make(project, *goals)).returncode:
        raise InputError(f"the project does not build:\n{_last_lines(result.stderr)}")


@contextmanager
def built_copy(project: Path, *goals: str) -> Iterator[Path]:
    """The user's folder may be read-only, or hold a build for another processor, so it is left alone."""
    names = folder.listed_files(folder.read_manifest(project))
    with tempfile.TemporaryDirectory(prefix="alohac-") as copy:
        for name in names:
            if _is_needed_to_build(name):
                (Path(copy) / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(project / name, Path(copy) / name)
        build(Path(copy), *goals)
        yield Path(copy)


@contextmanager
def built_in_memory(project: Project, *goals: str) -> Iterator[Path]:
    """As `built_copy`, for a project that has not been saved."""
    with tempfile.TemporaryDirectory(prefix="alohac-") as directory:
        sources = {name: contents for name, contents in project.files.items() if _is_needed_to_build(name)}
        folder.save_project(Project(sources, project.manifest), Path(directory))
        build(Path(directory), *goals)
        yield Path(directory)


def start(project: Path, goal: str, *variables: str) -> str:
    """Runs a goal that starts a built program, natively or under the target's emulator."""
    if (result := _make(project, goal, *variables)).returncode:
        raise ConstraintError(f"the model failed:\n{_last_lines(result.stdout + result.stderr)}")
    return result.stdout


def footprint(manifest: Manifest, built: Path) -> tuple[int, int]:
    """The bytes that a built model takes in flash, with its blob, and in static RAM."""
    _require(program := f"{manifest.get('cross', {}).get('prefix', '')}size", "size", "install binutils")
    objects = [built / f"obj/{manifest['name']}{part}.o" for part in ("", "_kernels", "_weights")]
    rows = [line.split()[:3] for line in subprocess.check_output([program, *objects], text=True).splitlines()[1:]]
    text, data, zeroed = (sum(map(int, column)) for column in zip(*rows, strict=True))
    return text + manifest["blob_bytes"], data + zeroed  # the only data is in sections that need no initial value
