"""Conversions between element types."""

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, bits_as, call, cast, clamp, integer
from alohac.ir.graph import Value
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, numpy_dtype
from alohac.ir.storage import E8M0, STORAGE
from alohac.ir.types import BOOL, I32, U8, DType, computed_as

_ROUNDERS = {"down": 0, "nearest": 1 << 22, "up": (1 << 23) - 1}  # what to add to a float's bits


def converted(b: Builder, x: Value, dtype: DType, saturate: bool = True) -> Value:
    """As ONNX's Cast, from a type that has arithmetic."""
    wide = computed_as(dtype)
    if dtype in STORAGE and wide.kind != "f" and x.dtype.kind == "f":
        low, high, zero = (Literal(n, x.dtype) for n in (STORAGE[dtype].limits[0] - 1, STORAGE[dtype].limits[1] + 1, 0))
        x = b.map(call("if_less", low, X, call("if_less", X, high, X, zero), zero), x)  # as ONNX's reference has it
    if x.dtype != wide:
        x = b.map(cast(X, wide), x)
    if dtype == wide:
        return x
    return b.map(cast(clamp(X, *STORAGE[dtype].limits) if saturate and STORAGE[dtype].bits == 8 else X, dtype), x)


def _power_of_two(mode: str, saturate: bool) -> Expr:
    """The code of float8e8m0 is a float's exponent. Its smallest number is half of float's smallest normal one."""
    require(mode in _ROUNDERS, f"round_mode {mode!r} is not valid")
    bits, rounder, normal = bits_as(call("abs", X), I32), integer(_ROUNDERS[mode]), integer(1 << 23)
    evened = call("if_less", bits, normal, call("max", bits + bits - normal, integer(0)), bits)
    code = call("min", (evened + rounder) >> 23, integer(254 if saturate else 255))
    return bits_as(cast(call("if_less", bits, integer(255 << 23), code, integer(255)), U8), E8M0)


@lowers("Cast", "CastLike")
def _cast(node: OnnxNode, b: Builder) -> Value:
    dtype = numpy_dtype(node.get("to")) if node.op_type == "Cast" else node.stored(1).dtype
    saturate = bool(node.get("saturate", 1))
    if dtype == node.stored(0).dtype:
        return node.stored(0)
    if dtype == E8M0:
        return b.map(_power_of_two(node.get("round_mode", "up"), saturate), converted(b, node[0], computed_as(dtype)))
    return converted(b, node[0], dtype, saturate)


@lowers("BitCast")
def _bit_cast(node: OnnxNode, b: Builder) -> Value:
    dtype = numpy_dtype(node.get("to"))
    return b.map(cast(bits_as(X, U8), BOOL) if dtype == BOOL else bits_as(X, dtype), node.stored(0))
