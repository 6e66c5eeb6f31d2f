"""Operators that only move data. Each describes itself as strided copies, so one kernel serves all."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly, is_image, require_axis
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.ops.window import Axis
from alohac.ir.types import Array, Ints, TensorType, broadcast_strides, dense_strides


@dataclass(frozen=True)
class Copy:
    """A box of elements taken from one operand and put into the result. Offsets and strides count elements."""

    operand: int
    shape: Ints
    source_strides: Ints
    target_strides: Ints
    source_offset: int = 0
    target_offset: int = 0

    @cached_property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.source_strides, self.target_strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or source == target == dense for size, source, target, dense in axes)


@dataclass(frozen=True)
class Movement(Op):
    @abstractmethod
    def copies(self, operands: Types, result: TensorType) -> list[Copy]: ...

    @property
    def background(self) -> float | None:
        """The value of the elements that no copy writes."""
        return None


def inverse(perm: Ints) -> Ints:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def permuted(values: Ints, perm: Ints) -> Ints:
    return tuple(values[axis] for axis in perm)


def _offset(position: Ints, strides: Ints) -> int:
    return sum(index * stride for index, stride in zip(position, strides, strict=True))


@dataclass(frozen=True)
class Reshape(Movement):
    name = "reshape"
    shape: Ints

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(math.prod(self.shape) == x.size, f"cannot reshape {x} to {list(self.shape)}")
        return [x.with_shape(self.shape)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].reshape(self.shape)]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        return [Copy(0, (result.size,), (1,), (1,))]


@dataclass(frozen=True)
class Transpose(Movement):
    name = "transpose"
    perm: Ints

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(sorted(self.perm) == list(range(x.rank)), f"{list(self.perm)} does not permute the axes of {x}")
        return [x.with_shape(permuted(x.shape, self.perm))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].transpose(self.perm)]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        source = permuted(dense_strides(operands[0].shape), self.perm)
        return [Copy(0, result.shape, source, dense_strides(result.shape))]


@dataclass(frozen=True)
class Broadcast(Movement):
    name = "broadcast"
    shape: Ints

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(broadcast_shape([x.shape, self.shape]) == self.shape, f"cannot broadcast {x} to {self.shape}")
        return [x.with_shape(self.shape)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.broadcast_to(operands[0], self.shape)]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        return [Copy(0, self.shape, broadcast_strides(operands[0].shape, self.shape), dense_strides(self.shape))]


@dataclass(frozen=True)
class Slice(Movement):
    """Along each axis, `sizes` entries from `starts` on, `steps` apart."""

    name = "slice"
    starts: Ints
    sizes: Ints
    steps: Ints

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(len(self.starts) == len(self.sizes) == len(self.steps) == x.rank, f"needs every axis of {x}")
        for start, size, step, extent in zip(self.starts, self.sizes, self.steps, x.shape, strict=True):
            inside = 0 <= start < extent and 0 <= start + (size - 1) * step < extent
            require(step and (inside or size == 0), f"the slice leaves {x}")
        return [x.with_shape(self.sizes)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        from_starts = operands[0][tuple(map(slice, self.starts, itertools.repeat(None), self.steps))]
        return [from_starts[tuple(map(slice, self.sizes))]]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        strides = dense_strides(operands[0].shape)
        source = tuple(stride * step for stride, step in zip(strides, self.steps, strict=True))
        return [Copy(0, self.sizes, source, dense_strides(self.sizes), _offset(self.starts, strides))]

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return Slice(*(permuted(values, inverse(perm)) for values in (self.starts, self.sizes, self.steps)))


@dataclass(frozen=True)
class Concat(Movement):
    name = "concat"
    axis: int

    def infer(self, operands: Types) -> Types:
        require(operands, "takes at least one operand")
        for operand in operands:
            require_axis(self.axis, operand)
        others = {(x.dtype, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in operands}
        if len(others) != 1:
            require(False, f"cannot join {', '.join(map(str, operands))} along axis {self.axis}")
        dtype, before, after = others.pop()
        return [TensorType((*before, sum(x.shape[self.axis] for x in operands), *after), dtype)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        strides = dense_strides(result.shape)
        starts = itertools.accumulate((x.shape[self.axis] for x in operands), initial=0)
        return [
            Copy(index, x.shape, dense_strides(x.shape), strides, 0, start * strides[self.axis])
            for index, (x, start) in enumerate(zip(operands, starts, strict=False))
        ]

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return Concat(perm[self.axis])


@dataclass(frozen=True)
class Pad(Movement):
    """Surrounds x with `fill`."""

    name = "pad"
    before: Ints
    after: Ints
    fill: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", float(self.fill))

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(len(self.before) == len(self.after) == x.rank >= 1, f"needs a pad for every axis of {x}")
        require(min(*self.before, *self.after) >= 0, "pads must not be negative")
        return [x.with_shape(tuple(map(sum, zip(self.before, x.shape, self.after, strict=True))))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.pad(operands[0], list(zip(self.before, self.after, strict=True)), constant_values=self.fill)]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        shape, strides = operands[0].shape, dense_strides(result.shape)
        return [Copy(0, shape, dense_strides(shape), strides, 0, _offset(self.before, strides))]

    @property
    def background(self) -> float:
        return self.fill

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        undo = inverse(perm)
        return replace(self, before=permuted(self.before, undo), after=permuted(self.after, undo))

    def rows(self, operands: Types, result: TensorType) -> int:
        return result.shape[1] if is_image(result) else 1

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        if not is_image(self.infer(operands)[0]):
            return None
        return Axis(operands[0].shape[1], before=self.before[1]).inputs_under(rows)
