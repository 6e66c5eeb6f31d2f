"""onnxruntime's normalisations, with the sums and look-ups that it fuses into them."""

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call, cast, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import accepts, one_of, positive, ranked, shaped, single
from alohac.ir.onnx_import.fused import biased
from alohac.ir.onnx_import.indexing import positions
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as, lowers, normalized_axis
from alohac.ir.ops import Reduce
from alohac.ir.types import F32, I32

_FUSED_EPSILON = 1e-12


def _rms_norm(b: Builder, x: Value, gain: Value, axis: int, epsilon: float) -> list[Value]:
    """With the reciprocal of the root mean square."""
    square = b.apply(Reduce("mean", tuple(range(axis, x.type.rank))), b.map(X * X, x))
    factor = b.map(Literal(1, x.dtype) / call("sqrt", X + Literal(epsilon, x.dtype)), square)
    y = b.map(X * Y, b.map(X * Y, x, factor), gain)
    require(y.shape == x.shape, f"{gain.type} is no scale for {x.type}")
    return [y, factor]


def _layer_norm(node: OnnxNode, b: Builder, x: Value, gain: Value, shift: Value | None) -> Value:
    epsilon = single(node, "epsilon", _FUSED_EPSILON)
    return lower_as(node, b, "LayerNormalization", x, gain, shift, axis=-1, epsilon=epsilon)


@lowers("SimplifiedLayerNormalization")
def _simplified_layer_norm(node: OnnxNode, b: Builder) -> list[Value]:
    accepts(node, 2, "axis", "epsilon", "stash_type")
    axis = normalized_axis(single(node, "axis", -1), node[0].type.rank)
    return _rms_norm(b, node[0], node[1], axis, single(node, "epsilon", 1e-5))


@lowers("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_layer_norm(node: OnnxNode, b: Builder) -> list[Value | None]:
    """The statistics, which only training reads, are left out."""
    is_simplified = "Simplified" in node.op_type
    bias = 3 if is_simplified else 4
    accepts(node, bias + 1, "epsilon")
    x = ranked(node, 0, 2, 3)
    total = b.map(X + Y, biased(node, b, x, bias), shaped(node, 1, x.shape, x.shape[-2:], (1, *x.shape[-2:])))
    total = b.reshape(total, x.shape)
    gain = shaped(node, 2, x.shape[-1:])
    if is_simplified:
        y, _ = _rms_norm(b, total, gain, x.type.rank - 1, single(node, "epsilon", _FUSED_EPSILON))
    else:
        y = _layer_norm(node, b, total, gain, node.optional(3) and shaped(node, 3, gain.shape))
    return [y, None, None, total]


@lowers("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization")
def _embed_layer_norm(node: OnnxNode, b: Builder) -> list[Value]:
    """Gives the normalised embeddings, the length of each sequence by its mask, and the embeddings."""
    is_quantized = node.op_type.startswith("Q")
    accepts(node, 18 if is_quantized else 9, "epsilon", "mask_index_type")
    (batch, length), width = ranked(node, 0, 2).shape, ranked(node, 2, 2).shape[1]

    def real(x: Value, index: int) -> Value:
        """The scales of inputs 2 to 6 follow the mask, and their zero points come last."""
        if not is_quantized:
            return x
        scale, zero = (b.reshape(node[index + offset], ()) for offset in (6, 11))
        return b.map((cast(X, F32) - cast(Y, F32)) * Z, x, zero, scale)

    def embedded(table: int, ids: Value) -> Value:
        rows = shaped(node, table, (*node[table].shape[:1], width))
        return real(lower_as(node, b, "Gather", rows, ids, axis=0), table)

    has_places = node.optional(8) and not is_quantized
    places = shaped(node, 8, (batch, length), (1, length)) if has_places else positions(length, 1, 2)
    total = b.map(X + Y, embedded(2, node[0]), embedded(3, places))
    if node.optional(1):
        total = b.map(X + Y, total, embedded(4, shaped(node, 1, (batch, length))))
    lengths = constant([0] * batch, I32)
    if node.optional(7):
        counted = b.map(cast(call("equal", X, integer(1)), I32), shaped(node, 7, (batch, length)))
        lengths = b.reshape(b.apply(Reduce("sum", (1,)), counted), (batch,))
    gain, shift = (real(shaped(node, index, (width,)), index) for index in (5, 6))
    return [_layer_norm(node, b, total, gain, shift), lengths, total]


@lowers("com.microsoft.GroupNorm")
def _group_norm(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 3, "activation", "channels_last", "epsilon", "groups")
    channels = 3 if single(node, "channels_last", 1) else 1
    x = b.move_axis(ranked(node, 0, 4), channels, 1)
    gain, shift = (shaped(node, index, x.shape[1:2]) for index in (1, 2))
    settings = {"num_groups": positive(node, "groups"), "epsilon": single(node, "epsilon", 1e-5)}
    y = b.move_axis(lower_as(node, b, "GroupNormalization", x, gain, shift, **settings), 1, channels)
    return b.map(X * call("sigmoid", X), y) if one_of(node, "activation", 0, (0, 1)) else y
