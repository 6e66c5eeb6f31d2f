"""Merges the layers after a convolution into the engine's stages, as far as the order of those allows."""

import math
from dataclasses import replace

import numpy as np

from alohac.backends.targets.selene.layout import MISH
from alohac.ir.expr import X, Y
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import BlockedConv, Gather, Map, Pool
from alohac.ir.ops.blocked_conv import NORM_EPSILON
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32
from alohac.passes.fold_bn import affine_form
from alohac.passes.offload.merge import leaky_slope, pooled_square
from alohac.passes.quantize.fixed_point import peel_clamps

_STAGES = ("clip", "slope", "mish", "pool", "normalize", "add", "upsample")
_MAX_CLIP = 2**24  # whole numbers that a float holds


def merge_stages(graph: Graph) -> Graph:
    return rewrite(graph, _merge, _merge_upsampling)


def _is_free_from(op: BlockedConv, stage: str) -> bool:
    """A maximum commutes with the clip and with a rising slope, so those may join after it."""
    later = [
        s
        for s in _STAGES[_STAGES.index(stage) :]
        if not (s == "pool" and op.pool == "max" and stage in ("clip", "slope"))
    ]
    return all(getattr(op, name) == getattr(BlockedConv, name) for name in later)


def _map_stage(node: Node, expr_op: Map, x: Value) -> tuple[str, object, list[Value]] | None:
    """The stage that computes a float map of x, its setting, and its operands."""
    expr, others = expr_op.expr, [value for value in node.inputs if value is not x]
    inner, low, high = peel_clamps(expr)
    if inner == X and not others and (low, high) == (0, math.inf):
        return "slope", 0.0, []
    if inner == X and not others and all(abs(end) <= _MAX_CLIP and end == round(end) for end in (low, high)):
        return "clip", (int(low), int(high)), []
    if (slope := leaky_slope(expr)) is not None and slope >= 0:
        return "slope", slope, []
    if expr == MISH:
        return "mish", True, []
    if expr == X + Y and len(others) == 1 and others[0].type == x.type and not others[0].is_constant:
        return "add", True, others
    form = affine_form(expr, node.inputs) if all(value.is_constant for value in others) else None
    if not form or form[0] is None or any(value.shape[1:3] != (1, 1) for value in others):
        return None
    gamma, beta = (np.broadcast_to(term, (x.shape[0], 1, 1, x.shape[3])).reshape(-1) for term in (form[0], form[1]))
    table = np.stack([beta, gamma, np.zeros_like(beta), np.full_like(beta, 1 - NORM_EPSILON)], axis=1).astype(F32)
    return ("normalize", True, [constant(table)]) if np.isfinite(table).all() else None


def _stage(node: Node, x: Value) -> tuple[str, object, list[Value]] | None:
    op = node.op
    if isinstance(op, Pool) and pooled_square(node) == 2 and not (x.shape[1] % 2 or x.shape[2] % 2):
        return "pool", op.kind, []
    return _map_stage(node, op, x) if isinstance(op, Map) and x.dtype == F32 and node.output.type == x.type else None


def _merge(node: Node, b: Rewriter) -> Value | None:
    for x in reversed(node.inputs):
        found = b.sole_use(x, BlockedConv)
        stage = _stage(node, x) if found else None
        if found and stage and _is_free_from(found[1], stage[0]):
            return b.apply(replace(found[1], **{stage[0]: stage[1]}), *found[0].inputs, *stage[2], label=found[0].label)  # type: ignore[arg-type]
    return None


def _doubled_axis(node: Node) -> int | None:
    if not (isinstance(node.op, Gather) and node.inputs[1].is_constant):
        return None
    twice = np.arange(node.inputs[0].shape[node.op.axis]).repeat(2)
    return node.op.axis if np.array_equal(node.inputs[1].array, twice) else None


def _merge_upsampling(node: Node, b: Rewriter) -> Value | None:
    """The addend and the result share one offset, which cannot be right for both if only one is upsampled."""
    first = b.sole_use(node.inputs[0], Gather)
    found = b.sole_use(first[0].inputs[0], BlockedConv) if first else None
    if not (
        first and found and {_doubled_axis(first[0]), _doubled_axis(node)} == {1, 2} and _is_free_from(found[1], "add")
    ):
        return None
    return b.apply(replace(found[1], upsample=True), *found[0].inputs, label=found[0].label)
