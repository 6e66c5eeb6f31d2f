"""Ordering."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.types import I32, Array, TensorType


@dataclass(frozen=True)
class Sort(Op):
    """The indices of the first `count` elements in order along the last axis.

    Equal elements keep their order, and NaN is larger than any number.
    """

    name = "sort"
    count: int
    descending: bool = False

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(x.rank and 0 <= self.count <= x.shape[-1], f"cannot take {self.count} from the last axis of {x}")
        return [TensorType((*x.shape[:-1], self.count), I32)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return [order[..., : self.count].astype(I32)]
