"""Attention. ONNX's function body copies keys and values for each query head, and makes a causal mask a table."""

import math

import onnx

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Operand, X, Y, Z, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import one_of, positive, ranked, shaped
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.heads import merge_heads, split_heads
from alohac.ir.onnx_import.indexing import positions
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.reduction import softmax
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import MatMul, Pad, Reduce
from alohac.ir.types import BOOL, F64, DType

# Of a score, its key's position, and the first and the last position that its query sees.
_IF_SEEN = call("if_less", Y, Z, -math.inf, call("if_less", Operand(3), Y, -math.inf, X))


def _heads(node: OnnxNode, b: Builder) -> list[Value]:
    """The query, then the key and the value with their past."""
    rank, counts = ranked(node, 0, 3, 4).type.rank, ("q_num_heads", "kv_num_heads", "kv_num_heads")
    heads = [ranked(node, index, rank) for index in range(3)]
    if rank == 3:
        heads = [split_heads(b, x, positive(node, count)) for x, count in zip(heads, counts, strict=True)]
    if node.optional(4) or node.optional(5):
        require(not node.optional(6), "nonpad_kv_seqlen cannot be combined with a past")
        heads[1:] = [b.concat([node[3 + index], heads[index]], 2) for index in (1, 2)]
    query, key, value = heads
    fits = key.shape[::3] == query.shape[::3] and value.shape[:3] == key.shape[:3] and key.type.size
    require(fits and not query.shape[1] % key.shape[1], f"{query.type}, {key.type} and {value.type} do not fit")
    return heads


def _seen_range(node: OnnxNode, b: Builder, batch: int, length: int, keys: int, dtype: DType) -> list[Value]:
    """The first and the last key of each query; nothing if all queries see all keys."""
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    require(min(left, right) >= -1, "a window's size must be -1 or more")
    if node.optional(6):
        end = b.reshape(converted(b, shaped(node, 6, (batch,)), dtype), (batch, 1, 1, 1))
        offset = float_map(b, X - length, end)
    else:
        end, offset = constant(keys, dtype), constant(node[4].shape[2] if node.optional(4) else 0, dtype)
    place, right = b.map(X + Y, positions(length, 2, 4, dtype), offset), 0 if node.get("is_causal") else right
    first = float_map(b, call("max", X - left, 0.0), place) if left >= 0 else constant(0, dtype)
    last = float_map(b, call("min", X, keys) - 1.0, end)
    last = float_map(b, call("min", X + right, Y), place, last) if right >= 0 else last
    sees_all = last.is_constant and not first.array.any() and (last.array == keys - 1).all()
    return [] if sees_all else [first, last]


def _bias(b: Builder, mask: Value, keys: int, dtype: DType) -> Value:
    """A mask that is too short hides the remaining keys."""
    require(1 <= mask.type.rank <= 4 and mask.shape[-1] <= keys, f"the mask {mask.type} does not fit {keys} keys")
    if mask.dtype == BOOL:
        mask = b.map(call("where", X, 0.0, -math.inf), mask)
    mask = b.reshape(converted(b, mask, dtype), (1,) * (4 - mask.type.rank) + mask.shape)
    return b.apply(Pad((0, 0, 0, 0), (0, 0, 0, keys - mask.shape[3]), -math.inf), mask)


def _masked(node: OnnxNode, b: Builder, scores: Value) -> tuple[Value, Value | None]:
    """The scores with their bias, and if some query may see no key, a number for each that is then -inf."""
    (batch, _, length, keys), dtype = scores.shape, scores.dtype
    seen, places = _seen_range(node, b, batch, length, keys, dtype), positions(keys, 3, 4, dtype)
    if mask := node.optional(3):
        bias = _bias(b, mask, keys, dtype)
        bias = float_map(b, _IF_SEEN, bias, places, *seen) if seen else bias
        masked, sight = b.map(X + Y, scores, bias), b.apply(Reduce("max", (3,)), bias)
        require(masked.shape == scores.shape, f"the mask {mask.type} does not fit the scores {list(scores.shape)}")
    elif seen:
        masked = float_map(b, _IF_SEEN, scores, places, *seen)
        sight = float_map(b, call("if_less", Y, X, -math.inf, 0.0), *seen)
    else:
        return scores, None
    return masked, None if sight.is_constant and (sight.array > -math.inf).all() else sight


@lowers("Attention")
def _attention(node: OnnxNode, b: Builder) -> list[Value]:
    """The heads that share a key and a value are stacked as the rows of one product."""
    query, key, value = _heads(node, b)
    (batch, heads, length, size), (_, groups, keys, _) = query.shape, key.shape
    stacked = (batch, groups, heads // groups * length)
    rows = b.reshape(float_map(b, X * node.get("scale", size**-0.5), query), (*stacked, size))
    scores = b.reshape(b.apply(MatMul(), rows, b.move_axis(key, 3, 2)), (batch, heads, length, keys))
    capped = float_map(b, call("tanh", X / cap) * cap, scores) if (cap := node.get("softcap", 0.0)) > 0 else scores
    masked, sight = _masked(node, b, capped)
    wide = F64 if node.get("softmax_precision") == onnx.TensorProto.DOUBLE else masked.dtype
    weights = converted(b, softmax(b, converted(b, masked, wide)), masked.dtype)
    mixed = b.apply(MatMul(), b.reshape(weights, (*stacked, keys)), converted(b, value, weights.dtype))
    y = b.reshape(mixed, (batch, heads, length, value.shape[3]))
    if sight:
        y, weights = (float_map(b, call("if_less", -math.inf, Y, X, 0.0), x, sight) for x in (y, weights))
    stage = (scores, capped, masked, weights)[one_of(node, "qk_matmul_output_mode", 0, range(4))]
    return [merge_heads(b, y) if node[0].type.rank == 3 else y, key, value, stage]
