"""Lets a maximum pool go before a map that keeps the order of bytes, which then has fewer to work on."""

import numpy as np

from alohac.ir.graph import Node, Value
from alohac.ir.ops import Map, Pool
from alohac.ir.rewrite import Rewriter
from alohac.ir.types import I8, U8, integer_range


def _keeps_order(node: Node, x: Value) -> bool:
    """Tries every byte in every channel."""
    if x.dtype not in (I8, U8) or x.shape != node.output.shape:
        return False
    if not all(y is x or (y.is_constant and y.type.size == max(y.shape[-1:], default=1)) for y in node.inputs):
        return False
    low, high = integer_range(x.dtype)
    every = np.arange(low, high + 1).astype(x.dtype)[:, None]
    with np.errstate(all="ignore"):
        (results,) = node.op.evaluate([every if y is x else y.array.reshape(-1) for y in node.inputs])
    return bool((results[1:] >= results[:-1]).all())


def pool_first(node: Node, b: Rewriter) -> Value | None:
    if not (isinstance(node.op, Pool) and node.op.kind == "max" and node.output.dtype in (I8, U8)):
        return None
    if 2 * node.output.type.size > node.inputs[0].type.size:
        return None
    # A window that lies wholly on padding gives the lowest byte, which the map would change.
    has_inputs = all(min(counts) for counts in _taps_inside(node.op, node.inputs[0]))
    x, maps = node.inputs[0], []
    while has_inputs and (found := b.sole_use(x, Map)):
        source = next((y for y in found[0].inputs if not y.is_constant), x)
        if not _keeps_order(found[0], source):
            break
        maps.append((found[0], x := source))
    if not maps:
        return None
    y = b.apply(node.op, x)
    for inner, source in reversed(maps):
        y = b.apply(inner.op, *(y if operand is source else operand for operand in inner.inputs), label=inner.label)
    return y


def _taps_inside(op: Pool, x: Value) -> list[list[int]]:
    return [[len(axis.taps_inside(output)) for output in range(axis.outputs)] for axis in op.axes(x.shape)]
