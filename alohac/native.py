"""Loads a project's shared library into this process."""

import ctypes
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy import ndarray

from alohac import toolchain
from alohac.backends.emit.project import Project
from alohac.data.dataset import Input, described_ports
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.types import Array, trimmed

_FAILURE = "the model returned an error: a loop needs more than --max-rounds, or a job failed"


def _aligned(nbytes: int, alignment: int) -> Array:
    storage = np.zeros(nbytes + alignment, np.uint8)
    return storage[-storage.ctypes.data % alignment :][:nbytes]


def _converted(port: Input, given: npt.ArrayLike) -> Array:
    array, shape = np.asarray(given), port.type.shape
    if array.shape != shape and (1, *array.shape) != shape:
        raise InputError(f"input {port.name!r} has the shape {list(shape)}, not {list(array.shape)}")
    return port.converted(array)


class LoadedModel:
    """One arena. `inputs` and `outputs` are views of it, so a run overwrites the inputs. So are `states`."""

    def __init__(self, project: Project) -> None:
        manifest, name = project.manifest, project.manifest["name"]
        if "cross" in manifest:
            raise InputError(f"code for {manifest['target']} cannot run in this process; save it, and use `alohac run`")
        with toolchain.built_in_memory(project, "shared") as directory:
            self.library = library = ctypes.CDLL(f"{directory}/lib{name}.so")
        self._arena = _aligned(manifest["arena_bytes"], manifest["arena_align"])
        self._blob = _aligned(manifest["blob_bytes"], manifest["arena_align"])
        start = library[f"{name}_init_with" if self._blob.size else f"{name}_init"]
        setup = (ctypes.c_size_t * 2)(self._blob.ctypes.data, self._blob.size)
        if self._blob.size:
            self._blob[:] = np.frombuffer(project.files[f"{name}_weights.bin"], np.uint8)
        self.inputs, self.outputs = (tuple(map(self._view, manifest[side])) for side in ("inputs", "outputs"))
        inputs = list(zip(described_ports(manifest, "inputs"), self.inputs, strict=True))
        outputs = list(zip(manifest["outputs"], self.outputs, strict=True))
        self.states = {port.name: view for port, view in inputs if port.is_state}
        given = [(port, view) for port, view in inputs if not port.is_state]
        self._given = [(number, port, view, view.dtype, view.shape) for number, (port, view) in enumerate(given)]
        self._input_count = len(given)
        counts = {port["counts"]: (port["axis"], view) for port, view in outputs if "counts" in port}
        self._results = [
            (view, counts.get(port["name"])) for port, view in outputs if not port.keys() & {"counts", "updates"}
        ]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (self._arena, *self.inputs, *self.outputs)]
        if start(pointers[0], *[setup] * bool(self._blob.size)):
            raise InputError(f"this machine cannot run code for the target {manifest['target']}; try host")
        # The pointer keeps the arena alive until the model has let go of it.
        weakref.finalize(self, library[f"{name}_deinit"], self._arena.ctypes.data_as(ctypes.c_void_p))
        self._run = partial(library[f"{name}_run"], *pointers)
        self._lock = threading.Lock()

    def _view(self, port: dict[str, Any]) -> Array:
        return ndarray(port["shape"], port["dtype"], self._arena.data, port["arena_offset"])

    def run(self) -> None:
        if self._run():
            raise ConstraintError(_FAILURE)

    def infer(self, inputs: Sequence[npt.ArrayLike], named: Mapping[str, npt.ArrayLike]) -> tuple[Array, ...]:
        """Copies in, runs, and copies out. Safe to call from several threads."""
        if named or len(inputs) != self._input_count:
            inputs = self._in_order(inputs, named)
        # Plain loops, and neither calls nor `with`, since each would add a tenth to the time of a small model.
        self._lock.acquire()
        try:
            for number, port, view, dtype, shape in self._given:
                given = inputs[number]
                is_alike = type(given) is ndarray and given.dtype is dtype and given.shape == shape
                view[...] = given if is_alike else _converted(port, given)
            if self._run():
                raise ConstraintError(_FAILURE)
            outputs: tuple[Array, ...] = ()
            for view, count in self._results:
                outputs += (trimmed(view, *count).copy() if count else view.copy(),)
            return outputs
        finally:
            self._lock.release()

    def _in_order(self, inputs: Sequence[npt.ArrayLike], named: Mapping[str, npt.ArrayLike]) -> list[npt.ArrayLike]:
        names = [port.name for _, port, *_ in self._given]
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            raise InputError(f"the model takes {len(names)} input(s): {', '.join(map(repr, names))}")
        return [*inputs, *(named[name] for name in names[len(inputs) :])]

    def reset(self) -> None:
        with self._lock:
            for view in self.states.values():
                view.reshape(-1).view(np.uint8)[:] = 0
