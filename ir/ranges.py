"""The values that an expression can take, as far as its clamps and types show."""

import math
from collections.abc import Sequence

from alohac.ir.expr import Call, Expr, Literal, Lookup
from alohac.ir.types import DTYPES, DType, integer_range


def value_range(expr: Expr, dtypes: Sequence[DType]) -> tuple[float, float]:
    """A float may also be NaN."""
    dtype = expr.infer(dtypes)
    lowest, highest = integer_range(dtype) if dtype.kind in "iu" else (-math.inf, math.inf)
    low, high = lowest, highest
    if isinstance(expr, Literal):
        low = high = expr.value
    elif isinstance(expr, Lookup):
        low, high = min(expr.table), max(expr.table)
    elif isinstance(expr, Call) and (expr.function in ("min", "max", "add", "sub") or expr.function in DTYPES):
        (low, high), *others = (value_range(argument, dtypes) for argument in expr.arguments)
        if others:
            low, high = _combined(expr.function, low, high, *others[0])
        elif dtype.kind != "f" and expr.arguments[0].infer(dtypes).kind == "f":
            low, high = min(low, 0), max(high, 0)  # NaN gives zero
    return (low, high) if lowest <= low <= high <= highest else (lowest, highest)


def _combined(function: str, low: float, high: float, other_low: float, other_high: float) -> tuple[float, float]:
    if function in ("min", "max"):
        pick = min if function == "min" else max
        return pick(low, other_low), pick(high, other_high)
    return (low + other_low, high + other_high) if function == "add" else (low - other_high, high - other_low)


def keeps_value(expr: Expr, dtypes: Sequence[DType], integer_type: DType) -> bool:
    """Whether a cast of `expr` to `integer_type` never wraps or saturates."""
    (low, high), (lowest, highest) = value_range(expr, dtypes), integer_range(integer_type)
    return lowest <= low and high <= highest
