"""The graph level: operators in SSA form over tensors of static shape."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from alohac.ir.formats import Format
from alohac.ir.op import Op
from alohac.ir.types import Array, DType, Ints, TensorType


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A graph input, a constant (it has `data`) or a result (it has a `producer`)."""

    type: TensorType
    data: Array | None = None
    producer: "Node | None" = None

    @property
    def shape(self) -> Ints:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def array(self) -> Array:
        assert self.data is not None, "not a constant"
        return self.data


def constant(data: npt.ArrayLike, dtype: DType | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(TensorType.of(array), array)


class Node:
    """One application of an operator. `label` is the layer's name in the user's model: untrusted text."""

    __slots__ = ("inputs", "label", "op", "outputs")

    def __init__(self, op: Op, inputs: Sequence[Value], label: str) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.label = label
        self.outputs = tuple(Value(result, producer=self) for result in op.infer(self.input_types))

    @property
    def input_types(self) -> list[TensorType]:
        return [value.type for value in self.inputs]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def macs(self) -> int:
        return self.op.macs(self.input_types, [value.type for value in self.outputs])

    @property
    def rows(self) -> range:
        return range(self.op.rows(self.input_types, self.output.type))

    def input_rows(self, index: int, rows: range) -> range | None:
        return self.op.input_rows(index, rows, self.input_types)

    @property
    def streams(self) -> bool:
        """Whether each of several rows needs only some rows of every computed operand."""
        computed = [index for index, value in enumerate(self.inputs) if not value.is_constant]
        return (
            len(self.rows) > 1 and bool(computed) and all(self.input_rows(i, self.rows) is not None for i in computed)
        )


@dataclass(frozen=True)
class Port:
    """An input or output of the model, under the user's name."""

    name: str
    value: Value
    format: Format | None = None  # what its integers mean, if they are quantized
    converted: bool = False  # whether the model itself has floats here


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]  # in an order of execution
    outputs: tuple[Port, ...]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """The nodes that read each value, with None for an output of the graph."""
        readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for port in self.outputs:
            readers[port.value].append(None)
        return readers
