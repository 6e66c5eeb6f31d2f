"""Look-up by index."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly, require_axis
from alohac.ir.types import Array, Ints


@dataclass(frozen=True)
class Gather(Op):
    """The entries of x at `indices` along `axis`. Negative indices count from the end; others are clamped."""

    name = "gather"
    layout_operands = slice(1)
    axis: int

    def infer(self, operands: Types) -> Types:
        x, indices = exactly(2, operands)
        require_axis(self.axis, x)
        require(indices.dtype.kind == "i", f"indices must be signed integers, not {indices}")
        return [x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, indices = operands[0], operands[1].astype(np.int64)
        return [np.take(x, np.where(indices < 0, indices + x.shape[self.axis], indices), self.axis, mode="clip")]

    def before_transpose(self, perm: Ints, operands: Types) -> Op | None:
        return Gather(perm[self.axis]) if operands[1].rank == 1 else None
