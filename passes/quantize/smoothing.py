"""Evens out the channels that go from float into dense layers, and the weights make up for it, as SmoothQuant does.

After a normalisation, a few channels are often far larger than the rest, and would take all of a format's range.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from alohac.ir.expr import X, Y, Z
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.interpreter import interpret_graph
from alohac.ir.ops import Dense
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, Array
from alohac.passes.quantize.placement import Placement

_STRENGTH = 0.5  # the share of the unevenness that the weights take over


def _channel_summaries(graph: Graph, values: Iterable[Value], samples: Iterable[Sequence[Array]]) -> dict[Value, Array]:
    """[samples, 3, channels]: the lowest, the mean and the highest."""
    seen: dict[Value, list[Array]] = {value: [] for value in values}

    def see(value: Value, array: Array) -> None:
        if value in seen:
            rows = array.reshape(-1, array.shape[-1])
            seen[value].append(np.stack([rows.min(axis=0), rows.mean(axis=0), rows.max(axis=0)]))

    for sample in samples:
        interpret_graph(graph, sample, see)
    return {value: np.stack(summaries) for value, summaries in seen.items()}


def _at_least_typical(sizes: Array) -> Array:
    """A channel that was quiet in a few samples may not be in others."""
    return np.asarray(np.maximum(sizes / max(float(np.median(sizes)), float(sizes.max()) * 1e-3, 1e-30), 1))


def smooth(graph: Graph, placement: Placement, samples: Iterable[Sequence[Array]]) -> Graph:
    """`samples` are only read if some layer qualifies."""
    layers: dict[Value, list[Node]] = defaultdict(list)
    for node in placement.layers:
        if isinstance(node.op, Dense) and placement.source(node.inputs[0]).producer in placement.islands:
            layers[node.inputs[0]].append(node)
    if not layers:
        return graph

    changes: dict[Value, tuple[Array, Array]] = {}
    for x, summaries in _channel_summaries(graph, layers, samples).items():
        if np.isfinite(summaries).all():
            middles = summaries[:, 1].mean(axis=0)
            factors = _at_least_typical(np.abs(summaries - middles).max(axis=(0, 1))) ** -_STRENGTH
            changes[x] = middles, factors.astype(F32)
    evened: dict[Value, Value] = {}

    def rule(node: Node, b: Rewriter) -> Value | None:
        x = b.original.inputs[0]
        if x not in changes or b.original not in layers[x]:
            return None
        (middles, factors), weights, bias = changes[x], node.inputs[1].array, node.inputs[2].array
        if x not in evened:
            evened[x] = b.map((X - Y) * Z, node.inputs[0], constant(middles), constant(factors))
        return b.apply(node.op, evened[x], constant(weights / factors), constant(bias + weights @ middles))

    return rewrite(graph, rule)
