"""Activations, arithmetic, comparisons and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import SOFTPLUS, Expr, Literal, X, Y, Z, call, cast, clamp
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, numpy_dtype
from alohac.ir.types import DTYPES, F32, DType, TensorType

Attributes: TypeAlias = dict[str, Any]


def _elu(alpha: float) -> Expr:
    return call("if_less", X, 0.0, (call("exp", X) - 1.0) * alpha, X)


def _hard_sigmoid(alpha: float, beta: float) -> Expr:
    return clamp(X * alpha + beta, 0.0, 1.0)


def _gelu(approximate: str) -> Expr:
    if approximate == "tanh":
        return X * call("sigmoid", X * (X * X * 0.044715 + 1.0) * math.sqrt(8 / math.pi))
    return X * 0.5 * (call("erf", X * math.sqrt(0.5)) + 1.0)


# Float functions of one input. Recurrent layers name their activations from this table too.
ACTIVATIONS: dict[str, Callable[[Attributes], Expr]] = {
    "Affine": lambda a: X * a.get("alpha", 1.0) + a.get("beta", 0.0),
    "Elu": lambda a: _elu(a.get("alpha", 1.0)),
    "Gelu": lambda a: _gelu(a.get("approximate", "none")),
    "HardSigmoid": lambda a: _hard_sigmoid(a.get("alpha", 0.2), a.get("beta", 0.5)),
    "HardSwish": lambda a: X * _hard_sigmoid(1 / 6, 0.5),
    "LeakyRelu": lambda a: call("if_less", X, 0.0, X * a.get("alpha", 0.01), X),
    "Relu": lambda a: call("max", X, 0.0),
    "ScaledTanh": lambda a: call("tanh", X * a.get("beta", 1.0)) * a.get("alpha", 1.0),
    "Selu": lambda a: _elu(a.get("alpha", 1.6732632)) * a.get("gamma", 1.050701),
    "Sigmoid": lambda a: call("sigmoid", X),
    "Softplus": lambda a: SOFTPLUS,
    "Softsign": lambda a: X / (call("abs", X) + 1.0),
    "Tanh": lambda a: call("tanh", X),
    "ThresholdedRelu": lambda a: call("if_less", a.get("alpha", 1.0), X, X, 0.0),
}

_PLAIN: dict[str, Expr] = {
    **{
        name: call(name.lower(), X)
        for name in ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Not", "Round", "Sin", "Sqrt"]
    },
    **{name: call(name.lower(), X, Y) for name in ["Add", "And", "Div", "Equal", "Less", "Mul", "Or", "Sub"]},
    "Greater": call("less", Y, X),
    "GreaterOrEqual": call("less_equal", Y, X),
    "LessOrEqual": call("less_equal", X, Y),
    "Where": call("where", X, Y, Z),
    "Xor": call("not", call("equal", X, Y)),
}


def _retyped(expr: Expr, dtype: DType) -> Expr:
    """`expr` with its literals in `dtype`."""
    return expr.map_terms(lambda term: Literal(term.value, dtype) if isinstance(term, Literal) else term)


@lowers(*ACTIVATIONS.keys() - {"Affine", "ScaledTanh"})
def _activation(node: OnnxNode, b: Builder) -> Value:
    return b.map(_retyped(ACTIVATIONS[node.op_type](node.attributes), node[0].dtype), node[0])


@lowers(*_PLAIN)
def _plain(node: OnnxNode, b: Builder) -> Value:
    return b.map(_PLAIN[node.op_type], *node.present)


@lowers("PRelu")
def _prelu(node: OnnxNode, b: Builder) -> Value:
    return b.map(call("if_less", X, Literal(0, node[0].dtype), X * Y, X), node[0], node[1])


@lowers("Reciprocal")
def _reciprocal(node: OnnxNode, b: Builder) -> Value:
    return b.map(Literal(1, node[0].dtype) / X, node[0])


@lowers("Sign")
def _sign(node: OnnxNode, b: Builder) -> Value:
    zero, one = (Literal(value, node[0].dtype) for value in (0, 1))
    return b.map(call("if_less", zero, X, one, call("if_less", X, zero, call("neg", one), X)), node[0])


@lowers("Pow")
def _pow(node: OnnxNode, b: Builder) -> Value:
    base, exponent = node[0], node[1]
    if exponent.is_constant and exponent.type.size == 1 and exponent.type.rank <= base.type.rank:
        cheaper = {1: X, 2: X * X, 3: X * X * X, 0.5: call("sqrt", X)}.get(exponent.array.item())
        if cheaper and base.dtype.kind == "f":
            return b.map(cheaper, base)
    wide = F32 if base.dtype == F32 else DTYPES["f64"]
    operands = [x if value.dtype == wide else cast(x, wide) for x, value in ((X, base), (Y, exponent))]
    power = call("pow", *operands)
    return b.map(power if base.dtype == wide else cast(power, base.dtype), base, exponent)


@lowers("Sum", "Mean", "Max", "Min")
def _variadic(node: OnnxNode, b: Builder) -> Value:
    step = call(node.op_type.lower(), X, Y) if node.op_type in ("Max", "Min") else X + Y
    total = functools.reduce(lambda left, right: b.map(step, left, right), node.present)
    return b.map(X / Literal(len(node.present), total.dtype), total) if node.op_type == "Mean" else total


@lowers("Clip")
def _clip(node: OnnxNode, b: Builder) -> Value:
    x = node[0]
    for index, name, function in ((1, "min", "max"), (2, "max", "min")):
        bound = constant(node.get(name), x.dtype) if name in node.attributes else node.optional(index)
        if bound is not None:
            x = b.map(call(function, X, Y), x, b.reshape(bound, ()))
    return x


@lowers("Cast", "CastLike")
def _cast(node: OnnxNode, b: Builder) -> Value:
    dtype = numpy_dtype(node.get("to")) if node.op_type == "Cast" else node[1].dtype
    TensorType((), dtype)  # refuses the types that the IR lacks
    return node[0] if node[0].dtype == dtype else b.map(cast(X, dtype), node[0])


@lowers("Identity", "Dropout")
def _identity(node: OnnxNode, b: Builder) -> Value:
    training = node.known(2, "training_mode")
    require(training is None or not training.any(), "it is in training mode; export the model for inference")
    return node[0]
