"""Fusion: padding into windows, and elementwise operators into each other and into layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from alohac.ir.expr import Expr, Operand
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Conv, Linear, Map, Pad, Pool
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.target import Target, choose_kernel
from alohac.ir.types import Ints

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


def _stays_on_its_core(layer: Node, fused: Node, target: Target) -> bool:
    before, after = choose_kernel(target, layer), choose_kernel(target, fused)
    return bool(before and after and before.core == after.core)


def fuse_elementwise(graph: Graph, target: Target) -> Graph:
    position: dict[Value, int] = {}

    def into_layer(node: Node, b: Rewriter) -> Value | None:
        """Of two layers that meet in a map, the later takes it, so that no tensor lives longer."""
        position[node.output] = len(position)
        for value in sorted(node.inputs, key=lambda value: -position.get(value, -1)):
            fused = _with_epilogue(node, value, b)
            if fused and value.producer and _stays_on_its_core(value.producer, fused, target):
                b.append(fused)
                position[fused.output] = len(position)
                return fused.output
        return None

    # Layers go first, so that each keeps the map that narrows its sums.
    return rewrite(fuse_maps(rewrite(graph, into_layer)), into_layer)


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
    found = b.sole_use(value, Linear)  # type: ignore[type-abstract]
    if not (found and isinstance(node.op, Map) and value.shape == node.output.shape):
        return None
    (layer, op), operands = found, _Operands()
    biased_sum = Value(layer.inputs[2].type)
    operands.terms[value] = operands.bind(op.then, (biased_sum, *layer.inputs[3:]))
    then = operands.bind(node.op.expr, node.inputs)
    if not _is_small(then):
        return None
    return Node(replace(op, then=then), (*layer.inputs[:3], *operands.values[1:]), layer.label)
