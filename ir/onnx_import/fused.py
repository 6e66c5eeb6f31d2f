"""The layers and activations that onnxruntime's optimizers fuse, taken apart again. The passes fuse them anew."""

import math
from typing import Any

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call
from alohac.ir.graph import Value
from alohac.ir.onnx_import.attributes import accepts, numbers, one_of, positive, ranked, shaped, single
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.elementwise import ACTIVATIONS
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as, lowers, normalized_axis
from alohac.ir.ops import Softmax
from alohac.ir.types import F32, I64

_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
_CONV_ACTIVATIONS = {  # with the names of their parameters
    "": (),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}


def biased(node: OnnxNode, b: Builder, x: Value, index: int) -> Value:
    """x plus the optional input `index`, which has an entry for each of its last axis."""
    return b.map(X + Y, x, shaped(node, index, x.shape[-1:])) if node.optional(index) else x


def _window(node: OnnxNode) -> dict[str, Any]:
    axes = ranked(node, 0, 3, 4, 5).type.rank - 2
    lists = {name: numbers(node, name, I64, 0, 2 * axes if name == "pads" else axes).tolist() for name in _WINDOW[1:]}
    return lists | {"auto_pad": single(node, "auto_pad", "NOTSET"), "group": positive(node, "group", 1)}


@lowers("com.microsoft.FusedConv")
def _fused_conv(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 4, *_WINDOW, "group", "activation", "activation_params")
    y = lower_as(node, b, "Conv", node[0], ranked(node, 1, node[0].type.rank), node.optional(2), **_window(node))
    y = b.map(X + Y, y, shaped(node, 3, y.shape)) if node.optional(3) else y
    activation = one_of(node, "activation", "", _CONV_ACTIVATIONS)
    names = _CONV_ACTIVATIONS[activation]
    values = numbers(node, "activation_params", F32, len(names)).tolist() if names else []
    return lower_as(node, b, activation, y, **dict(zip(names, values, strict=True))) if activation else y


@lowers("com.microsoft.NhwcConv", "com.microsoft.NhwcMaxPool")
def _channels_last(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 3, *_WINDOW, "group", "ceil_mode")
    window, x = _window(node), b.move_axis(node[0], -1, 1)
    if node.op_type == "NhwcConv":
        y = lower_as(node, b, "Conv", x, b.move_axis(ranked(node, 1, x.type.rank), -1, 1), node.optional(2), **window)
    else:
        require(window["kernel_shape"] and x.dtype.kind != "b", "it needs a kernel_shape, and numbers")
        y = lower_as(node, b, "MaxPool", x, **window)
    return b.move_axis(y, 1, -1)


@lowers("com.microsoft.FusedGemm")
def _fused_gemm(node: OnnxNode, b: Builder) -> Value:
    parameters = {f"activation_{name}": name for name in ("alpha", "beta", "gamma")}
    accepts(node, 3, "alpha", "beta", "transA", "transB", "activation", *parameters)
    factors = {name: single(node, name, 1.0) for name in ("alpha", "beta")}
    y = lower_as(node, b, "Gemm", node[0], node[1], node.optional(2), **factors)
    given = {name: single(node, own, 0.0) for own, name in parameters.items() if own in node.attributes}
    return b.map(ACTIVATIONS[one_of(node, "activation", "", ACTIVATIONS)](given), y)


@lowers("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 2, "alpha", "transA", "transB", "transBatchA", "transBatchB")

    def operand(x: Value, name: str) -> Value:
        if single(node, f"transBatch{name}", 0):
            require(x.type.rank > 2, f"{x.type} has no batch axes to transpose")
            x = b.move_axis(x, 0, -2)
        return b.move_axis(x, -1, -2) if single(node, f"trans{name}", 0) and x.type.rank > 1 else x

    y, alpha = matrix_product(b, operand(node[0], "A"), operand(node[1], "B")), single(node, "alpha", 1.0)
    return y if alpha == 1 else b.map(X * Literal(alpha, y.dtype), y)


@lowers("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 2)
    approximate = "tanh" if node.op_type == "FastGelu" else "none"
    return lower_as(node, b, "Gelu", biased(node, b, node[0], 1), approximate=approximate)


@lowers("com.microsoft.QuickGelu")
def _quick_gelu(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 1, "alpha")
    alpha = single(node, "alpha", 1.702)
    return b.map(X * call("sigmoid", X if alpha == 1 else X * Literal(alpha, node[0].dtype)), node[0])


@lowers("com.microsoft.BiasAdd")
def _bias_add(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 3)
    return b.map(X + Y + Z, node[0], shaped(node, 1, node[0].shape[-1:]), shaped(node, 2, node[0].shape))


@lowers("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 2)
    x = biased(node, b, ranked(node, 0, 3), 1)
    half, odd = divmod(x.shape[2], 2)
    require(not odd, f"{x.type} has no halves")
    return b.map(X * Y, b.take(x, 2, 0, half), lower_as(node, b, "Gelu", b.take(x, 2, half, half)))


@lowers("com.microsoft.BiasSoftmax")
def _bias_softmax(node: OnnxNode, b: Builder) -> Value:
    """Over every axis from `axis` on. Each row of the bias serves adjacent rows, or the whole bias repeats."""
    accepts(node, 2, "axis", "is_inner_broadcast")
    x, bias = node[0], node[1]
    width = math.prod(x.shape[normalized_axis(single(node, "axis", 1), x.type.rank) :])
    fits = x.type.size and bias.type.size and not (bias.type.size % width or x.type.size % bias.type.size)
    require(fits, f"{bias.type} is no bias for {x.type}")
    rows, repeats = bias.type.size // width, x.type.size // bias.type.size
    if single(node, "is_inner_broadcast", 0):
        parts = b.reshape(x, (rows, repeats, width)), b.reshape(bias, (rows, 1, width))
    else:
        parts = b.reshape(x, (repeats, rows, width)), b.reshape(bias, (rows, width))
    return b.reshape(b.apply(Softmax(), b.map(X + Y, *parts)), x.shape)
