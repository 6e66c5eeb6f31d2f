"""Helps a lowering that is written for float32 to take other types."""

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal
from alohac.ir.graph import Value
from alohac.ir.onnx_import.casts import converted
from alohac.ir.types import F32, F64


def as_float(b: Builder, x: Value) -> Value:
    """Integers in the narrowest float that holds them."""
    return x if x.dtype.kind == "f" else converted(b, x, F32 if x.dtype.itemsize <= 2 else F64)


def float_map(b: Builder, expr: Expr, *inputs: Value) -> Value:
    """A map whose float32 literals take the type of the first input."""
    dtype = inputs[0].dtype
    require(dtype.kind == "f", f"it takes floats, not {inputs[0].type}")

    def retyped(term: Expr) -> Expr:
        return Literal(term.value, dtype) if isinstance(term, Literal) and term.dtype == F32 else term

    return b.map(expr.map_terms(retyped), *inputs)
