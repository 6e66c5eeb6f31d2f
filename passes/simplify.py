"""Removes operators that do nothing, and merges those that follow one another."""

from alohac.ir.expr import Operand
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Broadcast, Map, Movement, Pool, Reduce, Reshape, Transpose
from alohac.ir.ops.movement import permuted
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.passes.quantize.marks import pair_conversions


def simplify(graph: Graph) -> Graph:
    return rewrite(
        rewrite(graph, pair_conversions),
        drop_identity,
        merge_reshapes,
        merge_transposes,
        _skip_broadcast,
        _whole_window_pool,
    )


def drop_identity(node: Node, b: Rewriter) -> Value | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, Map) and isinstance(op.expr, Operand):
        x = node.inputs[op.expr.index]
        return x if x.type == node.output.type else None
    if x.type != node.output.type:
        return None
    if isinstance(op, Movement):
        return x if moves_nothing(node) else None
    return x if isinstance(op, Reduce) and op.kind != "peak" else None


def moves_nothing(node: Node) -> bool:
    """Whether a movement's result has the bytes of its first operand, in their order."""
    assert isinstance(node.op, Movement)
    if node.inputs[0].type.size != node.output.type.size:
        return False
    return node.op.copies(node.input_types, node.output.type)[0].is_contiguous


def merge_reshapes(node: Node, b: Rewriter) -> Value | None:
    if isinstance(node.op, Reshape) and (inner := made_by(node.inputs[0], Reshape)):
        return b.reshape(inner[0].inputs[0], node.op.shape)
    return None


def merge_transposes(node: Node, b: Rewriter) -> Value | None:
    if isinstance(node.op, Transpose) and (inner := made_by(node.inputs[0], Transpose)):
        return b.transpose(inner[0].inputs[0], permuted(inner[1].perm, node.op.perm))
    return None


def _skip_broadcast(node: Node, b: Rewriter) -> Value | None:
    """A map broadcasts by itself."""
    if not isinstance(node.op, Map):
        return None
    inputs = [inner[0].inputs[0] if (inner := made_by(x, Broadcast)) else x for x in node.inputs]
    if inputs != list(node.inputs) and node.op.infer([x.type for x in inputs]) == [node.output.type]:
        return b.apply(node.op, *inputs)
    return None


def _whole_window_pool(node: Node, b: Rewriter) -> Value | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, Pool) and op.taps == x.shape[1:-1] and not any(op.pads):
        return b.apply(Reduce(op.kind, tuple(range(1, x.type.rank - 1))), x)
    return None
