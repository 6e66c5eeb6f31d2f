"""Follows a tensor back through reshapes, transposes, slices and broadcasts, to where its elements lie."""

from collections.abc import Callable

from alohac.ir.copies import copies_of
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Broadcast, Reshape, Slice, Transpose
from alohac.ir.ops.movement import permuted
from alohac.ir.ops.strided import Strided
from alohac.ir.rewrite import Rewriter, made_by
from alohac.ir.target import Target, choose_kernel
from alohac.ir.types import Ints, dense_strides

VIEWS = Reshape, Transpose, Slice, Broadcast
_MAX_LOOK_BACK = 16


def _whole(shape: Ints) -> Strided:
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


def _after(view: Strided, node: Node) -> Strided | None:
    """None if no strides give the node's result. A map leaves its elements where they are."""
    op = node.op
    if isinstance(op, Strided):
        return op if view == _whole(view.shape) else None
    if isinstance(op, Transpose):
        return Strided(node.output.shape, permuted(view.strides, op.perm), view.start)
    if isinstance(op, Slice):
        skipped = sum(start * stride for start, stride in zip(op.starts, view.strides, strict=True))
        axes = zip(op.sizes, op.steps, view.strides, strict=True)
        return Strided(op.sizes, tuple(step * stride * (size > 1) for size, step, stride in axes), view.start + skipped)
    return broadcast(view, op.shape) if isinstance(op, Broadcast) else _reshaped(view, node.output.shape)


def traced(x: Value, passes: Callable[[Node], object]) -> tuple[Value, Strided, list[Node]]:
    """The earliest tensor of which x is a view, the view, and the nodes between, all of which `passes` accepts."""
    chain: list[Node] = []
    while x.producer and len(chain) < _MAX_LOOK_BACK and passes(x.producer):
        chain.append(x.producer)
        x = x.producer.inputs[0]
    view, between = _whole(x.shape), list[Node]()
    for node in reversed(chain):
        if not (later := _after(view, node)):
            x, later, between = node.inputs[0], _after(_whole(node.inputs[0].shape), node), []
            assert later
        view = later
        between.append(node)
    return x, view, between


def cancel_transposes(node: Node, b: Rewriter) -> Value | None:
    """Two with a reshape between them, as where an image becomes tokens."""
    if not (isinstance(node.op, Transpose) and made_by(node.inputs[0], Reshape) and node.output.type.size):
        return None
    x, view, _ = traced(node.output, lambda inner: isinstance(inner.op, Reshape | Transpose))
    return b.reshape(x, view.shape) if view.copies([x.type], node.output.type)[0].is_contiguous else None


def _is_copy(node: Node) -> bool:
    return not copies_of(node)[0].is_contiguous


def merge_copies(target: Target, node: Node, b: Rewriter) -> Value | None:
    """A copy of what was copied only for it reads the original instead."""

    def passes(inner: Node) -> bool:
        return isinstance(inner.op, (*VIEWS, Strided)) and (inner is node or b.uses[inner.output] == 1)

    if not (isinstance(node.op, VIEWS) and node.output.type.size and _is_copy(node)):
        return None
    x, view, between = traced(node.output, passes)
    merged, copies = Node(view, [x], node.label), list(filter(_is_copy, between))
    return b.apply(view, x) if len(copies) > 1 and all(on_same_core(target, old, merged) for old in copies) else None


def on_same_core(target: Target, old: Node, new: Node) -> bool:
    before, after = choose_kernel(target, old), choose_kernel(target, new)
    return bool(before and after and before.core == after.core)
