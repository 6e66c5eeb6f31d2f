"""Collects ONNX nodes, and keeps images channels-first between the layers that want them so."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from alohac.ir.graph import Graph, Node, Value
from alohac.ir.types import Array, Ints

OPSET = 21  # the first with 4- and 16-bit quantized types


def channels_first(rank: int) -> Ints:
    return (0, rank - 1, *range(1, rank - 1))


def channels_last(rank: int) -> Ints:
    return (0, *range(2, rank), 1)


class Writer:
    """A value has a name for each order of its axes that has been needed: the IR's own, or channels first."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._names: dict[tuple[Value, bool], str] = {(port.value, False): port.name for port in graph.inputs}
        self._prefix = "t"
        while any(port.name.startswith(self._prefix) for port in graph.inputs + graph.outputs):
            self._prefix += "_"

    def constant(self, array: Any) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(array), f"{self._prefix}w{len(self._weights)}"))
        return self._weights[-1].name

    def add_many(self, count: int, op_type: str, *inputs: str | Array | Ints, **attributes: Any) -> list[str]:
        results = [f"{self._prefix}{len(self._nodes)}_{index}" for index in range(count)]
        names = [
            x if isinstance(x, str) else self.constant(np.array(x, np.int64) if isinstance(x, tuple) else x)
            for x in inputs
        ]
        given = {name: value for name, value in attributes.items() if value != ()}
        self._nodes.append(helper.make_node(op_type, names, results, results[0], **given))
        return results

    def add(self, op_type: str, *inputs: str | Array | Ints, **attributes: Any) -> str:
        return self.add_many(1, op_type, *inputs, **attributes)[0]

    def define(self, value: Value, name: str, planar: bool = False) -> None:
        self._names[value, planar] = name

    def prefers_planar(self, node: Node) -> bool:
        """Whether an operand that has the result's axes exists channels first."""
        rank = node.output.type.rank
        computed = [value for value in node.inputs if not value.is_constant]
        return all(x.type.rank == rank for x in computed) and any((x, True) in self._names for x in computed)

    def name(self, value: Value, planar: bool = False, rank: int = 0) -> str:
        """A constant first grows to `rank` axes."""
        if value.is_constant:
            array = value.array.reshape((1,) * (rank - value.type.rank) + value.shape)
            return self.constant(array.transpose(channels_first(array.ndim)) if planar else array)
        if (value, planar) not in self._names:
            perm = (channels_first if planar else channels_last)(value.type.rank)
            self.define(value, self.add("Transpose", self._names[value, not planar], perm=perm), planar)
        return self._names[value, planar]

    def model(self) -> onnx.ModelProto:
        for port in self._graph.outputs:
            if port.name not in {given.name for given in self._graph.inputs}:
                self._nodes.append(helper.make_node("Identity", [self.name(port.value)], [port.name]))
        inputs, outputs = (
            [
                helper.make_tensor_value_info(
                    port.name, helper.np_dtype_to_tensor_dtype(port.value.dtype), port.value.shape
                )
                for port in ports
            ]
            for ports in (self._graph.inputs, self._graph.outputs)
        )
        graph = helper.make_graph(self._nodes, "quantized", inputs, outputs, self._weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10, producer_name="alohac"
        )
