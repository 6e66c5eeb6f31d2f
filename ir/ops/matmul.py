"""The product of two computed matrices. A product with constant weights is a `dense`."""

from collections.abc import Sequence
from dataclasses import dataclass

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.types import Array


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] times [..., k, n]; the leading axes broadcast."""

    name = "matmul"

    def infer(self, operands: Types) -> Types:
        a, b = exactly(2, operands)
        fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2] and a.dtype == b.dtype
        require(fits, f"cannot multiply {a} by {b}")
        return [a.with_shape((*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0] @ operands[1]]

    def macs(self, operands: Types, results: Types) -> int:
        return results[0].size * operands[0].shape[-1]
