"""Writing by index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.ops.gather import Gather
from alohac.ir.types import I64, Array

Combination: TypeAlias = Literal["none", "add", "mul", "max", "min"]

_MEANINGS: dict[Combination, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Scatter(Op):
    """x with `updates` written at `indices` along `axis`, in order. `updates` has the shape that a gather gives.

    Negative indices count from the end, and others out of range are dropped. An update replaces the entry, unless
    it is to `combine` with it.
    """

    name = "scatter"
    axis: int
    combine: Combination = "none"

    def infer(self, operands: Types) -> Types:
        x, indices, updates = exactly(3, operands)
        (gathered,) = Gather(self.axis).infer([x, indices])
        require(updates == gathered, f"the updates must be {gathered}, not {updates}")
        return [x]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        result, indices = operands[0].copy(), operands[1].astype(I64).reshape(-1)
        before, extent, after = result.shape[: self.axis], result.shape[self.axis], result.shape[self.axis + 1 :]
        kept = (-extent <= indices) & (indices < extent)
        updates = np.moveaxis(operands[2].reshape(*before, indices.size, *after), self.axis, 0)[kept]
        entries = np.moveaxis(result, self.axis, 0)
        if self.combine == "none":
            entries[indices[kept]] = updates
        else:
            _MEANINGS[self.combine].at(entries, indices[kept], updates)
        return [result]
