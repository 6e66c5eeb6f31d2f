"""Tensors whose length the data decides.

Such a tensor has the shape of its bound, and a count for each axis that varies. Entries past the count hold anything,
so the builder masks them wherever they could reach another entry, and refuses what it has no rule for.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import IRError, require
from alohac.ir.expr import Literal, Operand, X, Y, bits_as, call, cast, integer
from alohac.ir.graph import Node, Value, constant
from alohac.ir.intervals import Interval, result_interval
from alohac.ir.op import Op
from alohac.ir.ops import (
    Broadcast,
    Concat,
    Conv,
    Cumulate,
    Dense,
    Dequantize,
    Forest,
    Gather,
    Map,
    MatMul,
    NonZero,
    Pad,
    Pool,
    Quantize,
    Reduce,
    RegionPool,
    Reshape,
    Scatter,
    Slice,
    Softmax,
    Sort,
    Transpose,
)
from alohac.ir.storage import STORAGE
from alohac.ir.types import BOOL, I32, I64, Ints, code_type, ends_of

Lengths: TypeAlias = Mapping[int, Value]  # by axis, an int32 count

LEAST_BOUND = 2  # an axis of size 1 would broadcast, and could not be told from one that a reshape adds
REFUSAL = "it cannot work along an axis whose length the data decides"


def _neutral(kind: str, x: Value) -> float:
    return ends_of(x.dtype)[kind == "min"] if kind in ("max", "min") else kind == "prod"


def last_in_order(x: Value, descending: bool) -> float:
    return math.nan if x.dtype.kind == "f" and not descending else ends_of(x.dtype)[not descending]


def _counts_trues(op: Op, x: Value) -> bool:
    is_sum = isinstance(op, Reduce) and op.kind == "sum" and x.dtype in (I32, I64)
    return bool(is_sum and x.producer and x.producer.op == Map(cast(X, x.dtype)) and x.producer.inputs[0].dtype == BOOL)


class LengthBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._lengths: dict[Value, Lengths] = {}
        self._intervals: dict[Value, Interval] = {}  # of counts, and of what is computed from them

    def lengths(self, x: Value) -> Lengths:
        return self._lengths.get(x, {})

    def interval(self, x: Value) -> Interval | None:
        return (x.array, x.array) if x.is_constant else self._intervals.get(x)

    def varies(self, x: Value) -> bool:
        return x in self._lengths or x in self._intervals

    def bound(self, x: Value, most: int) -> None:
        """Notes that x is a count, unless more is known of it."""
        if not (x.is_constant or x in self._lengths):
            self._intervals.setdefault(x, (np.zeros(x.shape, x.dtype), np.full(x.shape, most, x.dtype)))

    def with_lengths(self, x: Value, lengths: Lengths) -> Value:
        """The same elements, with these lengths in place of their own."""
        if not (lengths or x in self._lengths):
            return x
        x = self.unfolded(x)
        if lengths:
            x = self.padded(x, tuple(max(n, LEAST_BOUND) if axis in lengths else n for axis, n in enumerate(x.shape)))
            self._mark(x, lengths)
        return x

    def padded(self, x: Value, shape: Ints) -> Value:
        """With zeros at the end of each axis."""
        if x.shape == shape:
            return x
        if not x.type.size:
            return self.unfolded(constant(np.zeros(shape, x.dtype)))
        return self.apply(Pad((0,) * len(shape), tuple(a - b for a, b in zip(shape, x.shape, strict=True))), x)

    def unfolded(self, x: Value) -> Value:
        """A new value with the same elements, which no lowering takes for a constant."""
        self.append(node := Node(Reshape(x.shape), [x], self.label))
        return node.output

    def _mark(self, x: Value, lengths: Lengths) -> None:
        self._lengths[x] = lengths
        for axis, count in lengths.items():
            self.bound(count, x.shape[axis])

    def live(self, x: Value, axis: int) -> Value:
        """Whether each entry along `axis` is within the count, shaped to broadcast against x."""
        positions = np.arange(x.shape[axis], dtype=I32).reshape(replaced((1,) * x.type.rank, axis, -1))
        count = self.lengths(x).get(axis, constant(x.shape[axis], I32))
        return super().emit(Map(call("less", X, Y)), constant(positions), count)[0]

    def masked(self, x: Value, axes: Sequence[int], fill: float) -> Value:
        """With `fill` past the count of these axes, which then no longer vary."""
        lengths = self.lengths(x)
        for axis in (axis for axis in axes if axis in lengths):
            kept = bits_as(Y, code_type(x.dtype)) if x.dtype in STORAGE else Y
            chosen = call("where", X, kept, Literal(fill, code_type(x.dtype)))
            (y,) = super().emit(Map(bits_as(chosen, x.dtype) if x.dtype in STORAGE else chosen), self.live(x, axis), x)
            self._lengths[x := y] = lengths
        return (
            self.with_lengths(x, {axis: count for axis, count in lengths.items() if axis not in axes}) if lengths else x
        )

    def cleared(self, x: Value) -> Value:
        return self.masked(x, range(x.type.rank), 0)

    def selected(self, mask: Value) -> Value:
        """The positions at which a vector is true."""
        mask = self.cleared(mask)
        positions, count = self.emit(NonZero(), mask) if mask.type.size else (constant([], I32), constant(0, I32))
        return (
            self.take(positions, 0, 0, int(count.array))
            if count.is_constant
            else self.with_lengths(positions, {0: count})
        )

    def emit(self, op: Op, *inputs: Value, label: str | None = None) -> tuple[Value, ...]:
        is_plain = not any(map(self.varies, inputs))
        results = super().emit(op, *inputs, label=label) if is_plain else self._emit_varying(op, inputs, label)
        if inputs and _counts_trues(op, inputs[0]):
            self.bound(results[0], inputs[0].type.size // results[0].type.size)
        return results

    def _emit_varying(self, op: Op, inputs: Sequence[Value], label: str | None) -> tuple[Value, ...]:
        result, *others = op.infer([value.type for value in inputs])
        if not any(x in self._lengths for x in inputs):
            return self._emit_with_interval(op, inputs)
        require(not others, REFUSAL)
        if not result.size:
            return super().emit(op, *inputs)
        if special := self._along_varying_axis(op, inputs):
            return (special,)
        lengths = self._result_lengths(op, inputs, result.shape)
        (y,) = super().emit(op, *inputs, label=label)
        if lengths:
            self._mark(y, lengths)
        return (y,)

    def _emit_with_interval(self, op: Op, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """What cannot vary after all becomes a constant, as the fixed sizes in a shape do."""
        known = [interval for x in inputs if (interval := self.interval(x))]
        results = super().emit(op, *inputs)
        with np.errstate(all="ignore"):
            found = result_interval(op, known) if len(known) == len(inputs) and results[0].type.size else None
        if found and (found[0] == found[1]).all():
            return (constant(found[0]),)
        if found:
            self._intervals[results[0]] = found
        return results

    def _along_varying_axis(self, op: Op, inputs: Sequence[Value]) -> Value | None:
        """Operators that combine the entries of a varying axis."""
        x, lengths, last = inputs[0], self.lengths(inputs[0]), inputs[0].type.rank - 1
        match op:
            case Reduce(kind, axes) if counts := [lengths[axis] for axis in axes if axis in lengths]:
                total = self.apply(
                    Reduce("sum" if kind == "mean" else kind, axes), self.masked(x, axes, _neutral(kind, x))
                )
                if kind != "mean":
                    return total
                divisor = Literal(math.prod(x.shape[axis] for axis in axes if axis not in lengths), x.dtype)
                for number in range(len(counts)):
                    divisor *= cast(Operand(1 + number), x.dtype)  # type: ignore[assignment]
                return self.map(X / divisor, total, *counts)
            case Softmax() if last in lengths:
                return self.with_lengths(self.apply(op, self.masked(x, [last], -math.inf)), lengths)
            case Sort(_, descending) if last in lengths:
                return self.apply(op, self.masked(x, [last], last_in_order(x, descending)))
            case Concat(axis) if any(axis in self.lengths(part) for part in inputs):
                live = self.concat([self.reshape(self.live(part, axis), (part.shape[axis],)) for part in inputs], 0)
                return self.apply(
                    Gather(axis), self.concat([self.without(part, axis) for part in inputs], axis), self.selected(live)
                )
            case Gather(axis) | Scatter(axis) if axis in lengths:
                require(not inputs[1].is_constant, REFUSAL)
                y = self.apply(op, self.without(x, axis), self.from_front(inputs[1], lengths[axis]), *inputs[2:])
                return self.with_lengths(y, lengths) if isinstance(op, Scatter) else y
            case Scatter(axis) if self.lengths(inputs[1]):
                indices = self.masked(inputs[1], range(inputs[1].type.rank), x.shape[axis])  # which is dropped
                return self.apply(op, x, indices, self.with_lengths(inputs[2], {}))
            case MatMul() if last in lengths or inputs[1].type.rank - 2 in self.lengths(inputs[1]):
                return self.apply(op, self.masked(x, [last], 0), self.masked(inputs[1], [inputs[1].type.rank - 2], 0))
        return None

    def without(self, x: Value, axis: int) -> Value:
        """With every entry along `axis`."""
        lengths = self.lengths(x)
        return self.with_lengths(x, {a: count for a, count in lengths.items() if a != axis}) if axis in lengths else x

    def from_front(self, indices: Value, counts: Value) -> Value:
        """Negative indices count from the end of what is there."""
        return self.map(call("if_less", X, Literal(0, indices.dtype), X + cast(Y, indices.dtype), X), indices, counts)

    def aligned_lengths(self, parts: Sequence[Value], rank: int) -> Lengths:
        """Of what they broadcast to."""
        return {a + rank - x.type.rank: count for x in reversed(parts) for a, count in self.lengths(x).items()}

    def _result_lengths(self, op: Op, inputs: Sequence[Value], shape: Ints) -> Lengths:
        x, lengths, last = inputs[0], self.lengths(inputs[0]), len(shape) - 1
        only_first = not any(map(self.lengths, inputs[1:]))
        match op:
            case Map() | Broadcast() | Quantize() | Dequantize() | Concat() | MatMul():
                return self.aligned_lengths(inputs, len(shape))
            case Reduce() | Softmax() | Sort() | Cumulate() | Scatter():
                return lengths
            case Transpose(perm):
                return {perm.index(axis): count for axis, count in lengths.items()}
            case Reshape():
                return dict(self._reshaped(x.shape, axis, count, shape) for axis, count in lengths.items())
            case Slice(starts, _, steps) if all((starts[a], shape[a], steps[a]) == (0, x.shape[a], 1) for a in lengths):
                return lengths
            case Pad() | Pool() | Conv() | Forest() if only_first and all(
                a == 0 if not isinstance(op, Pad) else shape[a] == x.shape[a] for a in lengths
            ):
                return lengths
            case Dense() if only_first and last not in lengths:
                return lengths
            case RegionPool() if not lengths and all(self.lengths(y).keys() <= {0} for y in inputs):
                return next(filter(None, map(self.lengths, inputs)))
            case Gather(axis):
                of_x = {a + (a > axis) * (inputs[1].type.rank - 1): count for a, count in lengths.items()}
                return of_x | {axis + a: count for a, count in self.lengths(inputs[1]).items()}
        raise IRError(REFUSAL)

    def _reshaped(self, old: Ints, axis: int, count: Value, new: Ints) -> tuple[int, Value]:
        """A varying axis may take in the axes after it, or give them up again."""
        outer = math.prod(old[:axis])
        found = next((at for at, size in enumerate(new) if size > 1 and math.prod(new[:at]) == outer), None)
        if found is None or (new[found] % old[axis] and old[axis] % new[found]):
            raise IRError(REFUSAL)
        if new[found] > old[axis]:
            return found, self.map(X * integer(new[found] // old[axis]), count)
        return found, count if new[found] == old[axis] else self.map(X / integer(old[axis] // new[found]), count)
