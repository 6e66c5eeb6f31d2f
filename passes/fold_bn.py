"""Folds a scale and shift per channel (batch normalisation, or a separate bias) into the layer before it."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from alohac.ir.expr import Call, Expr, Operand, X
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Linear, Map
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, Array

# The slope is None for a constant.
Affine: TypeAlias = tuple[Array | None, Array]


def fold_batch_norms(graph: Graph) -> Graph:
    return rewrite(graph, _fold)


def affine_form(expr: Expr, operands: Sequence[Value]) -> Affine | None:
    """Slope and intercept of `expr` in its one computed operand, if it is affine."""
    if isinstance(expr, Operand):
        value = operands[expr.index]
        return (None, value.array.astype(np.float64)) if value.is_constant else (np.ones(()), np.zeros(()))
    if not isinstance(expr, Call):
        return None, expr.evaluate([]).astype(np.float64)
    forms = [form for argument in expr.arguments if (form := affine_form(argument, operands))]
    if len(forms) != 2 or len(expr.arguments) != 2:
        return None
    (slope, intercept), (other_slope, other) = forms
    match expr.function:
        case "add" | "sub":
            sign = 1 if expr.function == "add" else -1
            slopes = [s * factor for s, factor in ((slope, 1), (other_slope, sign)) if s is not None]
            return np.asarray(sum(slopes)) if slopes else None, intercept + sign * other
        case "mul" if slope is None:
            return None if other_slope is None else other_slope * intercept, intercept * other
        case "mul" | "div" if other_slope is None:
            factor = other if expr.function == "mul" else 1 / other
            return None if slope is None else slope * factor, intercept * factor
    return None


def _fold(node: Node, b: Rewriter) -> Value | None:
    computed = [value for value in node.inputs if not value.is_constant]
    if not (isinstance(node.op, Map) and len(computed) == 1 and computed[0].type == node.output.type):
        return None
    found = b.sole_use(computed[0], Linear)  # type: ignore[type-abstract]
    if not found or found[1].then != X or node.output.dtype != F32:
        return None
    layer, op = found
    x, weights, bias = layer.inputs[:3]
    per_channel = all(value.type.size == max(value.shape[-1:], default=1) for value in node.inputs if value.is_constant)
    with np.errstate(all="ignore"):
        form = affine_form(node.op.expr, node.inputs) if per_channel else None
        if not (weights.is_constant and bias.is_constant and form and form[0] is not None):
            return None
        slope, intercept = (np.broadcast_to(term.reshape(-1), bias.shape) for term in (form[0], form[1]))
        if (slope != 1).any():
            weights = constant(weights.array * slope.astype(F32).reshape(-1, *[1] * (weights.type.rank - 1)))
        bias = constant(bias.array * slope + intercept, F32)
    if not (np.isfinite(slope.astype(F32)).all() and np.isfinite(bias.array).all()):
        return None
    return b.apply(op, x, weights, bias, label=layer.label)
