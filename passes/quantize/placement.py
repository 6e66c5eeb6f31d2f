"""Decides which tensors of a float graph are held as integers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from alohac.ir.expr import Expr, X
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Concat, Gather, Linear, Loop, Map, MatMul, Pad, Pool, Reduce, Softmax
from alohac.ir.ops.forest import Forest
from alohac.ir.target import FixedPointEngine
from alohac.ir.types import F32
from alohac.passes.quantize.cells import fixed_operator
from alohac.passes.quantize.choices import Choices
from alohac.passes.quantize.fixed_point import is_arithmetic, peel_clamps
from alohac.passes.quantize.islands import float_islands, normalised
from alohac.passes.quantize.marks import selection_chain, selects


def has_integer_form(expr: Expr, inputs: Sequence[Value]) -> bool:
    """As arithmetic, or as a table."""
    dtypes = [value.dtype for value in inputs]
    if set(dtypes) != {F32} or expr.infer(dtypes) != F32:
        return False
    return len(inputs) == 1 or is_arithmetic(expr, [value.is_constant for value in inputs])


def is_layer(node: Node) -> bool:
    """Whether it has weights that can be quantized."""
    has_weights = (isinstance(node.op, Linear) and node.op.then == X) or fixed_operator(node) is not None
    return has_weights and all(
        w.is_constant and w.dtype == F32 and np.isfinite(w.array).all() for w in node.inputs[1:3]
    )


def _computes_on_integers(node: Node) -> bool:
    op = node.op
    if isinstance(op, Map):
        return has_integer_form(op.expr, node.inputs)
    if isinstance(op, Pool | Reduce):
        return op.kind in ("mean", "sum") and node.output.dtype == F32
    return is_layer(node) or (isinstance(op, Softmax | MatMul | Concat | Pad) and node.output.dtype == F32)


def table_of(value: Value) -> Value | None:
    """The constant that `value` is a small part of, as a sentence is of an embedding."""
    node = value.producer
    is_lookup = node and isinstance(node.op, Gather) and node.inputs[0].is_constant and value.dtype == F32
    return node.inputs[0] if node and is_lookup and node.inputs[0].type.size > value.type.size else None


class Placement:
    """`tensors` are rounded. Those that only pick elements of one share its format, and are not listed."""

    def __init__(self, graph: Graph, engine: FixedPointEngine | None, quantized_io: bool) -> None:
        self._position = {value: index for index, node in enumerate(graph.nodes) for value in node.outputs}
        self.choices = Choices(graph)
        self._barred = self.choices.exact | self.choices.chosen
        self.layers = [node for node in graph.nodes if node.output not in self._barred and is_layer(node)]
        self.on_engine = dict.fromkeys(node for node in self.layers if engine and engine.takes(node))
        self._readers = graph.readers()
        self.layers_reading: dict[Value, list[Node]] = defaultdict(list)
        for layer in self.layers:
            self.layers_reading[self.source(layer.inputs[0])].append(layer)
        layers = set(self.layers)
        self.before_layers: set[Value] = set()  # from which some layer is reached
        for node in reversed(graph.nodes):
            if node in layers or isinstance(node.op, MatMul) or not self.before_layers.isdisjoint(node.outputs):
                self.before_layers.update(node.inputs)
        self.islands = float_islands(graph, layers) if layers else set()
        self.unclipped = normalised(graph, layers)
        candidates = self._choose_nodes(graph, layers, quantized_io)
        self.integer_nodes = dict.fromkeys(node for node in candidates if node not in self.islands)
        ends = {self.source(port.value) for port in graph.inputs + graph.outputs} - self.choices.exact
        self.ports = ends if quantized_io else set()
        touched: list[Value] = []
        for node in candidates:
            # Between float ends, a recurrent layer's states need no formats but their own.
            is_plain = node not in layers or quantized_io
            own = [*(node.inputs if is_plain else node.inputs[:1])]
            own += [v for v in node.outputs if is_plain or v is node.output or v.type.rank == 3]
            touched += [v for v in own if node in self.integer_nodes or self.source(v) in self.ports]
        touched += [v for v in self._position if table_of(v) and v in self.before_layers and v not in self._barred]
        sources = [v for v in dict.fromkeys(map(self.source, touched)) if not v.is_constant and self._readers[v]]
        self.tensors = [v for v in sources if not self._is_absorbed(v) and not self._goes_to_float(v)]
        self.engine_bytes = {v for v in self.tensors if engine and engine.gives_only_bytes and self._is_an_engines(v)}

    def is_stored_rounded(self, value: Value) -> bool:
        """Whether a tensor exists only as integers. Otherwise, what stays in float reads it before it is rounded."""
        if value.producer is None:
            return value in self.ports
        return value.producer in self.integer_nodes or (table_of(value) is not None and value not in self._barred)

    def _goes_to_float(self, value: Value) -> bool:
        """Whether a layer's sums can become floats without being rounded first."""
        node = value.producer
        is_sums = node is not None and isinstance(node.op, Linear) and node not in self.on_engine
        return (
            is_sums
            and value not in self.ports
            and not self.layers_reading[value]
            and self.islands.issuperset(self._readers[value])
        )

    def _is_an_engines(self, value: Value) -> bool:
        node = value.producer
        return node in self.on_engine or any(
            x.producer in self.on_engine and self._is_absorbed(x) for x in (node.inputs if node else ())
        )

    def _choose_nodes(self, graph: Graph, layers: set[Node], quantized_io: bool) -> dict[Node, None]:
        """Between float ends, nothing is gained by rounding before the first layer, or by joining integers last."""
        after_layers: set[Value] = set()
        chosen: dict[Node, None] = {}
        is_bare = not any(isinstance(node.op, Forest | Loop) or is_layer(node) for node in graph.nodes)
        for node in graph.nodes:
            if is_late := node in layers or isinstance(node.op, MatMul) or not after_layers.isdisjoint(node.inputs):
                after_layers.update(node.outputs)
            is_early = node.output in self.before_layers
            is_wanted = quantized_io or is_bare or (is_late and (is_early or not isinstance(node.op, Concat)))
            if is_wanted and node.output not in self._barred and not selects(node) and _computes_on_integers(node):
                chosen[node] = None
        return chosen

    @staticmethod
    def source(value: Value) -> Value:
        return selection_chain(value)[0]

    def _is_absorbed(self, value: Value) -> bool:
        """Whether its only reader can take it unrounded, which saves a rounding."""
        (reader, *others), producer = self._readers[value], value.producer
        if others or reader is None or producer is None or reader not in self.integer_nodes:
            return False
        if isinstance(reader.op, Concat):
            return True
        constants = [operand.is_constant for operand in reader.inputs]
        if not (
            isinstance(producer.op, Linear) and isinstance(reader.op, Map) and is_arithmetic(reader.op.expr, constants)
        ):
            return False
        if producer in self.on_engine:  # which can only saturate
            return peel_clamps(reader.op.expr)[0] == X
        # The layer's own code adds a residual that is ready before it runs.
        residuals = [x for x in reader.inputs if not x.is_constant and x is not value]
        return value.shape == reader.output.shape and all(
            x.shape == value.shape and self._position.get(x, -1) < self._position[value] for x in residuals
        )
