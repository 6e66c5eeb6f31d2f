"""Replaces the float arithmetic between `dequantize` and `quantize` with integer arithmetic.

Going forward, a float tensor that integers can stand for gets a `Scaled` twin. Each `quantize` then looks back
for twins. The float form of every tensor is emitted too, and is dropped as dead code where nothing needs it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from alohac.ir.expr import X, cast, clamp, integer
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.op import Op
from alohac.ir.ops import Concat, Dequantize, Linear, Map, MatMul, Pad, Pool, Quantize, Reduce, Softmax, Weights
from alohac.ir.ranges import keeps_value
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.types import F32, I16, I32, Array, DType
from alohac.passes.quantize import cells, tables
from alohac.passes.quantize.fixed_point import NoIntegerFormError, Scaled, arithmetic_map, is_arithmetic
from alohac.passes.quantize.marks import selects
from alohac.passes.quantize.rounding import MAX_SUM, largest_sums

_MAX_LOOK_BACK = 50
_LEAST_FACTOR = 1024


def integerize(byte_types: Sequence[DType], graph: Graph) -> Graph:
    """Inside the graph, 8-bit tensors take one of `byte_types`, and 16-bit ones signed."""
    if not any(isinstance(node.op, Quantize | Dequantize | Weights) for node in graph.nodes):
        return graph
    return rewrite(rewrite(graph, _Integerizer(byte_types).rule), _fold_weights)


def _fold_weights(node: Node, b: Rewriter) -> Value | None:
    """Those of layers that stayed in float."""
    if isinstance(node.op, Weights) and all(value.is_constant for value in node.inputs):
        return constant(node.op.evaluate([value.array for value in node.inputs])[0])
    return None


def integer_weights(layer: Node) -> tuple[Value, Array, int] | None:
    """A layer's integers, their steps and their bits, if its weights are quantized."""
    found = made_by(layer.inputs[1], Weights)
    if not (found and all(value.is_constant for value in (*found[0].inputs, layer.inputs[2]))):
        return None
    return found[0].inputs[0], found[0].inputs[1].array.astype(np.float64), found[1].bits


def _on_integers(op: Op, number_format: Format) -> Op:
    return replace(op, fill=float(number_format.quantize(np.asarray(op.fill)))) if isinstance(op, Pad) else op


class _Integerizer:
    def __init__(self, byte_types: Sequence[DType]) -> None:
        self._byte_types = byte_types
        self._twins: dict[Value, Scaled] = {}
        # A quantize's result as it is held inside the graph, and how far that is offset.
        self._inner: dict[Value, tuple[Value, Format, int]] = {}
        self._known: dict[tuple[Value, Format], Value] = {}

    def rule(self, node: Node, b: Rewriter) -> Value | Sequence[Value] | None:
        op = node.op
        if isinstance(op, Quantize):
            return self._quantize(node.inputs[0], op.format, b)
        try:
            twins = self._twins_of(node, b)
        except NoIntegerFormError:
            return None
        floats = [twin.as_float(b) for twin in twins]
        self._twins.update(zip(floats, twins, strict=True))
        return floats

    def _held(self, number_format: Format) -> Format:
        types = {1: self._byte_types, 2: [I16], 4: [I32]}[number_format.dtype.itemsize]
        return min(map(number_format.stored_as, types), key=lambda held: held.zero_point != 0)

    def _quantize(self, x: Value, declared: Format, b: Rewriter) -> Value:
        twin = self._twins.get(x)
        held = declared if twin and twin.format == declared else self._held(declared)
        result = _restored(b, inner := self._rounded(x, held, b), held, declared)
        self._inner[result] = inner, held, held.zero_point - declared.zero_point
        return result

    def _rounded(self, x: Value, result: Format, b: Rewriter, depth: int = 0) -> Value:
        if (x, result) not in self._known:
            try:
                self._known[x, result] = self._rounded_from_integers(x, result, b, depth)
            except NoIntegerFormError:
                self._known[x, result] = b.map(result.quantizer, x)
        return self._known[x, result]

    def _rounded_from_integers(self, x: Value, result: Format, b: Rewriter, depth: int) -> Value:
        if twin := self._twins.get(x):
            if twin.format:
                with suppress(NoIntegerFormError):
                    return _restored(b, twin.integers, twin.format, result)
            return arithmetic_map(b, X, [twin], result)
        node = x.producer
        if node is None or depth > _MAX_LOOK_BACK:
            raise NoIntegerFormError
        b.label, op = node.label, node.op
        if isinstance(op, Map):
            return self._map(node, op, result, b)
        if not (selects(node) or isinstance(op, Concat | Pad)):
            raise NoIntegerFormError
        inputs = [self._rounded(value, result, b, depth + 1) if value.dtype == F32 else value for value in node.inputs]
        return b.apply(_on_integers(op, result), *inputs, label=node.label)

    def _map(self, node: Node, op: Map, result: Format, b: Rewriter) -> Value:
        if any(value.dtype != F32 or not (value.is_constant or value in self._twins) for value in node.inputs):
            raise NoIntegerFormError
        operands = [value.array if value.is_constant else self._twins[value] for value in node.inputs]
        if is_arithmetic(op.expr, [value.is_constant for value in node.inputs]):
            with suppress(NoIntegerFormError):
                integers = arithmetic_map(b, op.expr, operands, result)
                if integers.shape == node.output.shape:
                    return integers
        if len(operands) == 1 and isinstance(operands[0], Scaled):
            return tables.table_map(b, op.expr, operands[0], result)
        raise NoIntegerFormError

    def _narrow(self, x: Value) -> tuple[Value, Format]:
        twin = self._twins.get(x)
        if twin is None or twin.format is None or twin.format.dtype == I32:
            raise NoIntegerFormError
        return twin.integers, twin.format

    def _twins_of(self, node: Node, b: Rewriter) -> Sequence[Scaled]:
        op = node.op
        if isinstance(op, Dequantize):
            return [self._dequantize(node.inputs[0], op.format, b)]
        x, x_format = self._narrow(node.inputs[0])
        if selects(node):
            return [Scaled.of(b.apply(_on_integers(op, x_format), x, *node.inputs[1:]), x_format)]
        if isinstance(op, Linear):
            return [_layer(node, op, x, x_format, b)]
        if isinstance(op, Pool | Reduce) and op.kind in ("mean", "sum"):
            return [_total(op, x, x_format, b)]
        if isinstance(op, Softmax):
            return [tables.softmax(b, Scaled.of(x, x_format))]
        if isinstance(op, MatMul):
            return [_product(b, (x, x_format), self._narrow(node.inputs[1]))]
        if isinstance(op, Concat):
            parts, formats = zip(*map(self._narrow, node.inputs), strict=True)
            if len(set(formats)) == 1:
                return [Scaled.of(b.apply(op, *parts), x_format)]
        return self._recurrent(node, x, x_format, b)

    def _dequantize(self, x: Value, declared: Format, b: Rewriter) -> Scaled:
        if x in self._inner:
            # What made the integers bounds them, and this node says what they mean.
            inner, held, offset = self._inner[x]
            if held.low <= declared.zero_point + offset <= held.high:
                return Scaled.of(inner, replace(held, scale=declared.scale, zero_point=declared.zero_point + offset))
        if x.producer is None:  # nothing has clamped what the caller gives
            declared = Format.whole(declared.dtype, declared.scale, declared.zero_point)
        held = declared if declared.dtype.itemsize == 1 else self._held(declared)
        return Scaled.of(_restored(b, x, declared, held), held)

    def _recurrent(self, node: Node, x: Value, x_format: Format, b: Rewriter) -> Sequence[Scaled]:
        op = cells.fixed_operator(node)
        weights = op and integer_weights(node)
        if not (op and weights) or (wide := x_format.stored_as(I16)).zero_point:
            raise NoIntegerFormError
        formats = [cells.HIDDEN, cells.MEMORY][: len(op.states)]
        states = [
            self._rounded(state, state_format, b) for state, state_format in zip(node.inputs[3:], formats, strict=True)
        ]
        b.label = node.label
        x = _restored(b, x, x_format, wide)
        results = cells.fixed_layer(b, op, x, wide, weights[0], weights[1], node.inputs[2].array, *states)
        return list(map(Scaled.of, results, [*formats, cells.HIDDEN]))


def _restored(b: Rewriter, x: Value, source: Format, target: Format) -> Value:
    """The same real numbers in another integer type."""
    offset = target.zero_point - source.zero_point
    if source.scale != target.scale or source.low + offset < target.low or source.high + offset > target.high:
        raise NoIntegerFormError
    if source.dtype == target.dtype and not offset:
        return x
    moved = cast(X, I32) + integer(offset) if offset else cast(X, I32)
    if not keeps_value(moved, [x.dtype], target.dtype):
        moved = clamp(moved, integer(target.low), integer(target.high))
    return b.map(cast(moved, target.dtype), x)


def _layer(node: Node, op: Linear, x: Value, x_format: Format, b: Rewriter) -> Scaled:
    found = integer_weights(node)
    if found is None or op.then != X or found[1].shape[1:] != (1,) * (found[0].type.rank - 1):
        raise NoIntegerFormError
    (weights, steps, bits), bias = found, node.inputs[2].array.astype(np.float64)
    scale, bound = steps.reshape(-1) * np.float32(x_format.scale), largest_sums(weights.array, x_format)
    if bound.max() > MAX_SUM:
        raise NoIntegerFormError
    # What the accumulator cannot hold of a bias, because it is too large or too fine, is added when it is rescaled.
    whole = np.rint(bias / scale)
    whole = np.where(np.abs(whole) <= np.minimum(MAX_SUM - bound, 2**28), whole, 0)
    sums = b.apply(replace(op, zero_point=x_format.zero_point, four_bit=bits == 4), x, weights, constant(whole, I32))
    return Scaled(sums, scale, bias - whole * scale, bound + np.abs(whole))


def _total(op: Pool | Reduce, x: Value, x_format: Format, b: Rewriter) -> Scaled:
    if isinstance(op, Pool):
        terms, divisors = replace(op, counted_pads=()).divisors(x.shape), op.divisors(x.shape)
        summing: Op = replace(op, kind="sum", counted_pads=())
    else:
        terms = divisors = np.asarray(op.extents(x.shape)[1])
        summing = replace(op, kind="sum")
    one = Scaled.of(x, x_format)
    if (terms * one.bound).max() > MAX_SUM or (isinstance(op, Pool) and len(op.taps) > 2):
        raise NoIntegerFormError
    share = 1 / divisors if op.kind == "mean" else np.ones(())
    return Scaled(b.apply(summing, x), one.scale * share, one.offset * terms * share, one.bound * terms)


def _product(b: Rewriter, *factors: tuple[Value, Format]) -> Scaled:
    """Factors of 16 bits give up as many as their sums need."""
    depth, sizes = factors[0][0].shape[-1], [number_format.magnitude for _, number_format in factors]
    shifts, operands, scale = [0, 0], [], 1.0
    while depth * sizes[0] * sizes[1] > MAX_SUM:
        larger = int(sizes[1] > sizes[0])
        if sizes[larger] < _LEAST_FACTOR:
            raise NoIntegerFormError
        sizes[larger], shifts[larger] = sizes[larger] // 2 + 1, shifts[larger] + 1
    for (x, number_format), shift in zip(factors, shifts, strict=True):
        operands.append(b.map((cast(X, I32) + integer((1 << shift >> 1) - number_format.zero_point)) >> shift, x))
        scale *= number_format.scale * 2**shift
    return Scaled(
        b.apply(MatMul(), *operands), np.asarray(scale), np.zeros(()), np.asarray(depth * sizes[0] * sizes[1])
    )
