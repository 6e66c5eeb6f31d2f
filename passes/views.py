"""Follows a tensor back through reshapes, transposes, slices and broadcasts, to where its elements lie."""

from alohac.ir.graph import Node
from alohac.ir.ops import Broadcast, Reshape, Slice, Transpose
from alohac.ir.ops.movement import permuted
from alohac.ir.ops.strided import Strided
from alohac.ir.types import Ints, dense_strides

VIEWS = Reshape, Transpose, Slice, Broadcast


def whole(shape: Ints) -> Strided:
    return Strided(shape, dense_strides(shape))


def broadcast(view: Strided, shape: Ints) -> Strided:
    strides = tuple(stride * (size > 1) for size, stride in zip(view.shape, view.strides, strict=True))
    return Strided(shape, (0,) * (len(shape) - len(strides)) + strides, view.start)


def _reshaped(view: Strided, shape: Ints) -> Strided | None:
    """From the last axis on, each new one takes a factor of a run of evenly spaced elements."""
    axes = [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    strides, run, step = [], 1, 1
    for size in reversed(shape):
        while run % size:
            more, stride = axes.pop()
            if run > 1 and stride != run * step:
                return None
            run, step = run * more, step if run > 1 else stride
        strides.append(step * (size > 1))
        run, step = run // size, step * size
    return Strided(shape, tuple(reversed(strides)), view.start)


def after(view: Strided, node: Node) -> Strided | None:
    """One of `VIEWS`, applied to a view. None if no strides give its result."""
    op = node.op
    if isinstance(op, Transpose):
        return Strided(node.output.shape, permuted(view.strides, op.perm), view.start)
    if isinstance(op, Slice):
        skipped = sum(start * stride for start, stride in zip(op.starts, view.strides, strict=True))
        axes = zip(op.sizes, op.steps, view.strides, strict=True)
        return Strided(op.sizes, tuple(step * stride * (size > 1) for size, step, stride in axes), view.start + skipped)
    return broadcast(view, op.shape) if isinstance(op, Broadcast) else _reshaped(view, node.output.shape)
