"""ONNX's standard backend interface. Each run is computed by generated C.

outputs = alohac.onnx_backend.prepare(model, target="host").run([image])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from alohac.build import Build
from alohac.compiler import compile
from alohac.ir.errors import InputError
from alohac.ir.interface import USUAL_MAX_ROUNDS, Interface, UnfixedInputError
from alohac.ir.module import Module
from alohac.ir.types import Array
from alohac.sources import load_source

_KEPT_BUILDS = 16


def named_inputs(model: onnx.ModelProto, inputs: Any) -> dict[str, Array]:
    """From a mapping, from a list in the model's order, or from the only input."""
    weights = {tensor.name for tensor in model.graph.initializer}
    infos = [info for info in model.graph.input if info.name not in weights]
    names = [info.name for info in infos]
    if others := [info.name for info in infos if not info.type.HasField("tensor_type")]:
        raise InputError(f"input {others[0]!r} is a sequence or an optional, not a tensor")
    given = inputs if isinstance(inputs, Mapping | Sequence) else [inputs]
    if len(given) != len(names) or (isinstance(given, Mapping) and given.keys() != set(names)):
        raise InputError(f"the model takes {len(names)} input(s): {', '.join(map(repr, names))}")
    values = [given[name] for name in names] if isinstance(given, Mapping) else given
    return {
        name: onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
        for name, value in zip(names, values, strict=True)
    }


def specialised(model: onnx.ModelProto, arrays: Mapping[str, Array], max_rounds: int = USUAL_MAX_ROUNDS) -> Module:
    """For the shapes of these inputs, and for the values of those that decide shapes, which it no longer takes."""
    shapes, fixed = {name: array.shape for name, array in arrays.items()}, dict[str, Array]()
    while True:
        try:
            return load_source(model, Interface(shapes, fixed, max_rounds=max_rounds)).module
        except UnfixedInputError as error:
            if not error.names:
                raise
            fixed |= {name: arrays[name] for name in error.names}


class PreparedModel(base.BackendRep):
    """Compiles when it is run, and again for inputs that give other shapes."""

    def __init__(self, model: onnx.ModelProto, max_rounds: int = USUAL_MAX_ROUNDS, **options: Any) -> None:
        if settled := sorted(options.keys() & {"fix", "shape", "state"}):
            raise InputError(f"`{settled[0]}` does not apply to a backend, whose runs give every input")
        self._model, self._max_rounds = model, max_rounds
        self._options: dict[str, Any] = {"target": "host"} | options
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._builds: list[tuple[dict[str, object], Build]] = []

    def _build_for(self, arrays: Mapping[str, Array]) -> Build:
        def key_of(build: Build) -> dict[str, object]:
            taken = {port["name"] for port in build.manifest["inputs"]}
            return {name: (x.shape, name in taken or x.tobytes()) for name, x in arrays.items()}

        build = next((build for key, build in self._builds if key == key_of(build)), None)
        if build is None:
            build = compile(specialised(self._model, arrays, self._max_rounds), **self._options)
            self._builds = [(key_of(build), build), *self._builds[: _KEPT_BUILDS - 1]]
        return build

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        build = self._build_for(arrays := named_inputs(self._model, inputs))
        outputs = build.native.infer([arrays[port["name"]] for port in build.manifest["inputs"]], {})
        return self._outputs(*outputs)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`kwargs` are options of `alohac.compile`; ONNX's test runner adds tolerances, which are ignored."""
        if not cls.supports_device(device):
            raise InputError(f"the device must be CPU, not {device!r}")
        return PreparedModel(model, **{key: value for key, value in kwargs.items() if key not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names, opset = list(filter(None, node.input)), kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True)) if isinstance(inputs, Sequence) else inputs
        infos = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        graph = onnx.helper.make_graph(
            [node], "node", infos, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        opsets = {node.domain: onnx.defs.onnx_ml_opset_version() if node.domain == "ai.onnx.ml" else 1, "": opset}
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
