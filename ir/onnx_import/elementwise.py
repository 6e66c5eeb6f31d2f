"""Activations, arithmetic and comparisons."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import SOFTPLUS, Expr, Literal, X, Y, Z, call, cast, clamp
from alohac.ir.functions import LIBRARY_FUNCTIONS
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import Broadcast
from alohac.ir.types import BOOL, F32, F64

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
    "Celu": lambda a: _elu(1.0).of(X / a.get("alpha", 1.0)) * a.get("alpha", 1.0),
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
    **{name.capitalize(): call(name, X) for name in ("abs", "erf", "neg", "not", "round", *LIBRARY_FUNCTIONS)},
    **{f"Bitwise{name.title()}": call(f"bit_{name}", X, Y) for name in ("and", "or", "xor")},
    **{name: call(name.lower(), X, Y) for name in ["Add", "And", "Div", "Equal", "Less", "Mul", "Or", "Sub"]},
    "Greater": call("less", Y, X),
    "GreaterOrEqual": call("less_equal", Y, X),
    "IsNaN": call("not", call("equal", X, X)),
    "LessOrEqual": call("less_equal", X, Y),
    "Where": call("where", X, Y, Z),
    "Xor": call("not", call("equal", X, Y)),
}


@lowers(*ACTIVATIONS.keys() - {"Affine", "ScaledTanh"})
def _activation(node: OnnxNode, b: Builder) -> Value:
    if node.op_type == "Relu":  # which also takes integers
        return b.map(call("max", X, Literal(0, node[0].dtype)), node[0])
    return float_map(b, ACTIVATIONS[node.op_type](node.attributes), node[0])


@lowers(*_PLAIN.keys() - {"Log"})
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
    wide = F32 if base.dtype == F32 else F64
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


@lowers("Mod")
def _mod(node: OnnxNode, b: Builder) -> Value:
    rest, zero = call("rem", X, Y), Literal(0, node[0].dtype)
    if node.get("fmod") or node[0].dtype.kind == "u":
        return b.map(rest, node[0], node[1])
    # The divisor's sign, also for a zero.
    rising = call("if_less", X, zero, X + Y, call("abs", X))
    falling = call("if_less", zero, X, X + Y, call("neg", call("abs", X)))
    return b.map(call("if_less", Y, zero, falling, rising), b.map(rest, node[0], node[1]), node[1])


@lowers("BitShift")
def _bit_shift(node: OnnxNode, b: Builder) -> Value:
    require(node.get("direction") in ("LEFT", "RIGHT"), "its direction must be LEFT or RIGHT")
    return b.map(call(f"bit_{node.get('direction').lower()}", X, Y), node[0], node[1])


@lowers("BitwiseNot")
def _bitwise_not(node: OnnxNode, b: Builder) -> Value:
    return b.map(call("neg", X) - Literal(1, node[0].dtype), node[0])


@lowers("IsInf")
def _is_inf(node: OnnxNode, b: Builder) -> Value:
    """Nothing equals NaN."""
    signs = (("detect_positive", math.inf), ("detect_negative", -math.inf))
    tests = (call("equal", X, Literal(end if node.get(name, 1) else math.nan, node[0].dtype)) for name, end in signs)
    return b.map(call("or", *tests), node[0])


@lowers("Dropout")
def _dropout(node: OnnxNode, b: Builder) -> list[Value]:
    training = node.known(2, "training_mode")
    if training is not None and training.any():
        ratio = node.known(1, "ratio")
        require(ratio is not None and not ratio.any(), "it is random in training mode; export the model for inference")
    return [node[0], b.apply(Broadcast(node[0].shape), constant(1, BOOL if node.opset >= 10 else node[0].dtype))]
