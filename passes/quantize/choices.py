"""Discrete choices, such as an order, a threshold or a branch, which the least rounding can turn the other way."""

from collections.abc import Iterable

from alohac.ir.graph import Graph, Node, Port, Value
from alohac.ir.ops import Linear, Loop, Map, MatMul, Recurrent, Sort, Suppress
from alohac.ir.ops.forest import Forest
from alohac.ir.ops.quantization import Conversion
from alohac.ir.types import computed_as


def is_real(value: Value) -> bool:
    return computed_as(value.dtype).kind == "f"


def upstream(graph: Graph, values: Iterable[Value]) -> set[Value]:
    """`values`, and all that they are computed from."""
    found = set(values)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def downstream(graph: Graph, values: Iterable[Value]) -> set[Value]:
    """`values`, and all that is computed from them."""
    found = set(values)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def decides(node: Node) -> bool:
    """Whether it makes an index or a truth value of real numbers."""
    reads_reals = any(is_real(x) and not x.is_constant for x in node.inputs)
    return reads_reals and not isinstance(node.op, Loop | Conversion) and not is_real(node.output)


def _choices(graph: Graph) -> list[Node]:
    """A truth value that only picks between elements, as in a spelled-out activation, is no choice."""
    telling = {port.value for port in graph.outputs}
    for node in reversed(graph.nodes):
        indexes = isinstance(node.op, Loop) or (is_real(node.output) and not isinstance(node.op, Map | Conversion))
        if indexes or any(y in telling and not is_real(y) for y in node.outputs):
            telling.update(node.inputs)
    return [n for n in graph.nodes if decides(n) and (n.output in telling or isinstance(n.op, Sort | Suppress))]


def _steering(node: Node) -> list[Value]:
    """The operands that decide a tree's path, or how often a loop runs."""
    if not isinstance(op := node.op, Loop):
        return [node.inputs[0]] if isinstance(op, Forest) else []
    takes, gives = ([port.value for port in ports] for ports in (op.body.inputs, op.body.outputs))
    read = upstream(op.body, gives[:1])
    while more := [gives[at] for at in range(1, 1 + op.carried) if takes[at] in read and gives[at] not in read]:
        read |= upstream(op.body, more)
    return [node.inputs[0], *(x for x, inner in zip(node.inputs, takes, strict=True) if inner in read)]


class Choices:
    """A choice that layers follow is made on `exact` values. The last ones are not, so their results may differ."""

    def __init__(self, graph: Graph) -> None:
        layers = [node for node in graph.nodes if isinstance(node.op, Linear | Recurrent | MatMul)]
        before_layers, choices = upstream(graph, (x for node in layers for x in node.inputs)), _choices(graph)
        after_layers = downstream(graph, (y for node in layers for y in node.outputs))
        steering = [x for node in graph.nodes for x in _steering(node)]
        steering += [n.output for n in choices if n.output in before_layers or n.output not in after_layers]
        self.exact = upstream(graph, steering)
        inexact = downstream(graph, (y for node in layers if node.output not in self.exact for y in node.outputs))
        self.chosen = downstream(graph, (y for node in choices if node.output in inexact for y in node.outputs))

        # Each output is judged, or else the last real numbers that it is chosen by or from.
        self.judged = tuple(port for port in graph.outputs if port.value not in self.chosen)
        known = {port.value for port in self.judged}
        for node in (node for node in graph.nodes if node.output in self.chosen):
            for x in node.inputs:
                if x in inexact and is_real(x) and x not in self.chosen and x not in known:
                    self.judged += (Port(f"{node.label}:{len(known)}", x),)
                    known.add(x)
