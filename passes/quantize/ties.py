"""Where floats are rounded between layers, their last bit can decide a step, and later layers amplify that."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial

import numpy as np

from alohac.ir.expr import Call, Expr, Literal, X, Y, call
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Map, Sort, Suppress
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32

_SHARE, _STEPS = 4e-6, 2e-4  # by which two correct float codes may differ: of a value, and beside that
_ORDER = 4e-7  # of a score, which only a few float operations have made


def _rounds(term: Expr) -> bool:
    """As a format's quantizer does."""
    match term:
        case Call("round", (Call("div", (_, Literal(_, dtype))),)):
            return dtype == F32
    return False


def _roundings(node: Node) -> dict[str, Expr]:
    """Those of a node's expressions that round. A map of the model's inputs alone is the same in any code."""
    if isinstance(node.op, Map) and not any(x.producer for x in node.inputs):
        return {}
    own = {field.name: getattr(node.op, field.name) for field in fields(node.op)}
    return {name: expr for name, expr in own.items() if isinstance(expr, Expr) and any(map(_rounds, expr.walk()))}


def _lean(side: int, node: Node, b: Rewriter) -> Sequence[Value] | None:
    def leaning(term: Expr) -> Expr:
        if not (isinstance(term, Call) and _rounds(term)):
            return term
        (steps,) = term.arguments
        return call("round", steps + (call("abs", steps) * _SHARE + _STEPS) * side)

    changed = {name: expr.map_terms(leaning) for name, expr in _roundings(node).items()}
    return b.emit(replace(node.op, **changed), *node.inputs) if changed else None


def _shake(side: int, node: Node, b: Rewriter) -> Sequence[Value] | None:
    if not isinstance(node.op, Sort | Suppress):
        return None
    random = np.random.default_rng(0)
    operands = [
        b.map(X * Y, x, constant(1 + side * random.uniform(-_ORDER, _ORDER, x.shape), F32))
        if x.dtype == F32 and x.producer
        else x
        for x in node.inputs
    ]
    return b.emit(node.op, *operands)


def with_ties_turned(graph: Graph) -> Iterator[Graph]:
    """The graph with its near-ties turned one way, and then the other: of roundings, and of orders after them."""
    rounds = any(_rounds(term) for node in graph.nodes if isinstance(node.op, Map) for term in node.op.expr.walk())
    orders = rounds and any(isinstance(node.op, Sort | Suppress) for node in graph.nodes)
    if orders or any(map(_roundings, graph.nodes)):
        yield from (rewrite(graph, partial(_lean, side), partial(_shake, side)) for side in (-1, 1))
