"""Actor splitting and merging: one node as several that can run side by side, and back.

The parts read slices of the operands, and a concatenation or a sum joins them. Along a leading axis both are views.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.expr import Expr, Operand, X, Y, cast, clamp, integer
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.op import Op
from alohac.ir.ops import Concat, Conv, EngineConv, FixedConv, Linear, Map, Pool, ShiftConv, Slice
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.types import even_parts, integer_range

MAX_PARTS = 32

OpT = TypeVar("OpT", bound=Op)
Split: TypeAlias = Callable[[Builder, Node, int], Value | None]


def _is_layer(node: Node) -> bool:
    op = node.op
    is_known = isinstance(op, Linear | FixedConv | ShiftConv) and not (isinstance(op, Conv) and op.planar)
    return is_known and all(value.is_constant for value in node.inputs[1:3])


def _channel_axis(node: Node) -> int:
    return 1 if isinstance(node.op, EngineConv) else node.output.type.rank - 1


def _groups(op: Op) -> int:
    return op.groups if isinstance(op, Conv | FixedConv) else 1


def _share(op: OpT, part: range, whole: int) -> OpT:
    if not isinstance(op, EngineConv):
        return op
    return replace(op, useful_macs=op.useful_macs * part.stop // whole - op.useful_macs * part.start // whole)


def _taken(b: Builder, x: Value, axis: int, part: range) -> Value:
    """A part that was just joined is used as it is, so that its reader need not wait for the others."""
    if (found := made_by(x, Concat)) and found[1].axis == axis:
        start = 0
        for piece in found[0].inputs:
            if (start, piece.shape[axis]) == (part.start, len(part)):
                return piece
            start += piece.shape[axis]
    return b.take(x, axis, part.start, len(part))


def _broadcast_parts(b: Builder, operands: Sequence[Value], result: Value, axis: int, part: range) -> list[Value]:
    own_axes = [axis - result.type.rank + x.type.rank for x in operands]
    return [
        x if at < 0 or x.shape[at] == 1 else _taken(b, x, at, part) for x, at in zip(operands, own_axes, strict=True)
    ]


def by_kernels(b: Builder, node: Node, count: int, multiple: int = 1) -> Value | None:
    """Each part computes some of the output channels, or some whole groups."""
    if not _is_layer(node):
        return None
    (x, weights, bias, *extras), axis, groups = node.inputs, _channel_axis(node), _groups(node.op)
    outputs = weights.shape[0]
    parts = even_parts(outputs, count, multiple if groups == 1 else outputs // groups)
    if len(parts) == 1:
        return None
    results = []
    for part in parts:
        op, own = _share(node.op, part, outputs), x
        if groups > 1 and isinstance(op, Conv | FixedConv):
            first, end = (at * x.shape[axis] // outputs for at in (part.start, part.stop))
            op, own = replace(op, groups=len(part) * groups // outputs), _taken(b, x, axis, range(first, end))
        tables = (_taken(b, table, 0, part) for table in (weights, bias))
        results.append(b.apply(op, own, *tables, *_broadcast_parts(b, extras, node.output, axis, part)))
    return b.concat(results, axis)


def by_rows(b: Builder, node: Node, count: int) -> Value | None:
    """Each part computes a band of rows, and reads it with its halo."""
    op = node.op
    if not (_is_layer(node) and isinstance(op, Conv | FixedConv)):
        return None
    (x, weights, bias, *extras), axis = node.inputs, 2 if isinstance(op, FixedConv) else 1
    down, *others = op.axes(x.shape, weights.shape)
    parts = even_parts(down.outputs, count)
    if len(parts) == 1 or not all(map(down.inputs_under, parts)):
        return None
    results = []
    for part in parts:
        inputs, band = down.part(part)
        pads = *(each.before for each in (band, *others)), *(each.after for each in (band, *others))
        own_extras = _broadcast_parts(b, extras, node.output, axis, part)
        band_op = replace(_share(op, part, down.outputs), pads=pads)
        results.append(b.apply(band_op, _taken(b, x, axis, inputs), weights, bias, *own_extras))
    return b.concat(results, axis)


def _channel_parts(b: Builder, node: Node, count: int) -> list[tuple[range, list[Value]]]:
    """The input, weights and bias of each share of the input channels. Only the first has the bias."""
    if not (_is_layer(node) and isinstance(node.op, Linear | FixedConv) and _groups(node.op) == 1):
        return []
    if isinstance(node.op, Linear) and node.op.filler:
        return []
    (x, weights, bias), zeros = node.inputs[:3], constant(np.zeros_like(node.inputs[2].array))
    return [
        (
            part,
            [
                _taken(b, x, _channel_axis(node), part),
                _taken(b, weights, weights.type.rank - 1, part),
                zeros if part.start else bias,
            ],
        )
        for part in even_parts(weights.shape[-1], count)
    ]


def _shifted_operands(first: Expr, start: int, count: int) -> list[Expr]:
    return [first, *map(Operand, range(start, start + count))]


def by_channels(b: Builder, node: Node, count: int) -> Value | None:
    """Each part sums some of the input channels, and a map accumulates the parts."""
    op, parts = node.op, _channel_parts(b, node, count)
    if len(parts) < 2:
        return None
    first, *others = _shifted_operands(X, 1, len(parts) - 1)
    total = sum(others, first)
    if isinstance(op, Linear):
        sums, extras = [b.apply(replace(op, then=X), *operands) for _, operands in parts], node.inputs[3:]
        return b.apply(Map(op.then.substitute(_shifted_operands(total, len(sums), len(extras)))), *sums, *extras)
    assert isinstance(op, FixedConv)
    # Partial sums are stored in 32 bits, so those that could need more drop their lowest.
    dropped = max(0, op.sum_bits(node.inputs[0].dtype, *(table.array for table in node.inputs[1:])) - 31)
    if op.wide or dropped > op.shift or op.rounding == "half_even":
        return None
    wide, depth, shift = (
        replace(op, shift=dropped, relu=False, wide=True, stages=1),
        node.inputs[1].shape[-1],
        op.shift - dropped,
    )
    sums = [b.apply(_share(wide, part, depth), *operands) for part, operands in parts]
    low, high = integer_range(node.output.dtype)
    total = (total + integer((1 << shift >> 1) * (op.rounding == "half_up"))) >> shift
    return b.apply(Map(cast(clamp(total, integer(0 if op.relu else low), integer(high)), node.output.dtype)), *sums)


def in_pipeline(b: Builder, node: Node, count: int) -> Value | None:
    """Each stage adds some of the input channels to the sums of the stage before it."""
    op, parts = node.op, _channel_parts(b, node, count)
    if len(parts) < 2:
        return None
    if not isinstance(op, Linear):  # the sums stream from one accelerator to the next, and are never stored
        assert isinstance(op, FixedConv)
        return b.apply(replace(op, stages=len(parts)), *node.inputs)
    sums, extras = b.apply(replace(op, then=X), *parts[0][1]), node.inputs[3:]
    for _, operands in parts[1:-1]:
        sums = b.apply(replace(op, then=X + Y), *operands, sums)
    last = replace(op, then=op.then.substitute(_shifted_operands(X + Y, 2, len(extras))))
    return b.apply(last, *parts[-1][1], sums, *extras)


def along_axis(b: Builder, node: Node, axis: int, parts: Sequence[range]) -> Value | None:
    """For a map, a crop, or the images of a pool."""
    op, x, results = node.op, node.inputs[0], []
    for part in parts if len(parts) > 1 else ():
        if isinstance(op, Map):
            results.append(b.apply(op, *_broadcast_parts(b, node.inputs, node.output, axis, part)))
        elif isinstance(op, Pool) and axis == 0:
            results.append(b.apply(op, _taken(b, x, axis, part)))
        elif isinstance(op, Slice) and (op.starts[axis], op.steps[axis]) == (0, 1):
            kept = range(part.start, x.shape[axis] if part is parts[-1] else part.stop)
            piece = _taken(b, x, axis, kept)
            results.append(b.apply(replace(op, sizes=replaced(op.sizes, axis, len(part))), piece))
    return b.concat(results, axis) if results else None


def follow_parts(node: Node, b: Rewriter) -> Value | None:
    """Splits a map or a crop as its operand is, so that it can start on the first part while the others are made."""
    for x in node.inputs if isinstance(node.op, Map | Slice) else ():
        found = b.sole_use(x, Concat)
        if found and x.type.rank == node.output.type.rank and set(x.shape[: (axis := found[1].axis)]) <= {1}:
            ends = np.minimum(
                np.cumsum([piece.shape[axis] for piece in found[0].inputs]), node.output.shape[axis]
            ).tolist()
            parts = list(map(range, [0, *ends], ends))
            if all(parts) and ends[-1] == node.output.shape[axis]:
                return along_axis(b, node, axis, parts)
    return None


def merge_kernels(node: Node, b: Rewriter) -> Value | None:
    """Layers that read one input alike, and whose channels are then joined, become one layer."""
    layers = [x.producer for x in node.inputs if x.producer and b.uses[x] == 1 and _is_layer(x.producer)]
    if not (isinstance(node.op, Concat) and len(layers) == len(node.inputs) > 1):
        return None
    kinds = {
        (_share(n.op, range(0), 1), n.inputs[0], n.inputs[1].shape[1:], n.inputs[1].dtype, n.inputs[2].dtype)
        for n in layers
    }
    first = layers[0]
    if len(kinds) > 1 or len(first.inputs) > 3 or _groups(first.op) > 1 or node.op.axis != _channel_axis(first):
        return None
    op = replace(first.op, useful_macs=sum(n.macs for n in layers)) if isinstance(first.op, EngineConv) else first.op
    tables = (b.concat([layer.inputs[at] for layer in layers], 0) for at in (1, 2))
    return b.apply(op, first.inputs[0], *tables, label=first.label)


SPLITS: dict[str, tuple[str, Split]] = {
    "split-kernels": ("split layers by output channels", by_kernels),
    "split-channels": ("split layers by input channels, and accumulate", by_channels),
    "split-rows": ("split convolutions into bands of rows", by_rows),
    "pipeline-channels": ("chain layers' input channels through several stages", in_pipeline),
}


def split_layers(split: Split, count: int, graph: Graph) -> Graph:
    return rewrite(graph, lambda node, b: split(b, node, count))


def merge_layers(graph: Graph) -> Graph:
    return rewrite(graph, merge_kernels)
