"""Reductions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly, is_image, require_axis
from alohac.ir.types import Array, DType, Ints, TensorType, sum_type

ReduceKind: TypeAlias = Literal["sum", "mean", "prod", "max", "min", "peak"]

_MEANINGS: dict[ReduceKind, Callable[..., Array]] = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "peak": lambda x, **where: np.max(np.abs(x), **where),
}


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces adjacent `axes` to size 1. `peak` is the largest magnitude. A sum of narrow integers has 32 bits."""

    name = "reduce"
    accumulates = True
    kind: ReduceKind
    axes: Ints

    def extents(self, x: Ints) -> tuple[int, int, int]:
        """The input as [outer, reduced, inner]."""
        first, end = self.axes[0], self.axes[-1] + 1
        return math.prod(x[:first]), math.prod(x[first:end]), math.prod(x[end:])

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(self.axes and _adjacent(self.axes), "axes must be adjacent and ascending")
        for axis in self.axes:
            require_axis(axis, x)
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return [TensorType(shape, self._result_type(x.dtype))]

    def _result_type(self, dtype: DType) -> DType:
        return sum_type(dtype) if self.kind == "sum" else dtype

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        # NumPy sums a strided axis in order, which in float32 drifts on long axes.
        wide = x.astype(np.float64) if x.dtype.kind == "f" and self.kind in ("sum", "mean") else x
        return [_MEANINGS[self.kind](wide, axis=self.axes, keepdims=True).astype(self._result_type(x.dtype))]

    def rows(self, operands: Types, result: TensorType) -> int:
        """Only a sum of integers is the same in any number of parts."""
        (x,) = operands
        return x.shape[1] if is_image(x) and (self.kind, self.axes) == ("sum", (1, 2)) and x.dtype.kind != "f" else 1

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        return rows if self.rows(operands, operands[0]) > 1 else None

    def before_transpose(self, perm: Ints, operands: Types) -> Op | None:
        axes = tuple(sorted(perm[axis] for axis in self.axes))
        return replace(self, axes=axes) if _adjacent(axes) else None


def _adjacent(axes: Ints) -> bool:
    return axes == tuple(range(axes[0], axes[0] + len(axes)))
