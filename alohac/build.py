"""The result of a compile."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from alohac import folder
from alohac.backends.emit.manifest import Manifest
from alohac.backends.emit.project import NewProject
from alohac.ir.errors import InputError
from alohac.ir.graph import Graph
from alohac.ir.types import Array
from alohac.native import LoadedModel
from alohac.passes.mapping.sdf import dataflow
from alohac.summary import summarize

if TYPE_CHECKING:
    import onnx


class Build:
    """A C project in memory. Calling it compiles the C once, and then runs it in this process."""

    def __init__(self, project: NewProject, marked: Graph | None, sources: Sequence[Path]) -> None:
        self._sources = [source.resolve() for source in sources]
        self._project = project
        self._marked = marked

    @property
    def manifest(self) -> Manifest:
        return self._project.manifest

    def summary(self) -> str:
        return summarize(self.manifest)

    def save(self, path: str | os.PathLike[str]) -> None:
        folder.save_project(self._project, Path(path), self._sources)

    def to_sdf(self) -> dict[str, Any]:
        """The schedule as a synchronous dataflow graph, ready for `json.dump`."""
        return dataflow(self._project.costs.workload, self._project.costs.machine)

    def to_qdq(self) -> "onnx.ModelProto":
        """The quantized model as ONNX, with QuantizeLinear and DequantizeLinear nodes."""
        from alohac.ir.onnx_export import export_model

        if self._marked is None:
            raise InputError(
                "there is no quantized model to export; calibrate a float model, or give the dump of `quantize`"
            )
        return export_model(self._marked)

    @cached_property
    def native(self) -> LoadedModel:
        """The loaded library, whose `inputs`, `run()` and `outputs` work without copies."""
        return LoadedModel(self._project)

    def reset(self) -> None:
        """Sets the states to zero, as they are at first."""
        self.native.reset()

    def __call__(self, /, *inputs: npt.ArrayLike, **named: npt.ArrayLike) -> Array | tuple[Array, ...]:
        """One inference, on inputs by position or by name. Several outputs come as a tuple.

        States are neither taken nor given: they stay in `native.states` from call to call.
        """
        outputs = self.native.infer(inputs, named)
        return outputs[0] if len(outputs) == 1 else outputs
