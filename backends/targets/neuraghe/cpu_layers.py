"""The layers that NeuDNN runs on the ARM cores: fully connected ones, and maxima over planes."""

import math
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import braced, initializer
from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel, first_broken
from alohac.backends.targets.neuraghe.kernel import size_arrays
from alohac.ir.builder import Builder
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.op import Op
from alohac.ir.ops import Dense, FixedConv, Map, Pool, ShiftConv
from alohac.ir.ranges import value_range
from alohac.ir.schedule import Run
from alohac.ir.types import I16, ceil_div
from alohac.passes.offload.fixed_engine import fitting_shift
from alohac.passes.offload.legalize import Layer, Limits
from alohac.passes.offload.rounded import Marks, offload_rounded
from alohac.passes.quantize.fixed_point import NoIntegerFormError
from alohac.passes.quantize.marks import selection_chain
from alohac.passes.quantize.rounding import MAX_SUM, largest_sums

_MAX_POOL_TAPS = 3
_LANES = 8  # of 16 bits, in NEON
_CALL = 100  # instructions; like the library's other costs an estimate, because only its emulator runs here


class _FullyConnected:
    """Its sums have 32 bits and its bias has the result's format, so it takes only what it can compute exactly."""

    limits = Limits(1, (1,), vectors=True)

    def formats(self, marks: Marks) -> tuple[Format, Format]:
        if marks.source.dtype != I16 or marks.source.zero_point or not marks.held or marks.held.dtype != I16:
            raise NoIntegerFormError
        return marks.source, Format.whole(I16, marks.in_16_bits()[1].scale)

    def rounded_job(self, b: Builder, marks: Marks, result: Format, layer: Layer) -> Value:
        bias = np.rint(layer.bias + 0.5)  # the shift floors
        for shift in range(min(30, fitting_shift(layer.weights, I16)), -1, -1):
            weights = np.ldexp(layer.weights, shift)
            if (
                layer.shape[1:3] != (1, 1)
                or np.abs(bias).max() > 32767
                or np.abs(weights - np.rint(weights)).max() > 0.01
            ):
                break
            integers = np.rint(weights).astype(I16)
            if (largest_sums(integers, marks.source) + np.ldexp(np.abs(bias), shift)).max() <= MAX_SUM:
                op = FixedConv(shift, shift, "floor", useful_macs=layer.macs)
                sums = b.apply(
                    op, b.reshape(layer.x, (1, layer.x.type.size, 1, 1)), constant(integers), constant(bias, I16)
                )
                return b.reshape(sums, layer.shape)
        raise NoIntegerFormError


def to_fully_connected(graph: Graph) -> Graph:
    return offload_rounded(graph, _FullyConnected(), only=Dense)


@dataclass(frozen=True)
class FullyConnectedKernel(Kernel):
    name = "neudnn_fully_connected"

    def handles(self, op: Op) -> bool:
        return isinstance(op, FixedConv)

    def refusal(self, node: Node) -> str | None:
        op = node.op
        if not isinstance(op, FixedConv):
            return "it is not a fixed_conv"
        x, weights, bias = node.inputs
        rules = {
            "constant 16-bit weights": all(value.is_constant and value.dtype == I16 for value in (weights, bias)),
            "one 16-bit vector": x.dtype == I16
            and x.shape[2:] == weights.shape[1:3] == node.output.shape[2:] == (1, 1),
            "one flooring shift": op == FixedConv(op.shift, op.shift, "floor", useful_macs=op.useful_macs),
        }
        return first_broken(rules, "NeuDNN")

    def cycles(self, node: Node) -> float:
        """A vector of products takes two loads, two widening multiplies and the loop; a sum is then folded."""
        return _CALL + node.output.type.size * (6 * ceil_div(node.inputs[0].type.size, _LANES) + 15)

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, (x, *tables), y = run.node.op, run.node.inputs, run.node.output
        assert isinstance(op, FixedConv)
        named = zip(("weights", "bias"), tables, strict=True)
        fields = {
            name: f"(int16_t *){unit.table(name, t.array, f'{name} of {quoted(run.node.label)}')}" for name, t in named
        }
        layer = initializer(fields | {"in_s": x.type.size, "out_s": y.type.size, "qf": op.shift})
        call = f"fully_connected(&layer, {_tensors(run, unit)}, {x.type.size}, {y.type.size})"
        return braced([f"struct linear_fp16 layer = {layer};", f"if ({call} != OK) return 1;"])


def _tensors(run: Run, unit: Unit) -> str:
    """NeuDNN does not write its input, but declares it writable."""
    return f"(int16_t *)({unit.pointer(run.node.inputs[0])}), {unit.pointer(run.node.output)}"


def _is_never_negative(value: Value) -> bool:
    node = selection_chain(value)[0].producer
    if node and isinstance(node.op, Map):
        return value_range(node.op.expr, [x.dtype for x in node.inputs])[0] >= 0
    return bool(node and isinstance(node.op, ShiftConv) and node.op.relu)


@dataclass(frozen=True)
class MaxPoolKernel(Kernel):
    name = "neudnn_maxpool"

    def handles(self, op: Op) -> bool:
        return isinstance(op, Pool)

    def refusal(self, node: Node) -> str | None:
        op, x = node.op, node.inputs[0]
        if not (isinstance(op, Pool) and op.kind == "max" and x.dtype == I16 and x.shape[3:] == (1,) == x.shape[-1:]):
            return "it is no maximum over 16-bit planes"
        axes = op.axes(x.shape)
        rules = {
            "a window of at most 3x3": all(axis.span == axis.taps <= _MAX_POOL_TAPS for axis in axes),
            "data that zero padding cannot beat": not any(axis.is_padded for axis in axes)
            or (_is_never_negative(x) and all(max(axis.before, axis.after) < axis.taps for axis in axes)),
        }
        return first_broken(rules, "NeuDNN")

    def cycles(self, node: Node) -> float:
        """A vector of a row's results takes a load and a maximum for each tap, a store and the loop."""
        assert isinstance(node.op, Pool)
        planes, rows, width, _ = node.output.shape
        return _CALL + planes * rows * (ceil_div(width, _LANES) * (2 * math.prod(node.op.taps) + 4) + 10)

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, x, y = run.node.op, run.node.inputs[0], run.node.output
        assert isinstance(op, Pool)
        strides, pads = zip(*((axis.stride, axis.before) for axis in op.axes(x.shape)), strict=True)
        sizes = size_arrays(in_s=x.shape[:3], out_s=y.shape[:3], kern_s=op.taps, stride=strides, pad=pads)
        return braced([sizes, f"if (maxpool({_tensors(run, unit)}, in_s, out_s, kern_s, stride, pad) != OK) return 1;"])
