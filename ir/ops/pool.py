"""Pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly, is_image
from alohac.ir.ops.window import Axis, tap_views, window_axes
from alohac.ir.types import Array, Ints, TensorType, sum_type


@dataclass(frozen=True)
class Pool(Op):
    """The maximum, mean or sum of each window of x [batch, *space, channels]. A sum of integers has 32 bits.

    Padding never wins a maximum. A mean divides by the taps on the input and on `counted_pads`, which is
    the part of `pads` that counts as zeros.
    """

    name = "pool"
    kind: Literal["max", "mean", "sum"]
    taps: Ints
    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    counted_pads: Ints = ()

    def axes(self, x: Ints) -> tuple[Axis, ...]:
        return window_axes(x[1:-1], self.taps, self.strides, self.dilations, self.pads)

    def counts(self, x: Ints) -> list[list[int]]:
        """Per axis and output position, the taps that a mean counts; a window's divisor is their product."""
        counted, rank = self.counted_pads or (0,) * 2 * len(self.taps), len(self.taps)
        counts = []
        for axis, before, after in zip(self.axes(x), counted[:rank], counted[rank:], strict=True):
            widened = replace(axis, size=before + axis.size + after, before=axis.before - before)
            counts.append([max(1, len(widened.taps_inside(output))) for output in range(axis.outputs)])
        return counts

    def divisors(self, x: Ints) -> Array:
        """Of a mean, as [*space, 1]."""
        return np.asarray(math.prod(np.ix_(*self.counts(x))))[..., None]

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(self.kind != "mean" or x.dtype.kind == "f", f"cannot take the mean of {x}")
        require(len(self.counted_pads) in (0, 2 * len(self.taps)), "counted_pads must match pads")
        shape = (*x.shape[:1], *(axis.outputs for axis in self.axes(x.shape)), *x.shape[-1:])
        return [TensorType(shape, sum_type(x.dtype) if self.kind == "sum" else x.dtype)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        if self.kind == "max":
            lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
            return [functools.reduce(np.maximum, tap_views(x, self.axes(x.shape), lowest))]
        total = functools.reduce(np.add, tap_views(x.astype(sum_type(x.dtype), copy=False), self.axes(x.shape), 0))
        return [total if self.kind == "sum" else total / self.divisors(x.shape).astype(x.dtype)]

    def rows(self, operands: Types, result: TensorType) -> int:
        return math.prod(result.shape[:-2])

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        return self.axes(operands[0].shape)[0].inputs_under(rows) if is_image(operands[0]) else None
