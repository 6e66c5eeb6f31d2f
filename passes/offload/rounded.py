"""Moves the layers of a quantized graph to an engine that rescales only by shifting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import X
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.op import Op
from alohac.ir.ops import Concat, Dequantize, Linear, Map, Quantize
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.types import I16, DType, integer_range
from alohac.passes.offload.legalize import Layer, Limits, legalized, refusal
from alohac.passes.quantize.fixed_point import NoIntegerFormError, peel_clamps
from alohac.passes.quantize.integerize import integer_weights
from alohac.passes.quantize.marks import format_of, pair_conversions, rounded, selection_chain, selects
from alohac.passes.quantize.ranges import symmetric

Readers = Mapping[Value, Sequence[Node | None]]


@dataclass(frozen=True)
class Marks:
    """How the model rounds a layer."""

    source: Format
    held: Format | None  # of the result, if no more than a clamp comes before its rounding
    bound: float  # of the result's magnitude, for any input
    has_byte_weights: bool  # of 8 bits or fewer, with one step that is a power of two

    def in_16_bits(self, headroom: int = 1) -> tuple[Format, Format]:
        """The formats of the input and the result. `headroom` is for sums beyond what the model's format holds."""
        source = self.source if is_plain(self.source, I16) else _finest_16_bits(self.source)
        if self.held and is_plain(self.held, I16):
            return source, self.held
        if self.held:
            return source, Format.whole(I16, _finest_16_bits(self.held).scale * headroom)
        return source, symmetric(self.bound * 1.01, 16, power_of_two=False)


class ShiftEngine(Protocol):
    """Either method may raise NoIntegerFormError, which leaves the layer to the CPU."""

    @property
    def limits(self) -> Limits: ...

    def formats(self, marks: Marks) -> tuple[Format, Format]:
        """Those in which the engine takes the input, and gives the result."""

    def rounded_job(self, b: Builder, marks: Marks, result: Format, layer: Layer) -> Value:
        """The layer's weights and bias are real numbers that give steps of `result`."""


def is_plain(number_format: Format, dtype: DType) -> bool:
    """Whether saturating to `dtype`, with or without ReLU, gives the format."""
    low, high = integer_range(dtype)
    ends = number_format.low, number_format.high
    return number_format.dtype == dtype and not number_format.zero_point and ends in ((low, high), (0, high))


def _finest_16_bits(number_format: Format) -> Format:
    if number_format.magnitude > 32768:
        return symmetric(max(map(abs, number_format.real_range)), 16, power_of_two=False)
    return Format.whole(I16, number_format.scale / (1 << (32768 // number_format.magnitude).bit_length() - 1))


def _is_clamp(node: Node) -> bool:
    return isinstance(node.op, Map) and len(node.inputs) == 1 and peel_clamps(node.op.expr)[0] == X


def _held_format(value: Value, readers: Readers) -> Format | None:
    while len(readers[value]) == 1 and (reader := readers[value][0]):
        if isinstance(reader.op, Quantize):
            return reader.op.format
        if not (_is_clamp(reader) or selects(reader) or isinstance(reader.op, Concat)):
            break
        value = reader.output
    return None


def _is_offered(node: Node, limits: Limits) -> bool:
    is_layer = isinstance(node.op, Linear) and node.op.then == X and integer_weights(node)
    return bool(is_layer and format_of(node.inputs[0]) and not refusal(node, limits))


def _offload(engine: ShiftEngine, readers: Readers, only: type[Op], node: Node, b: Rewriter) -> Value | None:
    if not (isinstance(node.op, only) and _is_offered(node, engine.limits)):
        return None
    found, given = integer_weights(node), format_of(node.inputs[0])
    assert found and given
    (integers, steps, bits), bias = found, node.inputs[2].array.astype(np.float64)
    largest = np.abs(integers.array, dtype=np.float32).reshape(len(bias), -1).sum(axis=1) * steps.reshape(
        len(bias), -1
    ).max(axis=1)
    bound = float((largest * max(map(abs, given.real_range)) + np.abs(bias)).max())
    marks = Marks(
        given,
        _held_format(b.original.output, readers),
        bound,
        bits <= 8 and not np.ptp(steps) and math.frexp(steps.flat[0])[0] == 0.5,
    )
    try:
        source, result = engine.formats(marks)
        source_step, result_step = (float(np.float32(side.scale)) for side in (source, result))
        x, weights = b.apply(Quantize.of(source), node.inputs[0]), integers.array * (steps * source_step / result_step)
        job = partial(engine.rounded_job, b, marks, result)
        sums = legalized(
            b, node, engine.limits, job, x, weights, bias / result_step + result.zero_point, source.zero_point
        )
    except NoIntegerFormError:
        return None
    return b.apply(Dequantize.of(result), sums)


def _drop_clamp(node: Node, b: Rewriter) -> Value | None:
    """One that the engine has done by saturating."""
    if not (isinstance(node.op, Map) and _is_clamp(node) and (known := format_of(node.inputs[0]))):
        return None
    _, low, high = peel_clamps(node.op.expr)
    return node.inputs[0] if low <= known.real_range[0] and known.real_range[1] <= high else None


def offload_rounded(graph: Graph, engine: ShiftEngine, only: type[Op] = Linear) -> Graph:
    return rewrite(graph, partial(_offload, engine, graph.readers(), only), _drop_clamp, pair_conversions)


def widen_bytes(graph: Graph, limits: Limits) -> Graph:
    """Gives 16 bits, over the same range, to the affine bytes that pass between the engine's layers."""
    layers = {node for node in graph.nodes if _is_offered(node, limits)}
    wanted = {selection_chain(node.inputs[0])[0] for node in layers}
    kept = {selection_chain(n.inputs[0])[0] for n in graph.nodes if n.macs and n not in layers}
    kept |= {selection_chain(port.value)[0] for port in graph.outputs}

    def widen(node: Node, b: Rewriter) -> Value | None:
        op, pair, old = node.op, made_by(node.inputs[0], Quantize), b.original
        if not (isinstance(op, Dequantize) and pair and pair[1].format == op.format and op.dtype.itemsize == 1):
            return None
        maker = selection_chain(old.inputs[0].producer.inputs[0])[0].producer if old.inputs[0].producer else None
        is_near = maker and (maker in layers or (old.output in wanted and not isinstance(maker.op, Dequantize)))
        if not (op.zero_point and is_near) or old.output in kept:
            return None
        finer = 32767 / op.magnitude
        low, high = (round((end - op.zero_point) * finer) for end in (op.low, op.high))
        return rounded(b, pair[0].inputs[0], Format("i16", op.scale / finer, 0, low, high))

    return rewrite(graph, widen)
