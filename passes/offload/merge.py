"""Brings the layers that follow an engine's job into a form that the job, or its layout, can take in."""

from collections.abc import Callable
from dataclasses import replace

from alohac.ir.expr import Call, Expr, Literal, Operand
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Dequantize, FixedConv, Map, Pool, Quantize, Reshape, Transpose
from alohac.ir.ops.movement import inverse
from alohac.ir.ops.window import Axis
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.target import Pass
from alohac.passes.layout import assign_layouts
from alohac.passes.pipeline import graph_pass
from alohac.passes.quantize.marks import format_of


def leaky_slope(expr: Expr) -> float | None:
    """Of a leaky ReLU."""
    match expr:
        case Call("if_less", (Operand(0), Literal(0), Call("mul", (Operand(0), Literal(slope))), Operand(0))):
            return slope
    return None


def pooled_square(node: Node) -> int:
    """The side of the squares that a pool tiles its image with; 0 for any other node."""
    op, x = node.op, node.inputs[0]
    if not (isinstance(op, Pool) and op.kind in ("max", "mean") and len(op.taps) == 2):
        return 0
    side = op.taps[0]
    return side * all(replace(axis, size=1) == Axis(1, side, side) for axis in op.axes(x.shape))


def pool_before_activations(graph: Graph) -> Graph:
    """A maximum commutes with what never falls. First, it joins the job, and leaves the CPU fewer elements."""
    return rewrite(graph, _pool_first)


def _pool_first(node: Node, b: Rewriter) -> Value | None:
    if not (isinstance(node.op, Pool) and node.op.kind == "max"):
        return None
    x, chain = node.inputs[0], []
    for kind in (Dequantize, Quantize, Map):
        if not (found := b.sole_use(x, kind)):
            return None
        x = found[0].inputs[0]
        chain.append(found[0])
    if not (isinstance(op := chain[-1].op, Map) and (leaky_slope(op.expr) or 0) > 0 and format_of(x)):
        return None
    x = b.apply(node.op, x)
    for step in reversed(chain):
        x = b.apply(step.op, x, label=step.label)
    return x


def _read_planes(node: Node, b: Rewriter) -> Value | None:
    """A dense layer reads its input in any order for which its weights are arranged."""
    flat = made_by(node.inputs[0], Reshape) if isinstance(node.op, FixedConv) and node.op.groups == 1 else None
    turned = made_by(flat[0].inputs[0], Transpose) if flat else None
    if not turned or node.inputs[0].shape[2:] != (1, 1) or node.inputs[1].shape[1:3] != (1, 1):
        return None
    x, weights, bias = node.inputs
    by_axis = b.reshape(weights, (weights.shape[0], *turned[0].output.shape))
    reordered = b.transpose(by_axis, (0, *(axis + 1 for axis in inverse(turned[1].perm))))
    return b.apply(node.op, b.reshape(turned[0].inputs[0], x.shape), b.reshape(reordered, weights.shape), bias)


def planar_layout(takes_pool: Callable[[Node], bool]) -> Pass:
    """The pass that keeps tensors channels-first. Pools that are taken see each channel as an image of its own."""

    def pool_planes(node: Node, b: Rewriter) -> Value | None:
        found = made_by(node.inputs[0], Transpose)
        if not (isinstance(node.op, Pool) and found and found[1].perm == (0, 2, 3, 1) and node.output.shape[0] == 1):
            return None
        planes = found[0].inputs[0]
        images = b.reshape(planes, (*planes.shape[1:], 1))
        if not takes_pool(Node(node.op, [images], node.label)):
            return None
        pooled = b.apply(node.op, images)
        return b.move_axis(b.reshape(pooled, (1, *pooled.shape[:3])), 1, -1)

    summary = "keep tensors channels-first between engine jobs"
    return graph_pass("engine-layout", summary, lambda graph: rewrite(assign_layouts(graph, pool_planes), _read_planes))
