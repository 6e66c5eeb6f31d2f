"""What the convolutions of all accelerators share."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.op import Op, Types
from alohac.ir.types import Array

Rounding: TypeAlias = Literal["floor", "half_up", "half_even"]


@dataclass(frozen=True, kw_only=True)
class EngineConv(Op):
    """`useful_macs` is the work of the layer that this stands for, without the padding that the engine needs."""

    useful_macs: int

    def macs(self, operands: Types, results: Types) -> int:
        return self.useful_macs


def shifted(sums: Array, shift: int, rounding: Rounding) -> Array:
    """To the right. Whole numbers are held in float64, which is exact for them and has a fast matrix product."""
    scaled = np.ldexp(sums, -shift)
    return np.asarray(np.rint(scaled) if rounding == "half_even" else np.floor(scaled + (rounding == "half_up") / 2))
