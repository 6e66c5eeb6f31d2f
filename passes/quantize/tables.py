"""Functions of one integer tensor as tables, and softmax on top of them."""

from collections.abc import Callable

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import Expr, Lookup, X, Y, cast, integer
from alohac.ir.formats import Format
from alohac.ir.graph import Value
from alohac.ir.ops import Reduce
from alohac.ir.types import F32, I16, I32, Array, integer_range
from alohac.passes.quantize.fixed_point import NoIntegerFormError, Scaled

_MAX_SEGMENT_BITS = 12
_PROBABILITY = Format("i16", 2**-15, 0, 0, 32767)
_MAX_SOFTMAX_LENGTH = 2**15


def tabulate(
    function: Callable[[Array], Array],
    index: Expr,
    low: int,
    high: int,
    tolerance: float = 2**-12,
    least_segment_bits: int = 8,
) -> Expr:
    """`function` from integers to 16-bit integers, over `low` to `high`.

    More than 256 inputs are interpolated, to within `tolerance` of the range of the results.
    """
    inputs = np.arange(low, high + 1, dtype=I32)
    with np.errstate(all="ignore"):
        wanted = function(inputs).astype(I32)
        for segment_bits in range(least_segment_bits, _MAX_SEGMENT_BITS + 1):
            bits = max(0, (high - low).bit_length() - segment_bits)
            table = function(np.arange(low, high + (1 << bits), 1 << bits, dtype=I32))
            lookup = Lookup(X - integer(low) if low else X, bits, tuple(table.tolist()))
            if np.abs(lookup.evaluate([inputs]) - wanted).max() <= max(1.0, tolerance * np.ptp(wanted)):
                return lookup.of(index)
    raise NoIntegerFormError


def table_map(b: Builder, expr: Expr, x: Scaled, result: Format) -> Value:
    """A float function of one 8- or 16-bit tensor."""
    source = x.format
    if source is None or source.dtype == I32 or integer_range(result.dtype)[1] > 32767:
        raise NoIntegerFormError

    def function(integers: Array) -> Array:
        return result.quantize(np.broadcast_to(expr.evaluate([source.dequantize(integers)]), integers.shape))

    return b.map(cast(tabulate(function, cast(X, I32), source.low, source.high), result.dtype), x.integers)


def softmax(b: Builder, x: Scaled) -> Scaled:
    """The exponential of each distance from the row's maximum comes from a table."""
    if x.format is None or x.format.dtype == I32 or x.integers.shape[-1] > _MAX_SOFTMAX_LENGTH:
        raise NoIntegerFormError
    scale, last = x.format.scale, (x.integers.type.rank - 1,)
    reach = max(1, min(x.format.high - x.format.low, int(np.ceil(16 * np.log(2) / scale))))  # beyond, it is zero

    def power(distance: Array) -> Array:
        return _PROBABILITY.quantize(np.exp(-scale * distance).astype(F32))

    largest = b.apply(Reduce("max", last), x.integers)
    powers = b.map(cast(tabulate(power, cast(Y, I32) - cast(X, I32), 0, reach), I16), x.integers, largest)
    shares = b.map((cast(X, I32) * integer(2**15) + (Y >> 1)) / Y, powers, b.apply(Reduce("sum", last), powers))
    return Scaled(shares, np.asarray(2.0**-15), np.zeros(()), np.asarray(2.0**15))
