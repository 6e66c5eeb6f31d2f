"""Softmax."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types, exactly
from alohac.ir.types import Array, Ints


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    name = "softmax"

    def infer(self, operands: Types) -> Types:
        (x,) = exactly(1, operands)
        require(x.rank >= 1 and x.dtype.kind == "f", f"does not take {x}")
        return [x]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        powers = np.exp(x - x.max(axis=-1, keepdims=True))
        return [powers / powers.sum(axis=-1, keepdims=True)]

    def before_transpose(self, perm: Ints, operands: Types) -> Op | None:
        return self if perm[-1] == len(perm) - 1 else None
