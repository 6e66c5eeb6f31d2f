"""The elementwise operator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import IRError, require
from alohac.ir.expr import Call, Expr
from alohac.ir.op import Op, Types, is_image
from alohac.ir.types import Array, Ints, TensorType


def broadcast_shape(shapes: Sequence[Ints]) -> Ints:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IRError(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast") from None


@dataclass(frozen=True)
class Map(Op):
    """`expr` of the operands, broadcast against each other as in NumPy."""

    name = "map"
    expr: Expr

    def infer(self, operands: Types) -> Types:
        require(operands, "takes at least one operand")
        shape = broadcast_shape([operand.shape for operand in operands])
        return [TensorType(shape, self.expr.infer([operand.dtype for operand in operands]))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        result, shape = self.expr.evaluate(operands), broadcast_shape([x.shape for x in operands])
        return [result if result.shape == shape else np.broadcast_to(result, shape)]

    @property
    def tests_for_nan(self) -> bool:
        calls = (term for term in self.expr.walk() if isinstance(term, Call))
        return any(term.function == "equal" and len(set(term.arguments)) == 1 for term in calls)

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return self

    def rows(self, operands: Types, result: TensorType) -> int:
        by_rows = all(x.shape == result.shape or x.size == math.prod(x.shape[-2:]) for x in operands)
        return result.shape[1] if is_image(result) and by_rows else 1

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        (result,) = self.infer(operands)
        return rows if operands[index].shape == result.shape and self.rows(operands, result) > 1 else None
