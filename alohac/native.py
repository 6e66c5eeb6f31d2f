"""Loads a project's shared library into this process."""

import ctypes
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from alohac import folder, toolchain
from alohac.backends.emit.project import Project
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.types import Array


class LoadedModel:
    """One arena. `inputs` and `outputs` are views of it, so a run overwrites the inputs."""

    def __init__(self, project: Project) -> None:
        manifest, name = project.manifest, project.manifest["name"]
        with tempfile.TemporaryDirectory(prefix="alohac-") as directory:
            sources = {path: data for path, data in project.files.items() if not path.startswith(("source/", "ir/"))}
            folder.save_project(Project(sources, manifest), Path(directory))
            toolchain.make(Path(directory), "shared")
            library = ctypes.CDLL(f"{directory}/lib{name}.so")
        storage = np.zeros(manifest["arena_bytes"] + manifest["arena_align"], np.uint8)
        self._arena = storage[-storage.ctypes.data % manifest["arena_align"] :]
        self._names = [port["name"] for port in manifest["inputs"]]
        self.inputs, self.outputs = (tuple(map(self._view, manifest[side])) for side in ("inputs", "outputs"))
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (self._arena, *self.inputs, *self.outputs)]
        if library[f"{name}_init"](pointers[0]):
            raise InputError(f"this machine cannot run code for the target {manifest['target']}; try host")
        # The pointer keeps the arena alive until the model has let go of it.
        weakref.finalize(self, library[f"{name}_deinit"], self._arena.ctypes.data_as(ctypes.c_void_p))
        self._run = partial(library[f"{name}_run"], *pointers)
        self._lock = threading.Lock()

    def _view(self, port: dict[str, Any]) -> Array:
        return np.ndarray(port["shape"], port["dtype"], self._arena.data, port["arena_offset"])

    def run(self) -> None:
        if self._run():
            raise ConstraintError("the model returned an error")

    def infer(self, inputs: Sequence[npt.ArrayLike], named: Mapping[str, npt.ArrayLike]) -> tuple[Array, ...]:
        """Copies in, runs, and copies out. Safe to call from several threads."""
        if named or len(inputs) != len(self._names):
            if len(inputs) > len(self._names) or named.keys() != set(self._names[len(inputs) :]):
                raise InputError(f"the model takes {len(self._names)} input(s): {', '.join(map(repr, self._names))}")
            inputs = [*inputs, *(named[name] for name in self._names[len(inputs) :])]
        with self._lock:
            for name, view, given in zip(self._names, self.inputs, inputs, strict=True):
                array = np.asarray(given)
                if array.shape != view.shape and (1, *array.shape) != view.shape:
                    raise InputError(f"input {name!r} has the shape {list(view.shape)}, not {list(array.shape)}")
                view[...] = array if array.dtype == view.dtype else cast_input(array, view.dtype, f"input {name!r}")
            self.run()
            return tuple([view.copy() for view in self.outputs])


def cast_input(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    """Refuses a cast to integers that would change a value."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold numbers, not {array.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(dtype, copy=False)
    if dtype.kind != "f" and result is not array and not np.array_equal(result, array):
        raise InputError(f"{what} takes {dtype}, which cannot hold {array[result != array].flat[0]}")
    return result
