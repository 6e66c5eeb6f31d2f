"""The graph level: operators in SSA form over tensors of static shape."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from alohac.ir.formats import Format
from alohac.ir.op import Op
from alohac.ir.types import Array, DType, Ints, TensorType

MAX_DEPTH = 32  # of graphs inside one another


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


@dataclass(frozen=True)
class Pin:
    """What the mapper has decided for a node. The scheduler decides the rest."""

    layer: int = -1  # the position, before splitting, of the node that it is a part of
    core: str = ""  # a group of equal cores
    kernel: str = ""
    memory: str = ""  # for its result: the arena, or a group of banks
    late: bool = False  # whether it may run during the next frame


UNPINNED = Pin()


class Origin:
    """What a node shares with those that `with_inputs` makes of it, as a key for caches."""

    __slots__ = ("__weakref__",)


class Node:
    """One application of an operator. `label` is the layer's name in the user's model: untrusted text."""

    __slots__ = ("inputs", "label", "macs", "op", "origin", "outputs", "pin", "rows")

    def __init__(self, op: Op, inputs: Sequence[Value], label: str, pin: Pin = UNPINNED) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.label = label
        self.pin = pin
        results = op.infer(operands := self.input_types)
        self.outputs = tuple(Value(result, producer=self) for result in results)
        self.macs = op.macs(operands, results)
        self.rows = range(op.rows(operands, results[0]))
        self.origin = Origin()

    def with_inputs(self, inputs: Sequence[Value], pin: Pin | None = None) -> "Node":
        """A copy that reads other values of the same types."""
        node = Node.__new__(Node)
        node.op, node.inputs, node.label, node.pin = self.op, tuple(inputs), self.label, pin or self.pin
        node.macs, node.rows, node.origin = self.macs, self.rows, self.origin
        node.outputs = tuple(Value(value.type, producer=node) for value in self.outputs)
        return node

    @property
    def input_types(self) -> list[TensorType]:
        return [value.type for value in self.inputs]

    @property
    def output(self) -> Value:
        return self.outputs[0]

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
    updates: str = ""  # the input that this output becomes in the next run
    counts: str = ""  # the output whose length along `axis` this one gives
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]  # in an order of execution
    outputs: tuple[Port, ...]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def states(self) -> list[tuple[Port, Port]]:
        """Each input that an output updates, with that output."""
        return [(old, new) for new in self.outputs if new.updates for old in self.inputs if old.name == new.updates]

    @property
    def tests_for_nan(self) -> bool:
        """Whether it does so before any layer. Then a NaN in an input is a missing value, not a fault in the data."""
        raw = {port.value for port in self.inputs}
        for node in self.nodes:
            if not raw.isdisjoint(node.inputs):
                if node.op.tests_for_nan:
                    return True
                raw.update(() if node.macs else node.outputs)
        return False

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """The nodes that read each value, with None for an output of the graph."""
        readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for port in self.outputs:
            readers[port.value].append(None)
        return readers
