"""What the forms of attention share. Heads are [batch, heads, positions, size]."""

from collections.abc import Sequence

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, Y, Z, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Broadcast, Gather, MatMul, Softmax

Adjustment = tuple[Expr, *tuple[Value, ...]]  # a function of the scores, and its other operands


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """From [batch, positions, heads * size]."""
    require(x.type.rank == 3 and x.type.size and x.shape[2] % heads == 0, f"{x.type} does not hold {heads} heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, size = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def rotated(b: Builder, x: Value, places: Value, cosines: Value, sines: Value, is_interleaved: bool) -> Value:
    """Turns pairs of each head's leading entries by the angles of `places`, which are [batch or 1, positions]."""
    (batch, heads, length, size), pairs = x.shape, cosines.shape[-1] if cosines.shape else 0
    fits = cosines.type.rank == 2 and cosines.type == sines.type and 0 < 2 * pairs <= size
    require(fits, f"{cosines.type} and {sines.type} are not the angles of heads of size {size}")
    partners = (np.arange(2 * pairs) ^ 1) if is_interleaved else np.roll(np.arange(2 * pairs), pairs)
    own = np.arange(2 * pairs) // 2 if is_interleaved else np.arange(2 * pairs) % pairs
    at = b.reshape(places, (places.shape[0], 1, length))
    cosine, sine = (pick(b, b.apply(Gather(0), table, at), 3, own) for table in (cosines, sines))
    sine = b.map(X * Y, sine, constant(np.sign(np.arange(2 * pairs) - partners), x.dtype))
    front = b.take(x, 3, 0, 2 * pairs)
    paired = b.reshape(front, (batch, heads, length, *((pairs, 2) if is_interleaved else (2, pairs))))
    others = b.reshape(pick(b, paired, 4 if is_interleaved else 3, np.array([1, 0])), front.shape)
    turned = b.map(X + Y * Z, b.map(X * Y, front, cosine), others, sine)
    return b.concat([turned, b.take(x, 3, 2 * pairs, size - 2 * pairs)], 3) if 2 * pairs < size else turned


def attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    scale: float,
    adjustments: Sequence[Adjustment],
    sinks: Value | None = None,
) -> Value:
    """Gives [batch, positions, heads * size]. Adjacent heads of the query may share one of key and value.

    A `scale` of 0 means the usual one. `sinks` are a further score for each head, which has no value.
    """
    (batch, heads, length, size), (_, groups, keys, _) = query.shape, key.shape
    fits = key.shape == (batch, groups, keys, size) and value.shape[:3] == key.shape[:3] and key.type.size
    require(fits and heads % groups == 0, f"the heads {query.type}, {key.type} and {value.type} do not fit each other")
    shape, stacked = (batch, heads, length, keys), (batch, groups, heads // groups * length)
    query = b.map(X * Literal(scale or size**-0.5, query.dtype), query)
    scores = b.reshape(b.apply(MatMul(), b.reshape(query, (*stacked, size)), b.move_axis(key, 3, 2)), shape)
    for expr, *operands in adjustments:
        scores = b.map(expr, scores, *operands)
        require(scores.shape == shape, f"a mask or a bias does not fit the scores {list(shape)}")
    if sinks:
        column = b.apply(Broadcast((*shape[:3], 1)), b.reshape(sinks, (heads, 1, 1)))
        scores = b.concat([scores, column], 3)
    weights = b.take(b.apply(Softmax(), scores), 3, 0, keys)
    mixed = b.apply(MatMul(), b.reshape(weights, (*stacked, keys)), value)
    return merge_heads(b, b.reshape(mixed, (*shape[:3], value.shape[3])))


def hidden_where(condition: Expr, *operands: Value) -> Adjustment:
    """`condition` reads its operands from `$1` on."""
    return (call("where", condition, -np.inf, X), *operands)
