"""Each quantized tensor's format, signal-to-noise ratio and saturation."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from alohac.ir.formats import q_notation
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.interpreter import interpret_graph
from alohac.ir.ops import Map
from alohac.ir.types import Array
from alohac.passes.quantize.annotate import Marked, Widths
from alohac.passes.quantize.fidelity import Loss
from alohac.passes.quantize.judge import Sample


def _layer_behind(value: Value, marked: Marked) -> Node | None:
    """The layer that makes a tensor, perhaps through its activation."""
    node = value.producer
    if node and isinstance(node.op, Map):
        unrounded = [x.producer for x in node.inputs if x not in marked.formats and x.producer in marked.layers]
        return unrounded[0] if unrounded else node
    return node


def _weight_format(steps: Array, bits: int) -> str:
    mantissas, exponents = np.frexp(steps)
    if (mantissas == 0.5).all():
        return q_notation(bits, 1 - int(exponents.flat[-1]))  # of the state, in a recurrent layer
    return f"int{bits}"


def layer_rows(
    graph: Graph, marked: Marked, widths: Widths, first: Widths, samples: Iterable[Sample]
) -> list[dict[str, Any]]:
    """The noise is all that has gathered by that tensor, not its own rounding alone."""
    original = {marked.unrounded[value]: value for value in marked.formats}
    if not original:
        return []
    losses, clipped = {value: Loss() for value in marked.formats}, Counter[Value]()
    exact: dict[Value, Array] = {}
    count = 0

    def keep(value: Value, array: Array) -> None:
        if value in losses:
            exact[value] = array

    def compare(value: Value, array: Array) -> None:
        if source := original.get(value):
            number_format = marked.formats[source]
            kept = number_format.dequantize(number_format.quantize(array))
            losses[source].add(kept, exact[source])
            clipped[source] += int((np.abs(kept - array) > number_format.scale).sum())

    for sample in samples:
        interpret_graph(graph, sample, keep)
        interpret_graph(marked.graph, sample, compare)
        count += 1

    names, rows = {port.value: port.name for port in graph.inputs}, []
    for value in (value for value in marked.unrounded if value in marked.formats):
        node = _layer_behind(value, marked)
        row = {
            "name": node.label if node else names[value],
            "op": node.op.name if node else "input",
            "format": str(marked.formats[value]),
            "snr_db": round(-20 * math.log10(min(max(losses[value].value, 1e-10), 1e10)), 1),
            "saturation": clipped[value] / (count * value.type.size),
            "raised": any(widths.get(part) != first.get(part) for part in (value, node) if part),
        }
        if node in marked.layers:
            row["weights"] = _weight_format(
                marked.layers[node].steps, widths[node] if marked.layers[node].integers.itemsize == 1 else 16
            )
        rows.append(row)
    return rows
