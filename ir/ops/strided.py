"""Tensors that are read through strides, so that a chain of slices and transposes costs one copy, or none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, X
from alohac.ir.op import Op, Types, exactly
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.ops.movement import Copy, Movement, permuted
from alohac.ir.types import F32, I32, Array, Ints, TensorType, dense_strides


@dataclass(frozen=True)
class Strided(Movement):
    """The elements of the flattened operand at `start` plus each index times its stride."""

    name = "strided"
    shape: Ints
    strides: Ints
    start: int = 0

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(len(self.shape) == len(self.strides) and min(self.shape, default=1) > 0, "needs sizes with strides")
        spans = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        lowest, highest = (self.start + sum(pick(span, 0) for span in spans) for pick in (min, max))
        require(lowest >= 0 and max((highest, *map(abs, self.strides))) <= x.size > highest, f"the strides leave {x}")
        return [x.with_shape(self.shape)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        flat = np.ascontiguousarray(operands[0]).reshape(-1)
        steps = [stride * flat.itemsize for stride in self.strides]
        return [np.ndarray(self.shape, flat.dtype, flat.data, self.start * flat.itemsize, steps).copy()]

    def copies(self, operands: Types, result: TensorType) -> list[Copy]:
        return [Copy(0, self.shape, self.strides, dense_strides(self.shape), self.start)]


@dataclass(frozen=True)
class StridedMatMul(Op):
    """A `matmul` with what surrounds it. Operands are `left, right, *extras`, and `sizes` are [..., m, k, n].

    The factors are read as [..., m, k] and [..., k, n], as `strided` reads. The result is `then` of the product
    (`$0`) and the extras, which broadcast to it, with its axes in the order `perm`, which keeps the last one last.
    """

    name = "strided_matmul"
    sizes: Ints
    left_strides: Ints
    right_strides: Ints
    left_start: int = 0
    right_start: int = 0
    then: Expr = X
    perm: Ints = ()

    @property
    def factors(self) -> tuple[Strided, Strided]:
        return (
            Strided(self.sizes[:-1], self.left_strides, self.left_start),
            Strided(self.sizes[:-3] + self.sizes[-2:], self.right_strides, self.right_start),
        )

    @property
    def product_shape(self) -> Ints:
        return self.sizes[:-2] + self.sizes[-1:]

    @property
    def order(self) -> Ints:
        return self.perm or tuple(range(len(self.product_shape)))

    def infer(self, operands: Types) -> Types:
        require(len(operands) >= 2 and len(self.sizes) >= 3, "takes two factors, and at least three sizes")
        (left, right, *extras), shape, axes = operands, self.product_shape, list(range(len(self.sizes) - 1))
        require(left.dtype == right.dtype and left.dtype in (F32, I32), f"cannot multiply {left} by {right}")
        for factor, operand in zip(self.factors, operands, strict=False):
            factor.infer([operand])
        require(broadcast_shape([shape, *(e.shape for e in extras)]) == shape, "an extra operand is too large")
        require(sorted(self.order) == axes and self.order[-1] == axes[-1], f"{list(self.perm)} is no order for it")
        return [TensorType(permuted(shape, self.order), self.then.infer([left.dtype, *(e.dtype for e in extras)]))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        left, right = (factor.evaluate([x])[0] for factor, x in zip(self.factors, operands, strict=False))
        result = self.then.evaluate([left @ right, *operands[2:]])
        return [np.broadcast_to(result, self.product_shape).transpose(self.order)]

    def macs(self, operands: Types, results: Types) -> int:
        return results[0].size * self.sizes[-2]
