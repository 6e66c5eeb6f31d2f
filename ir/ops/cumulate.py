"""Running sums and products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from alohac.ir.op import Op, Types, exactly, require_axis
from alohac.ir.types import Array, Ints


@dataclass(frozen=True)
class Cumulate(Op):
    """Each entry along `axis` becomes the sum or product of those up to and including it, in the type of x."""

    name = "cumulate"
    kind: Literal["sum", "prod"]
    axis: int

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require_axis(self.axis, x)
        return [x]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        return [(np.cumsum if self.kind == "sum" else np.cumprod)(x, self.axis, x.dtype)]

    def before_transpose(self, perm: Ints, operands: Types) -> Op:
        return replace(self, axis=perm[self.axis])
