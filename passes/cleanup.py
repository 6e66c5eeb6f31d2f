"""Constant folding, dead code and common subexpressions."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from alohac.ir.graph import Graph, Node, Value
from alohac.ir.op import Op
from alohac.ir.ops import Recurrent
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import TensorType


def fold_constants(graph: Graph) -> Graph:
    return rewrite(graph, fold_constant_node)


def fold_constant_node(node: Node, b: Rewriter) -> Sequence[Value] | None:
    return b.emit(node.op, *node.inputs) if node.op.folds and all(v.is_constant for v in node.inputs) else None


def remove_dead_code(graph: Graph) -> Graph:
    """Every rewrite drops unused nodes; this also drops the unused results of live ones."""
    return rewrite(graph, _drop_unused_sequence)


def _drop_unused_sequence(node: Node, b: Rewriter) -> Sequence[Value] | None:
    if isinstance(node.op, Recurrent) and node.op.sequence and not b.uses[node.outputs[-1]]:
        return (*b.emit(replace(node.op, sequence=False), *node.inputs), node.outputs[-1])
    return None


def share_common_subexpressions(graph: Graph) -> Graph:
    """Equal constants become one, and then so do equal operators on the same operands."""
    shared: dict[Value, Value] = {}
    by_contents: dict[tuple[TensorType, bytes], Value] = {}
    for value in (value for node in graph.nodes for value in node.inputs):
        if value.is_constant and value not in shared:
            digest = hashlib.sha256(np.ascontiguousarray(value.array).data).digest()
            shared[value] = by_contents.setdefault((value.type, digest), value)
    known: dict[tuple[Op, tuple[Value, ...]], Sequence[Value]] = {}

    def reuse(node: Node, b: Rewriter) -> Sequence[Value] | None:
        inputs = tuple(shared.get(value, value) for value in node.inputs)
        key = node.op, inputs
        if key not in known:
            known[key] = node.outputs if inputs == node.inputs else b.emit(node.op, *inputs)
        return None if known[key] is node.outputs else known[key]

    return rewrite(graph, reuse)
