"""Layout assignment.

Convolutions and pools arrive channels-last, between transposes. Each transpose sinks through the operators
that do not care about layout, until it meets its inverse, a dense layer's weights, or an output.
"""

import math
from dataclasses import replace

from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, Dense, Reshape, Transpose
from alohac.ir.ops.movement import inverse, permuted
from alohac.ir.rewrite import Rewriter, Rule, made_by, rewrite
from alohac.ir.types import F32, Ints
from alohac.passes.cleanup import share_common_subexpressions
from alohac.passes.simplify import drop_identity, merge_reshapes, merge_transposes, moves_nothing
from alohac.passes.views import cancel_transposes

# With more channels, reading planes costs a convolution more in cache misses than a transpose would.
MAX_PLANAR_CHANNELS = 4


def assign_layouts(graph: Graph, *more: Rule) -> Graph:
    """`more` rules carry transposes through further operators."""
    graph = rewrite(graph, merge_transposes, cancel_transposes, _sink_transpose, _permute_dense_weights, *more)
    graph = share_common_subexpressions(graph)  # branches may each have transposed the same tensor
    graph = rewrite(graph, _transpose_of_unit_axes)
    return rewrite(graph, drop_identity, merge_reshapes)


def read_planar_inputs(graph: Graph) -> Graph:
    return rewrite(graph, _read_planar)


def _sink_transpose(node: Node, b: Rewriter) -> Value | None:
    rank, movable = node.output.type.rank, node.inputs[node.op.layout_operands]
    transposed = [(x, found[1].perm) for x in movable if x.type.rank == rank and (found := made_by(x, Transpose))]
    if not transposed:
        return None
    perm = max(transposed, key=lambda pair: pair[0].type.size)[1]
    op = node.op.before_transpose(perm, node.input_types)
    cancelled = {x for x, other in transposed if other == perm}
    added = {x for x in movable if not x.is_constant} - cancelled
    if op is None or sum(x.type.size for x in added) > sum(x.type.size for x in cancelled):
        return None
    inputs = list(node.inputs)
    inputs[node.op.layout_operands] = [_untransposed(b, x, perm) for x in movable]
    return b.transpose(b.apply(op, *inputs), perm)


def _untransposed(b: Rewriter, x: Value, perm: Ints) -> Value:
    if found := made_by(x, Transpose) if x.type.rank == len(perm) else None:
        return b.transpose(found[0].inputs[0], permuted(found[1].perm, inverse(perm)))
    return b.transpose(b.reshape(x, (1,) * (len(perm) - x.type.rank) + x.shape), inverse(perm))


def _permute_dense_weights(node: Node, b: Rewriter) -> Value | None:
    """Flattening a transposed tensor only reorders a dense layer's inputs, so reorder its weights instead."""
    if not (isinstance(node.op, Dense) and node.inputs[1].is_constant):
        return None
    flat, weights, *rest = node.inputs
    reshape = made_by(flat, Reshape)
    transpose = made_by(reshape[0].inputs[0], Transpose) if reshape else None
    if not transpose:
        return None
    perm, shape = transpose[1].perm, transpose[0].output.shape
    first = next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) == flat.shape[-1]), None)
    if first is None or perm[:first] != tuple(range(first)):
        return None
    by_axis = weights.array.reshape(-1, *shape[first:])
    reordered = by_axis.transpose(0, *(axis - first + 1 for axis in inverse(perm)[first:])).reshape(weights.shape)
    return b.apply(node.op, b.reshape(transpose[0].inputs[0], flat.shape), constant(reordered), *rest)


def _transpose_of_unit_axes(node: Node, b: Rewriter) -> Value | None:
    if isinstance(node.op, Transpose) and moves_nothing(node):
        return b.reshape(node.inputs[0], node.output.shape)
    return None


def _read_planar(node: Node, b: Rewriter) -> Value | None:
    op, x = node.op, node.inputs[0]
    if not (isinstance(op, Conv) and op.groups == 1 and not op.planar and x.shape[-1] <= MAX_PLANAR_CHANNELS):
        return None
    found = made_by(x, Transpose)
    if found and x.dtype == F32 and x.type.rank <= 4 and found[1].perm == (0, *range(2, x.type.rank), 1):
        return b.apply(replace(op, planar=True), found[0].inputs[0], *node.inputs[1:])
    return None
