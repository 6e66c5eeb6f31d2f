"""Moves quantized LSTMs and RNNs to MLI's cells."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from alohac.backends.targets.arc_mli.banks import Banks
from alohac.ir.builder import Builder
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Dequantize, Quantize, Recurrent, ShiftRecurrent, Slice
from alohac.ir.ops.recurrent import SIGMOID, TANH
from alohac.ir.ops.shift_recurrent import STATE_FRACTION
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I8, I16, Array, DType
from alohac.passes.offload.fixed_engine import fitting_shift
from alohac.passes.quantize.integerize import integer_weights
from alohac.passes.quantize.marks import format_of

SUM_BITS = {I8: 32, I16: 40}  # by the type of the weights
_GATE_ORDER = {"rnn": [0], "lstm": [0, 3, 2, 1]}  # MLI's, among ONNX's
_MOST_MEMORY_BITS = 7  # before the point
_LEAST_STATE_FRACTION = 3  # of the weights


def window_elements(units: int, width: int, steps: int) -> int:
    return 6 * units + steps * (width + units)


def cell_refusal(node: Node, banks: Banks) -> str | None:
    op, (x, weights) = node.op, node.inputs[:2]
    assert isinstance(op, Recurrent)
    if op.cell not in _GATE_ORDER or len(node.inputs) == 6:
        return "MLI has no GRU, and no peepholes"
    if x.shape[1] != 1:
        return "MLI's cells take one sequence at a time"
    gates, units, _ = weights.shape
    if (
        2 * (weights.type.size + gates * units) > banks.weight_window
        or 2 * window_elements(units, x.shape[2], 1) > banks.y
    ):
        return "MLI's cells need all their weights and states in XY memory at once"
    return None


def offload_cells(graph: Graph, banks: Banks) -> Graph:
    return rewrite(graph, partial(_offload, banks))


def _rounded(
    op: ShiftRecurrent, dtype: DType, weights: Array, bias: Array, width: int
) -> tuple[ShiftRecurrent, Array, Array] | None:
    """The input's weights, which are for its integers, get a scale of their own from its nominal format."""
    of_input, of_state = np.split(weights, [width], axis=-1)
    input_most = fitting_shift(of_input, dtype)
    for fraction in range(min(fitting_shift(of_state, dtype), input_most, 24), _LEAST_STATE_FRACTION, -1):
        nominal = min(input_most - fraction, STATE_FRACTION)
        bias_fraction = min(fitting_shift(bias, dtype), nominal + fraction)
        if not max(0, nominal + fraction - 31) <= bias_fraction:
            continue
        parts = np.ldexp(of_input, nominal + fraction), np.ldexp(of_state, fraction)
        integers, whole_bias = (
            np.rint(np.concatenate(parts, axis=-1)).astype(dtype),
            np.rint(np.ldexp(bias, bias_fraction)).astype(dtype),
        )
        fitted = replace(op, input_fraction=nominal, weight_fraction=fraction, bias_fraction=bias_fraction)
        if fitted.sum_bits(width, integers, whole_bias) <= SUM_BITS[dtype]:
            return fitted, integers, whole_bias
        if dtype == I8:  # bytes have no bit to give up
            break
    return None


def _in_time_order(b: Builder, x: Value, reverse: bool) -> Value:
    return b.apply(Slice((x.shape[0] - 1, 0), x.shape, (-1, 1)), x) if reverse else x


def _offload(banks: Banks, node: Node, b: Rewriter) -> Sequence[Value] | None:
    op = node.op
    if not (
        isinstance(op, Recurrent)
        and node.inputs[0].dtype == F32
        and (op.gate, op.candidate, op.squash) == (SIGMOID, TANH, TANH)
    ):
        return None
    found, source = integer_weights(node), format_of(node.inputs[0])
    if not (found and source) or cell_refusal(node, banks) or (source := source.stored_as(I16)).zero_point:
        return None
    (time, _, width), units, order = node.inputs[0].shape, node.output.shape[1], _GATE_ORDER[op.cell]
    weights, bias = (found[0].array * found[1])[order], node.inputs[2].array[order].astype(np.float64)
    weights[..., :width] *= np.float32(source.scale)
    # Each step adds at most 1 to the memory.
    reach = time + np.abs(node.inputs[4].array).max() if node.inputs[-1].is_constant and op.cell == "lstm" else math.inf
    starts_high = node.inputs[-1].is_constant and np.abs(node.inputs[-1].array).max() > 2**_MOST_MEMORY_BITS
    if op.cell == "lstm" and (starts_high or (time > 2**_MOST_MEMORY_BITS and b.uses[node.outputs[1]])):
        return None  # its saturation would show
    memory_fraction = STATE_FRACTION - math.ceil(min(math.log2(reach), _MOST_MEMORY_BITS))
    plain = ShiftRecurrent("lstm" if op.cell == "lstm" else "rnn", 0, 0, 0, memory_fraction, op.sequence)
    attempts = (_rounded(plain, dtype, weights, bias, width) for dtype in [I8] * (found[2] <= 8) + [I16])
    if not (fitted := next(filter(None, attempts), None)):
        return None
    formats = [Format.whole(I16, 2.0**-fraction) for fraction in (STATE_FRACTION, memory_fraction)]
    x = _in_time_order(b, b.reshape(b.apply(Quantize.of(source), node.inputs[0]), (time, width)), op.reverse)
    states = [
        b.reshape(b.apply(Quantize.of(own), state), (units,))
        for state, own in zip(node.inputs[3:], formats, strict=False)
    ]
    history, *memory = b.emit(fitted[0], x, constant(fitted[1]), constant(fitted[2]), *states)
    results = [
        b.take(history, 0, history.shape[0] - 1, 1),
        *memory,
        *[_in_time_order(b, history, op.reverse)] * op.sequence,
    ]
    return [
        b.apply(Dequantize.of(formats[result in memory]), b.reshape(result, old.shape))
        for result, old in zip(results, node.outputs, strict=True)
    ]
