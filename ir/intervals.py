"""The least and the most that each element of a result can be, from those of its operands."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from alohac.ir.expr import Call, Expr, Literal, Operand
from alohac.ir.functions import FUNCTIONS
from alohac.ir.op import Op
from alohac.ir.ops import Gather, Map, Movement, Reduce
from alohac.ir.types import Array

Interval: TypeAlias = tuple[Array, Array]

_RISING = ("add", "min", "max", "and", "or", "floor", "ceil", "round", "f32", "f64", "i64")


def result_interval(op: Op, operands: Sequence[Interval]) -> Interval | None:
    lows, highs = zip(*operands, strict=True)
    if isinstance(op, Map):
        found, shape = _of(op.expr, operands), np.broadcast_shapes(*(low.shape for low in lows))
        return found and (np.broadcast_to(found[0], shape), np.broadcast_to(found[1], shape))
    rises = isinstance(op, Reduce) and op.kind != "peak" and (op.kind != "prod" or (lows[0] >= 0).all())
    if rises or isinstance(op, Movement) or (isinstance(op, Gather) and (lows[1] == highs[1]).all()):
        return np.asarray(op.evaluate(lows)[0]), np.asarray(op.evaluate(highs)[0])
    return None


def _of(expr: Expr, operands: Sequence[Interval]) -> Interval | None:
    if isinstance(expr, Operand):
        return operands[expr.index]
    if isinstance(expr, Literal):
        return expr.evaluate([]), expr.evaluate([])
    if not isinstance(expr, Call):
        return None
    parts = [part for argument in expr.arguments if (part := _of(argument, operands))]
    if len(parts) < len(expr.arguments):
        return None
    name, function, (low, high), (other_low, other_high) = (
        expr.function,
        FUNCTIONS[expr.function].evaluate,
        parts[0],
        parts[-1],
    )
    if name in _RISING or (name == "i32" and max(abs(float(low.min())), abs(float(high.max()))) < 2**31):
        return function(*(part[0] for part in parts)), function(*(part[1] for part in parts))
    if name in ("sub", "mul", "less", "less_equal", "not", "neg") or (name == "div" and (other_low > 0).all()):
        corners = np.broadcast_arrays(*(function(*corner) for corner in itertools.product(*parts)))
        return np.min(corners, axis=0), np.max(corners, axis=0)
    if name == "equal":
        return (low == other_high) & (high == other_low), (low <= other_high) & (other_low <= high)
    if name == "where":
        lows = np.where(low, parts[1][0], other_low), np.where(high, parts[1][0], other_low)
        highs = np.where(low, parts[1][1], other_high), np.where(high, parts[1][1], other_high)
        return np.minimum(*lows), np.maximum(*highs)
    return None
