"""Evaluations on disk, a line each, so that an interrupted search goes on where it was."""

import json
from collections import UserDict
from pathlib import Path

from alohac.ir.errors import InputError
from alohac.passes.mapping.evaluation import Figures

_HEADING = "alohac evaluations, format 1"


class Journal(UserDict[str, Figures | str]):
    """The entries of one `fingerprint`. Those of other models and options stay in the file."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        super().__init__()
        self._path, self._fingerprint = path, fingerprint
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_HEADING)
        heading, *lines = path.read_text(errors="replace").splitlines() or [""]
        if heading != _HEADING:
            raise InputError(f"{path} is not this version's cache of evaluations; move it away")
        for line in lines:
            try:
                owner, key, result = json.loads(line)
            except ValueError:  # cut short by an interruption
                continue
            if owner == fingerprint:
                self.data[key] = result

    def __setitem__(self, key: str, result: Figures | str) -> None:
        self.data[key] = result
        with self._path.open("a") as file:
            file.write("\n" + json.dumps([self._fingerprint, key, result]))
