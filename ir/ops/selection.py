"""Operators whose results vary in length. Each gives as many entries as there can be, zero when unused, and a count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.types import BOOL, F32, I32, I64, Array, TensorType

COUNT = TensorType((), I32)


def _counted(found: Array, bound: int) -> list[Array]:
    entries = np.zeros((bound, *found.shape[1:]), found.dtype)
    entries[: len(found)] = found
    return [entries, np.array(len(found), I32)]


@dataclass(frozen=True)
class NonZero(Op):
    """The positions at which a vector is true."""

    name = "nonzero"

    def infer(self, operands: Types) -> Types:
        (mask,) = exactly(1, operands)
        require(mask.rank == 1 and mask.dtype == BOOL, f"takes a vector of bools, not {mask}")
        return [TensorType(mask.shape, I32), COUNT]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return _counted(np.flatnonzero(operands[0]).astype(I32), operands[0].size)


@dataclass(frozen=True)
class Suppress(Op):
    """Non-maximum suppression. Each result is an image, a class and a box.

    Operands are boxes [images, boxes, 4] as their low and then their high corner, scores [images, classes, boxes], and
    the scalars `count`, `limit`, `overlap` and `threshold`. Of the first `count` boxes, those with a score that is not
    NaN or up to the threshold are tried, best first. One is kept unless its intersection over union with a kept one
    exceeds `overlap`, until the class has `limit` boxes, or `most`.
    """

    name = "suppress"
    most: int

    def infer(self, operands: Types) -> Types:
        boxes, scores, *scalars = exactly(6, operands)
        fits = scores.rank == 3 and scores.dtype == F32 and boxes == TensorType((scores.shape[0], scores.shape[2], 4))
        require(fits, f"the boxes {boxes} do not fit the scores {scores}")
        require(scalars == [COUNT, COUNT, TensorType(()), TensorType(())] and self.most >= 1, "has wrong limits")
        return [TensorType((scores.shape[0] * scores.shape[1] * self.most, 3), I64), COUNT]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        boxes, scores, count, limit, overlap, threshold = operands
        found = []
        for image, kind in np.ndindex(scores.shape[:2]):
            own, (low, high) = scores[image, kind, : max(0, int(count))], np.split(boxes[image], 2, axis=1)
            areas = np.prod(high - low, axis=1)
            left = np.flatnonzero(~(own <= threshold) & ~np.isnan(own))
            left = left[np.argsort(-own[left], kind="stable")]
            for _ in range(min(self.most, int(limit))):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                found.append((image, kind, best))
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = np.prod(sides, axis=1)
                left = left[~((sides > 0).all(axis=1) & (shared / (areas[left] + areas[best] - shared) > overlap))]
        return _counted(np.array(found, I64).reshape(-1, 3), scores.shape[0] * scores.shape[1] * self.most)
