"""Ensembles of decision trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.types import I32, Array, TensorType

ForestKind: TypeAlias = Literal["sum", "min", "max"]

STARTS: dict[ForestKind, float] = {"sum": 0, "min": np.inf, "max": -np.inf}
COMBINATIONS: dict[ForestKind, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_WALKS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Forest(Op):
    """Operands are x [rows, features], and the tables `roots, columns, features, thresholds, children, leaves`.

    Tree t starts at split `roots[t]`. Split s leads to `children[s, 0]` if `x[features[s]] <= thresholds[s]`, and
    otherwise, as for NaN, to `children[s, 1]`. A child is a later split, or -1 - n for row n of `leaves`.
    In the trees' order, that row is combined by `kind` into the result [rows, targets], from column `columns[t]` on.
    """

    name = "forest"
    layout_operands = slice(1)
    targets: int
    kind: ForestKind = "sum"

    @property
    def tests_for_nan(self) -> bool:
        return True

    def infer(self, operands: Types) -> Types:
        x, roots, columns, features, thresholds, children, leaves = exactly(7, operands)
        require(x.rank == 2 and x.dtype.kind == "f", f"takes a matrix of floats, not {x}")
        require(roots == columns == TensorType((roots.size,), I32), "takes an i32 root and column for each tree")
        splits = features.size
        expected = TensorType((splits,), I32), x.with_shape((splits,)), TensorType((splits, 2), I32)
        require((features, thresholds, children) == expected, f"its splits must be {', '.join(map(str, expected))}")
        fits = leaves.rank == 2 and leaves.dtype == x.dtype and leaves.shape[1] <= self.targets
        require(fits, f"{leaves} cannot be the leaves of {self.targets} target(s) of {x}")
        require(roots.size and splits and leaves.size, "needs a tree, a split and a leaf")
        return [x.with_shape((x.shape[0], self.targets))]

    def check(self, width: int, tables: Sequence[Array]) -> None:
        """Raises IRError if a walk over `width` features might leave the tables, or never end."""
        roots, columns, features, _, children, leaves = tables
        splits = len(features)
        is_later = (np.arange(splits)[:, None] < children) & (children < splits)
        rules = {
            "a root is not a split": (roots >= 0) & (roots < splits),
            "a leaf lies outside the targets": (columns >= 0) & (columns <= self.targets - leaves.shape[1]),
            f"a split reads outside the {width} features": (features >= 0) & (features < width),
            "a child is neither a later split nor a leaf": is_later | ((children < 0) & (~children < len(leaves))),
        }
        for problem, holds in rules.items():
            require(holds.all(), f"in a forest, {problem}")

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, roots, columns, features, thresholds, children, leaves = operands
        self.check(x.shape[1], operands[1:])
        result = np.full((len(x), self.targets), STARTS[self.kind], x.dtype)
        count = max(1, _WALKS_AT_ONCE // max(1, len(x)))
        for first in range(0, len(roots), count):
            starts = roots[first : first + count]
            at = np.repeat(starts, len(x))
            walking = np.arange(at.size)
            while walking.size:
                splits = at[walking]
                sides = ~(x[walking % len(x), features[splits]] <= thresholds[splits])
                at[walking] = reached = children[splits, sides.astype(np.intp)]
                walking = walking[reached >= 0]
            for column, ends in zip(columns[first : first + count], at.reshape(len(starts), len(x)), strict=True):
                part = result[:, column : column + leaves.shape[1]]
                COMBINATIONS[self.kind](part, leaves[~ends], out=part)
        return [result]
