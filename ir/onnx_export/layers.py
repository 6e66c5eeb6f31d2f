"""Layers with weights as ONNX nodes."""

import numpy as np
import onnx
from onnx import helper

from alohac.ir.errors import IRError, require
from alohac.ir.expr import X
from alohac.ir.graph import Node, Value
from alohac.ir.onnx_export.writer import Writer, channels_first
from alohac.ir.onnx_import.elementwise import ACTIVATIONS
from alohac.ir.ops import Conv, Dequantize, Linear, Recurrent, Weights
from alohac.ir.ops.recurrent import GATES
from alohac.ir.rewrite import made_by
from alohac.ir.types import F32, I32, Array, narrowed

_INT4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)


def _dequantized(w: Writer, integers: Array, steps: Array, axis: int = 0) -> str:
    steps = steps.astype(F32).reshape(-1)
    steps = steps[0, ...] if (steps == steps[0]).all() else steps
    return w.add("DequantizeLinear", integers, steps, np.zeros(steps.shape, integers.dtype), axis=axis)


def _integers(weights: Value) -> tuple[Array, Array] | None:
    found = made_by(weights, Weights)
    if not found:
        return None
    integers, steps = (value.array for value in found[0].inputs)
    return integers.astype(_INT4) if found[1].bits == 4 else integers, steps


def _bias(w: Writer, node: Node, steps: Array) -> str:
    """In the accumulator's steps, which runtimes need to fuse the layer, unless those are too fine or too coarse."""
    source, bias = made_by(node.inputs[0], Dequantize), node.inputs[2].array
    if source:
        scale = steps.reshape(-1) * np.float32(source[1].scale)
        whole = np.rint(bias / scale.astype(np.float64))
        if np.abs(whole).max() < 2**30 and (np.abs(whole).max() >= 16 or not bias.any()):
            return _dequantized(w, whole.astype(I32), scale)
    return w.constant(bias)


def export_linear(w: Writer, node: Node, op: Linear) -> None:
    (x, weights, bias, *_), planar = node.inputs, isinstance(op, Conv)
    require(op.then == X and x.dtype == F32, "a fused or integer layer cannot be exported")
    if found := _integers(weights):
        integers = found[0].transpose(channels_first(found[0].ndim)) if planar else found[0]
        operands = _dequantized(w, integers, found[1]), _bias(w, node, found[1])
    else:
        operands = w.name(weights, planar), w.name(bias)
    if isinstance(op, Conv):
        attributes = {"strides": op.strides, "dilations": op.dilations, "pads": op.pads, "group": op.groups}
        w.define(node.output, w.add("Conv", w.name(x, not op.planar), *operands, **attributes), planar=True)
    elif x.type.rank == 2:
        w.define(node.output, w.add("Gemm", w.name(x), *operands, transB=1))
    else:
        rows = w.add("Reshape", w.name(x), (-1, x.shape[-1]))
        w.define(node.output, w.add("Reshape", w.add("Gemm", rows, *operands, transB=1), node.output.shape))


def _activation_names(op: Recurrent) -> list[str]:
    known = {make({}): name for name, make in ACTIVATIONS.items()}
    roles = {"rnn": [op.candidate], "lstm": [op.gate, op.candidate, op.squash]}.get(op.cell, [op.gate, op.candidate])
    if not all(role in known for role in roles):
        raise IRError("a recurrent layer with a clip or with activation parameters cannot be exported")
    return [known[role] for role in roles]


def export_recurrent(w: Writer, node: Node, op: Recurrent) -> None:
    x, weights, bias, *rest = node.inputs
    found, width, (batch, units), gates = _integers(weights), x.shape[-1], node.output.shape, GATES[op.cell]
    require(x.dtype == F32 and bias.is_constant and (found or weights.is_constant), "its weights must be constant")

    def matrix(columns: slice) -> str:
        if not found:
            return w.constant(weights.array[..., columns].reshape(1, gates * units, -1))
        steps = np.broadcast_to(found[1], weights.shape)[..., columns.start]
        return _dequantized(w, narrowed(found[0][..., columns]).reshape(1, gates * units, -1), steps, axis=1)

    biases = np.zeros((2 * gates, units), F32)
    biases[:gates] = bias.array[:gates]
    if op.cell == "gru_reset_after":
        biases[-1] = bias.array[-1]
    shapes = [(1, batch, units), (1, batch, units), (1, 3 * units)]
    others = [w.add("Reshape", w.name(value), shape) for value, shape in zip(rest, shapes, strict=False)]
    sequence, *states = w.add_many(
        1 + len(op.states),
        op.cell.partition("_")[0].upper(),
        *(
            w.name(x),
            matrix(slice(0, width)),
            matrix(slice(width, None)),
            w.constant(biases.reshape(1, -1)),
            "",
            *others,
        ),
        hidden_size=units,
        direction="reverse" if op.reverse else "forward",
        activations=_activation_names(op),
        linear_before_reset=1 if op.cell == "gru_reset_after" else (),
    )
    for value, name in zip(node.outputs, [*states, sequence], strict=False):
        w.define(value, w.add("Reshape", name, value.shape))
