"""Fusion: padding into windows, and elementwise operators into each other and into layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from alohac.ir.expr import Expr, Operand
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, Linear, Map, Pad, Pool, Reshape
from alohac.ir.ops.strided import StridedMatMul
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.target import Target
from alohac.ir.types import Ints
from alohac.passes.matmuls import read_through_views, write_transposed
from alohac.passes.pooling import pool_first
from alohac.passes.repeats import merge_repeats
from alohac.passes.rows import fuse_rows
from alohac.passes.simplify import merge_reshapes
from alohac.passes.views import merge_copies, on_same_core
from alohac.passes.volumes import conv_by_planes, pool_by_planes

# Keeps expressions readable, register pressure low, and fusing linear in the length of a chain.
MAX_TERMS = 48


def fuse_pads(graph: Graph) -> Graph:
    return rewrite(graph, _fuse_pad)


def _added(pads: Ints, more: Ints) -> Ints:
    return tuple(a + b for a, b in zip(pads or (0,) * len(more), more, strict=True))


def _fuse_pad(node: Node, b: Rewriter) -> Value | None:
    op, found = node.op, made_by(node.inputs[0], Pad)
    if not found or not isinstance(op, Conv | Pool) or (isinstance(op, Conv) and op.planar):
        return None
    source, pad = found[0].inputs[0], found[1]
    if any((pad.before[0], pad.before[-1], pad.after[0], pad.after[-1])):
        return None
    more = pad.before[1:-1] + pad.after[1:-1]
    if pad.fill != (op.zero_point if isinstance(op, Conv) else -float("inf") if op.kind == "max" else 0):
        return None
    if isinstance(op, Pool) and op.kind == "mean":
        op = replace(op, counted_pads=_added(op.counted_pads, more))
    return b.apply(replace(op, pads=_added(op.pads, more)), source, *node.inputs[1:])


def fuse_elementwise(graph: Graph, target: Target) -> Graph:
    position: dict[Value, int] = {}

    def into_layer(node: Node, b: Rewriter) -> Value | None:
        """Of two layers that meet in a map, the later takes it, so that no tensor lives longer."""
        position[node.output] = len(position)
        for value in sorted(node.inputs, key=lambda value: -position.get(value, -1)):
            fused = _with_epilogue(node, value, b)
            if fused and value.producer and on_same_core(target, value.producer, fused):
                b.append(fused)
                position[fused.output] = len(position)
                return fused.output
        return None

    graph = rewrite(
        graph,
        partial(read_through_views, target),
        partial(conv_by_planes, target),
        pool_by_planes,
        merge_repeats,
        pool_first,
    )
    # Layers go first, so that each keeps the map that narrows its sums.
    graph = fuse_maps(rewrite(_maps_before_reshapes(graph), into_layer))
    graph = rewrite(_maps_before_reshapes(graph), into_layer, write_transposed)
    return fuse_rows(rewrite(graph, partial(merge_copies, target)), target)


def _maps_before_reshapes(graph: Graph) -> Graph:
    return rewrite(graph, merge_reshapes, _map_before_reshape)


def _map_before_reshape(node: Node, b: Rewriter) -> Value | None:
    """A reshape between a layer and its activation or its residual would keep those apart."""
    result = node.output
    if not (isinstance(node.op, Map) and result.type.rank):
        return None
    reshapes = [found[0] for x in node.inputs if x.shape == result.shape and (found := b.sole_use(x, Reshape))]
    sums = next((inner.inputs[0] for inner in reshapes if b.sole_use(inner.inputs[0], Linear)), None)  # type: ignore[type-abstract]
    if sums is None or sums.shape[-1] % result.shape[-1]:
        return None
    repeats, small = sums.shape[-1] // result.shape[-1], [x for x in node.inputs if x.shape != result.shape]
    if not all(x.type.size == max(x.shape[-1:], default=1) and (x.is_constant or repeats == 1) for x in small):
        return None

    def moved(x: Value) -> Value:
        if x.producer in reshapes and x.producer.inputs[0] is sums:
            return sums
        if x not in small or repeats == 1 or x.type.size == 1:
            return b.reshape(x, x.shape[-1:] if x in small else sums.shape)
        return constant(np.tile(x.array.reshape(-1), repeats))

    return b.reshape(b.apply(node.op, *map(moved, node.inputs)), result.shape)


def fuse_maps(graph: Graph, allowed: Callable[[Expr, Sequence[Value]], bool] = lambda expr, inputs: True) -> Graph:
    """The second sweep finds maps like x * sigmoid(x), whose operand had two readers during the first."""
    rule = partial(_fuse_maps, allowed)
    return rewrite(rewrite(graph, rule), rule)


def _is_small(expr: Expr) -> bool:
    return sum(1 for _ in expr.walk()) <= MAX_TERMS


class _Operands:
    """The operand list of a fused node, and the term that stands for each value."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.terms: dict[Value, Expr] = {}

    def bind(self, expr: Expr, inputs: Sequence[Value]) -> Expr:
        for value in inputs:
            if value not in self.terms:
                self.terms[value] = Operand(len(self.values))
                self.values.append(value)
        return expr.substitute([self.terms[value] for value in inputs])


def _fuse_maps(allowed: Callable[[Expr, Sequence[Value]], bool], node: Node, b: Rewriter) -> Value | None:
    if not isinstance(node.op, Map):
        return None
    op, inputs = node.op, node.inputs
    if len(set(inputs)) < len(inputs):
        operands = _Operands()
        op, inputs = Map(operands.bind(op.expr, inputs)), tuple(operands.values)
    for value in node.inputs:
        found = b.sole_use(value, Map)
        # A smaller operand would be computed again for each element that it is broadcast to.
        if found and value.shape == node.output.shape:
            operands = _Operands()
            operands.terms[value] = operands.bind(found[1].expr, found[0].inputs)
            if _is_small(expr := operands.bind(op.expr, inputs)) and allowed(expr, operands.values):
                op, inputs = Map(expr), tuple(operands.values)
    return None if op is node.op else b.apply(op, *inputs)


def _with_epilogue(node: Node, value: Value, b: Rewriter) -> Node | None:
    layer = value.producer
    if not (layer and b.uses[value] == 1 and isinstance(node.op, Map) and value.shape == node.output.shape):
        return None
    op, operands = layer.op, _Operands()
    if not (isinstance(op, Linear) or (isinstance(op, StridedMatMul) and not op.perm)):
        return None
    own = 3 if isinstance(op, Linear) else 2  # operands before the extras; the last has the type of the sum
    operands.terms[value] = operands.bind(op.then, (Value(layer.inputs[own - 1].type), *layer.inputs[own:]))
    then = operands.bind(node.op.expr, node.inputs)
    if not _is_small(then):
        return None
    return Node(replace(op, then=then), (*layer.inputs[:own], *operands.values[1:]), layer.label)
