"""A project on disk: writing it without harming the user's files, and reading it back."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from alohac.backends.emit import manifest as manifests
from alohac.backends.emit.manifest import Manifest
from alohac.backends.emit.project import Project
from alohac.ir.errors import InputError

# What `alohac verify` compares the C with. A build does not need it.
SOURCE, FINAL_IR, ORIGINAL = "source", "final.air", "model.onnx"
EDITABLE = "editable_files"  # in the manifest, with their digests: one that has changed is the user's from then on


def digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _own_manifest(folder: Path) -> Manifest | None:
    try:
        manifest = json.loads((folder / manifests.FILE_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("generator") == "alohac" else None


def read_manifest(folder: Path) -> Manifest:
    manifest = _own_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} is not a compiled project; make one with: alohac MODEL.onnx -o {folder}")
    if manifest.get("format") != manifests.FORMAT_VERSION:
        raise InputError(f"{folder} has format {manifest.get('format')}, which a newer alohac wrote; upgrade")
    return manifest


def listed_files(manifest: Manifest) -> list[str]:
    """Without any that an edited manifest places outside the folder."""
    paths = map(PurePosixPath, manifest.get("files", []))
    return [str(path) for path in paths if not path.is_absolute() and ".." not in path.parts]


def check_result_path(flag: str, path: Path, suffix: str, needed: list[Path]) -> None:
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{flag} {path} must name a file that ends in {suffix}")
    if path.resolve() in [other.resolve() for other in needed]:
        raise InputError(f"{flag} {path} is a file that this command needs; name a new file")


def write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".alohac-", dir=path.parent) as staging:
        (Path(staging) / "file").write_bytes(contents)
        (Path(staging) / "file").replace(path)


def claim(folder: Path, names: list[str]) -> set[str]:
    """Refuses to put these files over the user's. Returns those in the folder that are alohac's."""
    manifest = _own_manifest(folder) or {}
    digests = manifest.get(EDITABLE, {})
    own = {
        name
        for name in listed_files(manifest)
        if name not in digests or not (folder / name).is_file() or digest((folder / name).read_bytes()) == digests[name]
    }
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; -o needs a folder")
    parents = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    foreign = [name for name in names if (folder / name).is_dir() or (name not in own and (folder / name).exists())]
    foreign += [name for name in sorted(parents) if (folder / name).is_file()]
    if foreign:
        raise InputError(
            f"{folder} holds {', '.join(foreign[:5])}, which alohac did not write and will not replace; "
            "move that away or choose another folder"
        )
    return own


def save_project(project: Project, folder: Path, sources: Sequence[Path] = ()) -> None:
    """Everything is written beside the folder's files first, so a full disk changes none of them."""
    names = [manifests.FILE_NAME, *sorted(project.files)]
    manifest = json.dumps({**project.manifest, "files": names}, indent=1) + "\n"
    files = {manifests.FILE_NAME: manifest.encode(), **project.files}
    own = claim(folder, names)
    for source in {(folder / name).resolve() for name in own}.intersection(sources):
        raise InputError(f"compiling into {folder} would replace its own input, {source}; choose another folder")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".alohac-", dir=nearest) as staging:
        staged = {name: Path(staging) / str(number) for number, name in enumerate(names)}
        for name, path in staged.items():
            path.write_bytes(files[name])
        for name in own.difference(names):
            (folder / name).unlink(missing_ok=True)
            if PurePosixPath(name).parent.parts:
                with contextlib.suppress(OSError):  # unless it holds more
                    (folder / name).parent.rmdir()
        # The manifest goes first: after an interruption it still says which files are alohac's.
        for name, path in staged.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(folder / name)
