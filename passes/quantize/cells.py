"""Recurrent layers in integers."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import Expr, X
from alohac.ir.formats import Format
from alohac.ir.graph import Node, Value, constant
from alohac.ir.ops import FixedRecurrent, Recurrent
from alohac.ir.ops.fixed_recurrent import MAX_MEMORY, STATE_BITS, SUM_BITS
from alohac.ir.types import F32, I32, Array
from alohac.passes.quantize.fixed_point import NoIntegerFormError
from alohac.passes.quantize.rounding import MAX_SUM, largest_sums
from alohac.passes.quantize.tables import tabulate

HIDDEN = Format("i16", 2**-STATE_BITS, 0, -32767, 32767)
MEMORY = Format("i32", 2**-STATE_BITS, 0, -MAX_MEMORY, MAX_MEMORY)
_REACH = 16  # of an activation's table, on each side of zero


@cache
def _activation(expr: Expr) -> Expr | None:
    """As a table, if it stays within 1 and is flat beyond the table's ends."""

    def real(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.broadcast_to(expr.evaluate([x.astype(F32)]), x.shape)

    ends, far = real(np.array([-_REACH, _REACH])), real(np.array([-1e4, 1e4]))
    if np.abs(ends - far).max() > 1e-4 or np.abs(real(np.linspace(-_REACH, _REACH, 1025))).max() > 1:
        return None
    last = _REACH << SUM_BITS
    try:
        return tabulate(
            lambda sums: HIDDEN.quantize(real(sums / 2**SUM_BITS)),
            X,
            -last,
            last - 1,
            tolerance=2**-8,
            least_segment_bits=10,
        )
    except NoIntegerFormError:
        return None


def fixed_operator(node: Node) -> FixedRecurrent | None:
    """None for peepholes, and for cells whose state may leave -1 to 1."""
    op = node.op
    if not isinstance(op, Recurrent) or op.sum_type != F32 or len(node.inputs) == 6 or not node.inputs[2].is_constant:
        return None
    gate, candidate, squash = map(_activation, (op.gate, op.candidate, op.squash))
    if not (gate and candidate and squash) or (node.inputs[3].is_constant and np.abs(node.inputs[3].array).max() > 1):
        return None
    return FixedRecurrent(op.cell, op.reverse, op.sequence, gate, candidate, squash)


def fixed_layer(
    b: Builder,
    op: FixedRecurrent,
    x: Value,
    x_format: Format,
    weights: Value,
    steps: Array,
    bias: Array,
    *states: Value,
) -> tuple[Value, ...]:
    """`steps` is what a unit of each weight is worth; it may change between a row's input and state parts."""
    width, steps = x.shape[-1], np.broadcast_to(steps, weights.shape).astype(np.float64)
    scales, largest = [], []
    for columns, source in ((slice(0, width), x_format), (slice(width, None), HIDDEN)):
        if np.ptp(steps[..., columns], axis=-1).any():
            raise NoIntegerFormError
        largest.append(largest_sums(weights.array[..., columns].reshape(steps[..., 0].size, -1), source).max())
        scales.append(steps[..., columns.start] * source.scale * 2.0 ** (SUM_BITS + 32))
    shift = max(0, math.ceil(math.log2(scales[0].max())) - 29)
    if max(largest[0] * 2.0**shift, largest[1]) > MAX_SUM:
        raise NoIntegerFormError
    op, scales[0] = replace(op, input_shift=shift), scales[0] / 2**shift
    # Both scaled sums are floored, which loses one step between them on average.
    rows = np.rint(np.concatenate([bias * 2.0**SUM_BITS + 1, *scales]))
    # Each scaled sum then stays below 2^29, which leaves room for the bias and for a doubling.
    if not (np.abs(rows[: len(bias)]).max() < 2**28 and np.abs(rows).max() < 2**30):
        raise NoIntegerFormError
    return b.emit(op, x, weights, constant(rows, I32), *states)
