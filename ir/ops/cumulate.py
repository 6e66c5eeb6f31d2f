"""Running sums and products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly, require_axis
from alohac.ir.types import Array, Ints

_MEANINGS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "logsum": np.logaddexp}


@dataclass(frozen=True)
class Cumulate(Op):
    """Each entry along `axis` becomes the sum or product of those up to and including it, in the type of x.

    `logsum` is the logarithm of the sum of their exponentials.
    """

    name = "cumulate"
    kind: Literal["sum", "prod", "logsum"]
    axis: int

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require_axis(self.axis, x)
        require(self.kind != "logsum" or x.dtype.kind == "f", f"cannot take logarithms of {x}")
        return [x]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        return [_MEANINGS[self.kind].accumulate(x, self.axis, x.dtype)]

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return replace(self, axis=perm[self.axis])
