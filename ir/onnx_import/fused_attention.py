"""onnxruntime's attention operators and rotary embedding."""

import itertools

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import X, Y, Z, call, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import accepts, numbers, one_of, positive, ranked, shaped, single
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.fused import biased
from alohac.ir.onnx_import.fused_quantized import scaled_product
from alohac.ir.onnx_import.heads import Adjustment, attend, hidden_where, merge_heads, rotated, split_heads
from alohac.ir.onnx_import.indexing import clamped, positions
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as, lowers
from alohac.ir.ops import Broadcast, Pad
from alohac.ir.types import I64

_COMMON = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_NEVER_SET = ("do_rotary", "past_present_share_buffer")
_FARTHEST = 2**30  # of positions, so that sums of them do not overflow


def _parts(b: Builder, x: Value, widths: list[int]) -> list[Value]:
    """Along the last axis."""
    require(min(widths) > 0 and (sum(widths),) == x.shape[-1:], f"{x.type} does not hold parts of {widths}")
    starts = itertools.accumulate(widths, initial=0)
    return [b.take(x, x.type.rank - 1, start, width) for start, width in zip(starts, widths, strict=False)]


def _padding(node: OnnxNode, b: Builder, index: int, batch: int, length: int, keys: int) -> Value:
    """What is added to the scores, from flags for the keys, or from their ends and perhaps their starts."""
    mask = shaped(node, index, (batch,), (2 * batch,), (batch, keys), (batch, length, keys))
    mask, filler = clamped(b, mask, 0, keys), single(node, "mask_filter_value", -10000.0)
    if mask.type.rank > 1:
        flags = b.reshape(mask, (batch, 1, mask.type.size // (batch * keys), keys))
        return b.map(call("where", call("less", integer(0), X), 0.0, filler), flags)
    ends, *starts = (b.reshape(part, (batch, 1, 1, 1)) for part in _parts(b, mask, [batch] * (mask.shape[0] // batch)))
    inside = call("and", call("less", X, Y), call("less_equal", Z, X)) if starts else call("less", X, Y)
    return b.map(call("where", inside, 0.0, filler), positions(keys, 3, 4), ends, *starts)


def _masked_attention(node: OnnxNode, b: Builder, heads: list[Value], past: int, mask: int, bias: int | None) -> Value:
    """`heads` are the query, and the key and value with their `past` positions. The others are inputs' numbers."""
    query, key, value = heads
    (batch, _, length, _), keys = query.shape, key.shape[2]
    adjustments: list[Adjustment] = []
    if node.optional(mask):
        adjustments.append((X + Y, _padding(node, b, mask, batch, length, keys)))
    if bias and node.optional(bias):
        adjustments.append((X + Y, ranked(node, bias, 4)))
    if single(node, "unidirectional", 0) and length > 1:
        is_later = call("less", Y + integer(past), Z)
        adjustments.append(hidden_where(is_later, positions(length, 2, 4), positions(keys, 3, 4)))
    return attend(b, query, key, value, single(node, "scale", 0.0), adjustments)


def _self_attention(
    node: OnnxNode, b: Builder, projected: Value, mask: int, past: int, bias: int | None
) -> list[Value | None]:
    """The past and the present hold key and value in one tensor."""
    for name in _NEVER_SET:
        require(not node.get(name), f"its attribute {name!r} is not supported")
    widths = numbers(node, "qkv_hidden_sizes", I64, 0, 3).tolist() or [projected.shape[2] // 3] * 3
    parts = _parts(b, biased(node, b, projected, 2), widths)
    query, *cached = (split_heads(b, part, positive(node, "num_heads")) for part in parts)
    if earlier := node.optional(past):
        require(earlier.type.rank == 5 and earlier.shape[0] == 2, f"{earlier.type} is not a past key and value")
        cached = [
            b.concat([b.reshape(b.take(earlier, 0, at, 1), earlier.shape[1:]), x], 2) for at, x in enumerate(cached)
        ]
    y = _masked_attention(node, b, [query, *cached], cached[0].shape[2] - query.shape[2], mask, bias)
    return [y, b.concat([b.reshape(x, (1, *x.shape)) for x in cached], 0) if any(node.wanted[1:]) else None]


@lowers("com.microsoft.Attention")
def _attention(node: OnnxNode, b: Builder) -> list[Value | None]:
    accepts(node, 6, *_COMMON, *_NEVER_SET, "qkv_hidden_sizes", "rotary_embedding_dim")
    return _self_attention(node, b, matrix_product(b, ranked(node, 0, 3), ranked(node, 1, 2)), 3, 4, 5)


@lowers("com.microsoft.QAttention")
def _quantized_attention(node: OnnxNode, b: Builder) -> list[Value | None]:
    accepts(node, 9, *_COMMON, *_NEVER_SET)
    operands = ranked(node, 0, 3), ranked(node, 1, 2), node[3], node[4], node.optional(6), node.optional(7)
    return _self_attention(node, b, scaled_product(node, b, *operands), 5, 8, None)


@lowers("com.microsoft.MultiHeadAttention")
def _multi_head_attention(node: OnnxNode, b: Builder) -> list[Value]:
    """A key and a value that are already split into heads take no bias."""
    accepts(node, 8, *_COMMON)
    count, inputs = positive(node, "num_heads"), [ranked(node, 0, 3), ranked(node, 1, 3, 4), ranked(node, 2, 3, 4)]
    widths = [x.type.size // (x.shape[0] * x.shape[-2]) for x in inputs]
    if node.optional(3):
        pairs = zip(inputs, _parts(b, ranked(node, 3, 1), widths), strict=True)
        inputs = [b.map(X + Y, x, bias) if x.type.rank == 3 else x for x, bias in pairs]
    query, *cached = (split_heads(b, x, count) if x.type.rank == 3 else x for x in inputs)
    new = cached[0].shape[2]
    if node.optional(6) or node.optional(7):
        cached = [b.concat([node[6 + at], x], 2) for at, x in enumerate(cached)]
    return [_masked_attention(node, b, [query, *cached], cached[0].shape[2] - new, 4, 5), *cached]


def _places(b: Builder, starts: Value, length: int) -> Value:
    """[batch, length], counting on from each start."""
    return b.map(X + Y, b.reshape(clamped(b, starts, 0, _FARTHEST), (starts.type.size, 1)), positions(length, 1, 2))


@lowers("com.microsoft.RotaryEmbedding")
def _rotary_embedding(node: OnnxNode, b: Builder) -> Value:
    """A lone position is that of the first token. onnxruntime does not use `scale`."""
    accepts(node, 4, "interleaved", "num_heads", "rotary_embedding_dim", "scale", "is_packed_batching")
    require(not node.get("is_packed_batching"), "packed batches are not supported")
    x, turned = ranked(node, 0, 3, 4), single(node, "rotary_embedding_dim", 0)
    tables = [b.take(ranked(node, index, 2), 1, 0, turned // 2 or node[index].shape[1]) for index in (2, 3)]
    if x.type.rank == 3:
        count = positive(node, "num_heads") if turned else max(1, x.shape[2] // (2 * tables[0].shape[1]))
        x = split_heads(b, x, count)
    batch, _, length, _ = x.shape
    places = _places(b, node[1], length) if node[1].type.size == 1 else shaped(node, 1, (batch, length))
    y = rotated(b, x, places, tables[0], tables[1], bool(single(node, "interleaved", 0)))
    return merge_heads(b, y) if node[0].type.rank == 3 else y


def _updated_cache(node: OnnxNode, b: Builder, index: int, new: Value, starts: Value) -> Value:
    """It grows to the total length if that is known when compiling. Otherwise it must have room already."""
    past = node.optional(index) or b.take(new, 2, 0, 0)
    require(past.type.rank == 4, f"{past.type} is not a cache")
    total = int(shaped(node, 6, (), (1,)).array.item()) if node[6].is_constant else 0
    capacity = max(past.shape[2], new.shape[2], total)
    if not past.shape[2] and capacity == new.shape[2]:
        return new
    if not past.shape[2]:
        past = b.apply(Broadcast((*new.shape[:2], capacity, new.shape[3])), constant(0, new.dtype))
    elif capacity > past.shape[2]:
        past = b.apply(Pad((0, 0, 0, 0), (0, 0, capacity - past.shape[2], 0)), past)
    return lower_as(node, b, "TensorScatter", past, new, starts, axis=2)


def _grouped_heads(node: OnnxNode, b: Builder) -> list[Value]:
    counts = [positive(node, "num_heads"), *[positive(node, "kv_num_heads")] * 2]
    if node.optional(1):
        parts = [node[0], node[1], node[2]]
    else:
        parts = _parts(b, node[0], [ranked(node, 0, 3).shape[2] // sum(counts) * count for count in counts])
    heads = [split_heads(b, part, count) for part, count in zip(parts, counts, strict=True)]
    require(len({x.shape[::2] for x in heads}) == 1, "its query, key and value must have the same batch and length")
    return heads


@lowers("com.microsoft.GroupQueryAttention")
def _group_query_attention(node: OnnxNode, b: Builder) -> list[Value]:
    """Input 5 gives the last position of each sequence at run time. One beyond the cache gives NaN."""
    unused = {"qk_output": 0, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE", "causal": 1}
    own = "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved smooth_softmax"
    accepts(node, 12, *own.split(), *unused, "kv_cache_bit_width", "qk_norm_epsilon")
    for name, default in unused.items():
        require(node.get(name, default) == default, f"its attribute {name!r} is supported only as {default!r}")
    query, key, value = _grouped_heads(node, b)
    batch, heads, length, _ = query.shape
    lasts = b.reshape(clamped(b, node[5], 0, _FARTHEST), (batch,))
    starts = b.map(call("max", X - integer(length - 1), integer(0)), lasts)  # a padded prompt starts at 0
    places = _places(b, starts, length)
    if one_of(node, "do_rotary", 0, (0, 1)):
        turns = shaped(node, 9, (batch, length)) if node.optional(9) else places
        is_interleaved = single(node, "rotary_interleaved", 0) == 1
        query, key = (rotated(b, x, turns, node[7], node[8], is_interleaved) for x in (query, key))
    key, value = (_updated_cache(node, b, index, x, starts) for index, x in ((3, key), (4, value)))

    adjustments: list[Adjustment] = []
    if (cap := single(node, "softcap", 0.0)) > 0:
        adjustments.append((call("tanh", X / cap) * cap,))
    if node.optional(10):
        spare = max(0, key.shape[2] - ranked(node, 10, 4).shape[3])
        adjustments.append((X + Y, b.apply(Pad((0, 0, 0, 0), (0, 0, 0, spare)), node[10])))
    is_hidden = call("less", Y, Z)
    if (window := single(node, "local_window_size", -1)) > 0:
        is_hidden = call("or", is_hidden, call("less_equal", Z + integer(min(window, _FARTHEST)), Y))
    adjustments.append(hidden_where(is_hidden, b.reshape(places, (batch, 1, length, 1)), positions(key.shape[2], 3, 4)))
    sinks = shaped(node, 11, (heads,)) if node.optional(11) else None
    if not sinks and single(node, "smooth_softmax", 0) == 1:
        sinks = constant(np.zeros(heads), query.dtype)
    y = attend(b, query, key, value, single(node, "scale", 0.0), adjustments, sinks)
    overflow = b.map(call("where", call("less", X, integer(key.shape[2])), 0.0, np.nan), lasts)
    return [b.map(X + Y, y, b.reshape(overflow, (batch, 1, 1))), key, value]
