"""Operators that mark where a float graph is rounded. `integerize` replaces them with integer arithmetic."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

from alohac.ir.errors import require
from alohac.ir.formats import Format
from alohac.ir.op import Op, Types, exactly
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.types import F32, I8, I16, Array, Ints, TensorType


@dataclass(frozen=True)
class Conversion(Op, Format):
    @classmethod
    def of(cls, number_format: Format) -> Self:
        return cls(*astuple(number_format))

    @property
    def format(self) -> Format:
        return Format(*astuple(self))

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return self


@dataclass(frozen=True)
class Quantize(Conversion):
    name = "quantize"

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(x.dtype == F32, f"takes float32, not {x}")
        return [TensorType(x.shape, self.dtype)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [self.quantize(operands[0])]


@dataclass(frozen=True)
class Dequantize(Conversion):
    name = "dequantize"

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(x.dtype == self.dtype, f"takes {self.type}, not {x}")
        return [TensorType(x.shape, F32)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [self.dequantize(operands[0])]


@dataclass(frozen=True)
class Weights(Op):
    """Integers of `bits` bits, times steps that broadcast to them."""

    name = "weights"
    folds = False
    bits: int

    def infer(self, operands: Types) -> Types:
        integers, steps = exactly(2, operands)
        require(self.bits in (4, 8, 16), "bits must be 4, 8 or 16")
        require((integers.dtype, steps.dtype) == (I16 if self.bits == 16 else I8, F32), "has the wrong operand types")
        require(broadcast_shape([integers.shape, steps.shape]) == integers.shape, "there are too many steps")
        return [TensorType(integers.shape, F32)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0] * operands[1]]
