"""Pooling over windows whose place and size are known only at run time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.types import F32, I32, I64, Array, TensorType


@dataclass(frozen=True)
class RegionPool(Op):
    """Pools samples of x [batch, height, width, channels] into [regions, rows, columns, channels].

    Operands are `x, images, rows, columns`. `images` [regions] picks from the batch, and is clamped. For each of
    their bins, `rows` and `columns` [regions, bins, 3] give the first sample's position, the step to the next, and
    the number of samples, which is clamped to `limit`.

    A sample has a term for each of the four pixels around it, with bilinear weights. Up to one pixel outside the
    image it moves to the edge, and further out its weights are zero. A bin is the `sum` or the `max` of all its
    terms; `pixels` is the maximum of only the first pixel of each sample, unweighted. Without samples it is zero.
    """

    name = "region_pool"
    kind: Literal["sum", "max", "pixels"]
    limit: int

    def infer(self, operands: Types) -> Types:
        x, images, rows, columns = exactly(4, operands)
        require(x.rank == 4 and x.dtype.kind == "f" and x.size, f"takes images of floats, not {x}")
        require(images.rank == 1 and images.dtype == I32, f"takes an i32 for each region, not {images}")
        for bins in (rows, columns):
            require(bins.rank == 3 and bins.shape[::2] == (images.size, 3) and bins.dtype == F32, f"{bins} are no bins")
        require(0 < self.limit < 2**24, "the limit is out of range")
        return [TensorType((images.size, rows.shape[1], columns.shape[1], x.shape[-1]), x.dtype)]

    def _terms(self, samples: Array, size: int) -> tuple[Array, Array]:
        """The pixels and weights of one bin along one axis."""
        first, step, count = samples
        at = first + np.arange(int(min(count, self.limit)) if count > 0 else 0, dtype=F32) * step
        inside = (at >= -1) & (at <= size)
        fraction, low = np.modf(np.where(inside, np.clip(at, 0, size - 1), 0))
        if self.kind == "pixels":
            return low.astype(I64), np.ones_like(low)
        pixels = np.concatenate([low, np.minimum(low + 1, size - 1)]).astype(I64)
        return pixels, np.concatenate([(1 - fraction) * inside, fraction * inside])

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, images, rows, columns = operands
        result = np.zeros((len(images), rows.shape[1], columns.shape[1], x.shape[-1]), x.dtype)
        for region, image in enumerate(np.clip(images, 0, len(x) - 1)):
            down = enumerate(self._terms(samples, x.shape[1]) for samples in rows[region])
            across = enumerate(self._terms(samples, x.shape[2]) for samples in columns[region])
            for (row, (ys, by_y)), (column, (xs, by_x)) in itertools.product(down, across):
                terms = x[image][np.ix_(ys, xs)] * np.outer(by_y, by_x)[..., None]
                if terms.size:
                    result[region, row, column] = terms.sum((0, 1)) if self.kind == "sum" else terms.max((0, 1))
        return [result]
