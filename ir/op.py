"""What every operator defines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from alohac.ir.errors import require
from alohac.ir.types import Array, Ints, TensorType

Types: TypeAlias = Sequence[TensorType]

OPERATORS: dict[str, type["Op"]] = {}


@dataclass(frozen=True)
class Op(ABC):
    """An operator with its attributes. A subclass with a `name` registers itself for the text form."""

    name: ClassVar[str]
    accumulates: ClassVar[bool] = False  # whether its rows are the operand's, and each adds to the whole result
    folds: ClassVar[bool] = True  # whether constant operands make it a constant
    layout_operands: ClassVar[slice] = slice(None)  # those whose axes are the result's axes

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OPERATORS[cls.name] = cls

    @abstractmethod
    def infer(self, operands: Types) -> Types:
        """The result types; raises IRError if the operands do not fit."""

    @abstractmethod
    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        """The operator's meaning."""

    @property
    def tests_for_nan(self) -> bool:
        return False

    def macs(self, operands: Types, results: Types) -> int:
        return 0

    def before_transpose(self, perm: Ints, operands: Types) -> "Op | None":
        """The operator `f` with `transpose(f(x), perm) == self(transpose(x, perm))`, if there is one."""
        return None

    def rows(self, operands: Types, result: TensorType) -> int:
        """Into how many leading slices of its result a schedule may divide the work."""
        return 1

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        """For one image [1, height, width, channels]: the rows of an operand that `rows` need. None means all."""
        return None


def is_image(tensor: TensorType) -> bool:
    return tensor.rank == 4 and tensor.shape[0] == 1


def exactly(count: int, operands: Types) -> Types:
    require(len(operands) == count, f"takes {count} operands, not {len(operands)}")
    return operands


def require_axis(axis: int, tensor: TensorType) -> None:
    require(0 <= axis < tensor.rank, f"{tensor} has no axis {axis}")
