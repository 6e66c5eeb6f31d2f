"""Elementwise work around reductions of the last axis, as in a normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, X
from alohac.ir.op import Op, Types
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.ops.reduce import Reduce, ReduceKind
from alohac.ir.types import F32, Array, TensorType


@dataclass(frozen=True)
class Rowwise(Op):
    """Reduces `first`, and `second` if there are two `kinds`, along the last axis, and then gives `expr`.

    The operands broadcast as a map's do. Each total counts as one more operand for the expressions after it.
    """

    name = "rowwise"
    kinds: tuple[ReduceKind, ...]
    expr: Expr
    first: Expr = X
    second: Expr = X

    @property
    def terms(self) -> tuple[Expr, ...]:
        return (self.first, self.second)[: len(self.kinds)]

    def infer(self, operands: Types) -> Types:
        require(operands and len(self.kinds) in (1, 2), "takes operands, and one or two kinds")
        require(set(self.kinds) <= {"sum", "mean", "max"}, "takes sums, means and maxima")
        shape = broadcast_shape([operand.shape for operand in operands])
        require(shape and {operand.dtype for operand in operands} == {F32}, "takes rows of float32")
        for totals, expr in enumerate(self.terms):
            require(expr.infer([F32] * (len(operands) + totals)) == F32, "what it reduces must be float32")
        return [TensorType(shape, self.expr.infer([F32] * (len(operands) + len(self.kinds))))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        known, shape = list(operands), broadcast_shape([x.shape for x in operands])
        for kind, term in zip(self.kinds, self.terms, strict=True):
            known += Reduce(kind, (len(shape) - 1,)).evaluate([np.broadcast_to(term.evaluate(known), shape)])
        return [np.broadcast_to(self.expr.evaluate(known), shape)]
