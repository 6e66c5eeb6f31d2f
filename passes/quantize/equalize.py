"""Cross-layer equalization: moves a factor per channel from one layer to the next, so that their ranges even out.

It leaves the float result as it was, because ReLU, pools and means commute with a positive factor.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from alohac.ir.expr import Call, Expr, Literal, Operand
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, Linear, Map, Pool, Reduce, Reshape
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, Array

_ROUNDS = 4
_MAX_FACTOR = 4.0  # in one round, so that a channel that is almost unused is not blown up


def _commutes_with_scaling(expr: Expr) -> bool:
    if not isinstance(expr, Call):
        return isinstance(expr, Operand) or expr == Literal(0)
    if expr.function == "mul":
        return isinstance(expr.arguments[1], Literal) and _commutes_with_scaling(expr.arguments[0])
    return expr.function in ("max", "min", "if_less") and all(map(_commutes_with_scaling, expr.arguments))


def _keeps_channels(node: Node) -> bool:
    op, x = node.op, node.inputs[0]
    if isinstance(op, Map):
        return len(node.inputs) == 1 and _commutes_with_scaling(op.expr)
    if isinstance(op, Reduce):
        return op.kind != "prod" and x.type.rank - 1 not in op.axes
    return isinstance(op, Pool | Reshape) and x.shape[-1:] == node.output.shape[-1:]


def _pairs(graph: Graph, rounded: Sequence[Node]) -> list[tuple[Node, Node]]:
    uses = Counter([value for node in graph.nodes for value in node.inputs] + [port.value for port in graph.outputs])
    layers = [node for node in rounded if isinstance(node.op, Linear)]
    pairs, known = [], set(layers)
    for second in layers:
        value = second.inputs[0]
        while uses[value] == 1 and value.producer and _keeps_channels(value.producer):
            value = value.producer.inputs[0]
        if uses[value] == 1 and value.producer and value.producer in known:
            pairs.append((value.producer, second))
    return pairs


def _by_input(node: Node, weights: Array) -> Array:
    """A view as [groups, everything else, input of the group]."""
    return weights.reshape(node.op.groups if isinstance(node.op, Conv) else 1, -1, weights.shape[-1])


def _by_weights(rows: Array, following: Array) -> Array:
    """For weights with one step per tensor: gives a channel's weights the same range in both layers."""
    before, after = np.abs(rows).max(axis=1), np.abs(following).max(axis=1).reshape(-1)
    with np.errstate(all="ignore"):
        return np.where((before > 0) & (after > 0), np.sqrt(after / before), 1).clip(1 / _MAX_FACTOR, _MAX_FACTOR)


def _by_data(peaks: Array, following: Array) -> Array:
    """For weights with a step per channel: lifts the quiet channels of the tensor between the layers.

    That is free before a depthwise layer, but for samples beyond those seen. Other layers pay for it in their
    weights, so they meet it half way.
    """
    room = (peaks.max() + 1e-30) / (peaks + peaks.max() / _MAX_FACTOR**2 + 1e-30)
    return np.asarray(room ** (0.8 if following.shape[-1] == 1 else 0.5))


def equalize(graph: Graph, layers: Sequence[Node], peaks: Mapping[Value, Array] | None) -> Graph | None:
    """Evens out the data if `peaks` gives each channel's, else the weights. None if no layers allow it."""
    pairs = _pairs(graph, layers)
    scaled = {node: [np.array(v.array, F32, order="C") for v in node.inputs[1:3]] for pair in pairs for node in pair}
    for first, second in pairs * (1 if peaks else _ROUNDS):
        (weights, bias), following = scaled[first], _by_input(second, scaled[second][0])
        rows = weights.reshape(len(weights), -1)
        factors = _by_data(peaks[second.inputs[0]], following) if peaks else _by_weights(rows, following)
        rows *= factors[:, None]
        bias *= factors
        following /= factors.reshape(len(following), 1, -1)

    def replace_weights(node: Node, b: Rewriter) -> Value | None:
        arrays = scaled.get(b.original)
        return None if arrays is None else b.apply(node.op, node.inputs[0], *map(constant, arrays))

    return rewrite(graph, replace_weights) if pairs else None
