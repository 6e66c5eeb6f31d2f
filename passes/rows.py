"""Joins reductions of the last axis with the maps around them, however a normalisation was spelled."""

from collections import Counter

from alohac.ir.expr import Call, Expr, Operand
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Map, Reduce
from alohac.ir.ops.rowwise import Rowwise
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.target import Target
from alohac.ir.types import F32, Ints
from alohac.passes.views import on_same_core

_MAX_REDUCTIONS = 2
_MAX_NODES = 8
_MAX_TERMS = 96


def fuse_rows(graph: Graph, target: Target) -> Graph:
    """The maps must have been fused with each other."""
    readers = graph.readers()

    def is_reduced(value: Value, steps: int = 2) -> bool:
        return any(
            _reduces_rows(node) or (steps > 1 and isinstance(node.op, Map) and is_reduced(node.output, steps - 1))
            for node in filter(None, readers[value])
        )

    def rule(node: Node, b: Rewriter) -> Value | None:
        if not (isinstance(node.op, Map) and _reads_floats(node) and max(node.output.shape[-1:], default=1) > 1):
            return None
        region = _region(node, b)
        reductions = sum(isinstance(inner.op, Reduce) for inner in region)
        # A row less its mean waits for the map that divides it by its spread.
        if not reductions or (reductions < _MAX_REDUCTIONS and _is_cheap(node) and is_reduced(b.original.output)):
            return None
        fused = _fused(node, region)
        if not (fused and on_same_core(target, node, fused)):
            return None
        b.append(fused)
        return fused.output

    return rewrite(graph, rule)


def _reads_floats(node: Node) -> bool:
    return all(value.dtype == F32 for value in node.inputs)


def _is_float(node: Node) -> bool:
    return _reads_floats(node) and node.output.dtype == F32


def _reduces_rows(node: Node) -> bool:
    op = node.op
    return isinstance(op, Reduce) and op.axes == (node.output.type.rank - 1,) and op.kind in ("sum", "mean", "max")


def _is_cheap(node: Node) -> bool:
    """Whether it only takes a total off its operand, which costs less to do again than to store."""
    is_difference = isinstance(node.op, Map) and isinstance(node.op.expr, Call) and node.op.expr.function == "sub"
    return is_difference and _size(node) == 3 and any(made_by(value, Reduce) for value in node.inputs)


def _size(node: Node) -> int:
    return sum(1 for _ in node.op.expr.walk()) if isinstance(node.op, Map) else 1


def _joins(node: Node, shape: Ints, uses: int) -> bool:
    if _reduces_rows(node):
        return node.inputs[0].shape == shape and _is_float(node)
    is_once = node.output.shape == (*shape[:-1], 1) or (node.output.shape == shape and (uses == 1 or _is_cheap(node)))
    return isinstance(node.op, Map) and is_once and _is_float(node)


def _region(last: Node, b: Rewriter) -> list[Node]:
    """The nodes whose results go only into `last`. Each comes after all its readers."""
    region, inside, reductions = [last], Counter[Value](), 0
    for node in region:
        for value in node.inputs:
            inside[value] += 1
            inner = value.producer
            if inner and inside[value] == b.uses[value] and _joins(inner, last.output.shape, inside[value]):
                is_reduction = isinstance(inner.op, Reduce)
                if len(region) < _MAX_NODES and reductions + is_reduction <= _MAX_REDUCTIONS:
                    region.append(inner)
                    reductions += is_reduction
    return region


def _fused(last: Node, region: list[Node]) -> Node | None:
    inputs = list(dict.fromkeys(value for node in region for value in node.inputs if value.producer not in region))
    known: dict[Value, Expr] = {value: Operand(index) for index, value in enumerate(inputs)}
    kinds, terms = [], list[Expr]()
    for node in reversed(region):
        if isinstance(node.op, Reduce):
            known[node.output] = Operand(len(inputs) + len(terms))
            kinds.append(node.op.kind)
            terms.append(known[node.inputs[0]])
        elif isinstance(node.op, Map):
            known[node.output] = node.op.expr.substitute([known[value] for value in node.inputs])
            if sum(1 for _ in known[node.output].walk()) > _MAX_TERMS:
                return None
    return Node(Rowwise(tuple(kinds), known[last.output], *terms), inputs, last.label)
