"""Lets a product of computed matrices read and write through strides, so that attention moves no data."""

import math
from dataclasses import replace

from alohac.ir.expr import Call, Literal, X
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Map, MatMul, Transpose
from alohac.ir.ops.movement import permuted
from alohac.ir.ops.strided import Strided, StridedMatMul
from alohac.ir.rewrite import Rewriter
from alohac.ir.target import Target, choose_kernel
from alohac.ir.types import F32, I32
from alohac.passes import views

_MAX_SCALE = 2.0**10  # a factor far from 1 may be there to keep the products in range


def _scale_of(node: Node) -> float | None:
    """What a map multiplies its operand by, if that is all that it does."""
    expr, scale = node.op.expr if isinstance(node.op, Map) and len(node.inputs) == 1 else None, 0.0
    match expr:
        case Call("mul", (x, Literal(value))) | Call("mul", (Literal(value), x)) if x == X:
            scale = value
        case Call("div", (x, Literal(value))) if x == X and value:
            scale = 1 / value
    return scale if node.output.dtype == F32 and 1 / _MAX_SCALE <= abs(scale) <= _MAX_SCALE else None


def _factor(x: Value) -> tuple[Value, Strided, float]:
    """The earliest tensor of which x is a scaled view."""
    x, view, between = views.traced(x, lambda node: isinstance(node.op, views.VIEWS) or _scale_of(node))
    return x, view, math.prod(filter(None, map(_scale_of, between)))


def read_through_views(target: Target, node: Node, b: Rewriter) -> Value | None:
    if not (isinstance(node.op, MatMul) and node.output.dtype in (F32, I32) and all(x.type.size for x in node.inputs)):
        return None
    (left, left_view, left_scale), (right, right_view, right_scale) = map(_factor, node.inputs)
    batch, scale = node.output.shape[:-2], left_scale * right_scale
    first, second = (views.broadcast(view, batch + view.shape[-2:]) for view in (left_view, right_view))
    sizes, then = first.shape + second.shape[-1:], X if scale == 1 else X * scale
    op = StridedMatMul(sizes, first.strides, second.strides, first.start, second.start, then)
    return b.apply(op, left, right) if choose_kernel(target, Node(op, (left, right), node.label)) else None


def write_transposed(node: Node, b: Rewriter) -> Value | None:
    op, found = node.op, b.sole_use(node.inputs[0], StridedMatMul)
    if not (found and isinstance(op, Transpose) and op.perm[-1] == len(op.perm) - 1):
        return None
    layer, product = found
    return b.apply(replace(product, perm=permuted(product.order, op.perm)), *layer.inputs, label=layer.label)
