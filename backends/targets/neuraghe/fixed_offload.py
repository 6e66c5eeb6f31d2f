"""Moves the convolutions of a quantized graph to the engine, with their ReLU and their pool."""

import math
from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.targets.neuraghe.engine import MAX_SHIFT, STRIDES, Engine
from alohac.backends.targets.neuraghe.fitting import Fit, fit
from alohac.ir.builder import Builder
from alohac.ir.expr import X, call
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.op import Op
from alohac.ir.ops import Conv, Dequantize, Map, Pool, Quantize, ShiftConv
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import I16, Ints
from alohac.passes.quantize.integerize import integer_weights
from alohac.passes.quantize.marks import format_of, pair_conversions, selects
from alohac.passes.quantize.ranges import symmetric

_RELU = Map(call("max", X, 0.0))
# The engine saturates partial sums too, and a range that ends at a ReLU says nothing of the negative side.
_HEADROOM = 16


@dataclass(frozen=True)
class _Job:
    op: ShiftConv
    operands: tuple[Value, ...]
    shape: Ints  # of the layer's result, channels first
    result: Format

    def emit(self, b: Builder, label: str) -> Value:
        b.label = label
        planes = b.crop(b.apply(self.op, *self.operands), (0, 0, 0, 0), self.shape)
        return b.apply(Dequantize.of(self.result), b.move_axis(planes, 1, -1))


def offload_fixed(engine: Engine, graph: Graph) -> Graph:
    offloader = _Offloader(engine, graph)
    return rewrite(graph, offloader.convolution, offloader.pool, _drop_relu, pair_conversions)


def _drop_relu(node: Node, b: Rewriter) -> Value | None:
    known = format_of(node.inputs[0])
    return node.inputs[0] if node.op == _RELU and known and known.real_range[0] == 0 else None


def _is_the_engines(number_format: Format) -> bool:
    return (number_format.type, number_format.zero_point, number_format.high) == (
        "i16",
        0,
        32767,
    ) and number_format.low in (0, -32768)


class _Offloader:
    def __init__(self, engine: Engine, graph: Graph) -> None:
        self._engine = engine
        self._jobs: dict[Value, tuple[_Job, str]] = {}
        self._readers = graph.readers()

    def _result_format(self, value: Value) -> Format | None:
        """The format in which the model holds the result, if the engine can give that, or else one with room."""
        between: list[Op] = []
        while len(readers := self._readers[value]) == 1 and (reader := readers[0]):
            if isinstance(reader.op, Quantize):
                held = reader.op.format
                if _is_the_engines(held) and between in ([], [_RELU] * (held.low == 0)):
                    return held
                room = 2 if held.dtype == I16 else _HEADROOM
                return symmetric(max(map(abs, held.real_range)) * room, 16, power_of_two=False)
            if not (isinstance(reader.op, Map) or selects(reader)):
                break
            between.append(reader.op)
            value = reader.output
        return None

    def convolution(self, node: Node, b: Rewriter) -> Value | None:
        if not isinstance(node.op, Conv) or node.op.then != X or not (found := integer_weights(node)):
            return None
        source, result = format_of(node.inputs[0]), self._result_format(b.original.output)
        weights = found[0].array * found[1]
        placed = fit(
            Node(node.op, [node.inputs[0], constant(weights, np.dtype("f4")), node.inputs[2]], ""), self._engine
        )
        if not (source and result and isinstance(placed, Fit)):
            return None
        if source.dtype != I16 or source.zero_point:
            finer = 2 ** math.floor(math.log2(32767 / source.magnitude))
            source = Format.whole(I16, source.scale / finer)
        ratio = float(np.float32(source.scale)) / float(np.float32(result.scale))
        shift = min(MAX_SHIFT, math.floor(math.log2(32767 / max(np.abs(weights).max() * ratio, 1e-30))))
        kernels = placed.kernels(np.rint(weights * ratio * 2.0**shift))
        groups = kernels.shape[-1] // placed.group  # each floors, which loses half a step on average
        bias = np.rint(node.inputs[2].array / result.scale + (groups / 2 if shift else 0))
        if shift < 0 or np.abs(bias).max() > 32767:
            return None
        planes = placed.planes(b, b.apply(Quantize.of(source), node.inputs[0]))
        operands = planes, constant(kernels, I16), constant(np.pad(bias, (0, len(kernels) - len(bias))), I16)
        op = ShiftConv(shift, placed.group, node.macs, placed.stride, placed.pad, relu=result.low == 0)
        _, height, width, channels = node.output.shape
        job = _Job(op, operands, (1, channels, height, width), result)
        self._jobs[value := job.emit(b, node.label)] = job, node.label
        return value

    def pool(self, node: Node, b: Rewriter) -> Value | None:
        op, x = node.op, node.inputs[0]
        if not (isinstance(op, Pool) and op.kind in ("max", "mean") and x in self._jobs and b.uses[x] == 1):
            return None
        (job, label), side = self._jobs[x], op.taps[0]
        dense = job.op.infer([value.type for value in job.operands])[0].shape[2:]
        is_plain = op.taps == op.strides == (side, side) and side in STRIDES[1:] and not any(op.pads + op.dilations)
        if not is_plain or job.op.stride != 1 or any(size % side for size in dense):
            return None
        pooled = replace(job.op, stride=side, pool="max" if op.kind == "max" else "mean")
        return replace(job, op=pooled, shape=(*job.shape[:2], *node.output.shape[1:3])).emit(b, label)
