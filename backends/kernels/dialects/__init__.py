"""Expressions, loads and stores in two spellings: an instruction set's vectors, and plain C of any type."""

from collections.abc import Sequence
from functools import lru_cache

from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.dialects.base import Dialect
from alohac.backends.kernels.dialects.scalars import Scalars
from alohac.backends.kernels.dialects.vectors import Vectors
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.expr import Expr
from alohac.ir.types import DType

__all__ = ["Dialect", "Scalars", "Vectors", "dialect_for", "lanes_for"]


@lru_cache(maxsize=4096)
def lanes_for(isa: InstructionSet | None, expr: Expr, dtypes: tuple[DType, ...]) -> int:
    """Those of `dialect_for`, without a unit."""
    return 1 if isa is None or Vectors.refusal(expr, dtypes) else isa.lanes


def dialect_for(unit: Unit, isa: InstructionSet | None, expr: Expr, dtypes: Sequence[DType]) -> Dialect:
    """Vectors where there is an instruction set and the expression allows them."""
    return Scalars(unit) if isa is None or Vectors.refusal(expr, dtypes) else Vectors(unit, isa)
