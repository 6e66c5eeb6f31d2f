"""Expressions, loads and stores in an instruction set's vectors."""

from collections.abc import Sequence
from typing import ClassVar

from alohac.backends.emit.code import Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.dialects.base import Dialect
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.expr import Call, Expr
from alohac.ir.functions import FUNCTIONS
from alohac.ir.ranges import keeps_value
from alohac.ir.types import DTYPE_NAMES, DTYPES, F32, I32, DType, is_narrow


class Vectors(Dialect):
    """Floats are `vf32`. Integers of every width are `vi32`, where only 32-bit ones can do arithmetic."""

    _LOOKUP = "vi32_lookup"
    _OF_ANY = frozenset({"min", "max", "if_less"})
    _OF_WORDS = _OF_ANY | {"add", "sub", "mul", "neg", "abs"}
    _FUNCTIONS: ClassVar[dict[DType, frozenset[str]]] = {
        F32: _OF_WORDS | {"div", "sqrt", "exp", "tanh", "sigmoid", "erf", "floor", "ceil", "round"},
        I32: _OF_WORDS | {"mul_high", "shift_left", "shift_right"},
    }

    def __init__(self, unit: Unit, isa: InstructionSet) -> None:
        super().__init__(unit)
        self.lanes = isa.lanes
        unit.headers[isa.header] = None

    @classmethod
    def refusal(cls, expr: Expr, dtypes: Sequence[DType]) -> str | None:
        for term in expr.walk():
            dtype = term.infer(dtypes)
            if dtype not in cls._FUNCTIONS and not is_narrow(dtype):
                return f"there are no vectors of {dtype}"
            if not isinstance(term, Call) or term.function in cls._FUNCTIONS.get(dtype, cls._OF_ANY):
                continue
            if term.function not in DTYPES or not (dtype == F32 or keeps_value(term.arguments[0], dtypes, dtype)):
                return f"{term.function} has no vector form here"
        return None

    def type(self, dtype: DType) -> str:
        return "vf32" if dtype == F32 else "vi32"

    def splat(self, dtype: DType, scalar: str) -> str:
        return f"{self.type(dtype)}_splat({scalar})"

    def load(self, dtype: DType, pointer: str, index: Index, count: int | None = None) -> str:
        if self.lanes == 1:
            return f"{pointer}[{index}]"
        if dtype != F32:
            return f"vi32_load_{DTYPE_NAMES[dtype]}({address(pointer, index)}, {count or self.lanes})"
        if count in (None, self.lanes):
            return f"vf32_load({address(pointer, index)})"
        return f"vf32_load_first({address(pointer, index)}, {count})"

    def store(self, dtype: DType, pointer: str, index: Index, value: str, count: int | None = None) -> str:
        if self.lanes == 1:
            return f"{pointer}[{index}] = {f'({C_TYPES[dtype]})' * is_narrow(dtype)}{value};"
        if dtype != F32:
            return f"vi32_store_{8 * dtype.itemsize}({address(pointer, index)}, {value}, {count or self.lanes});"
        if count in (None, self.lanes):
            return f"vf32_store({address(pointer, index)}, {value});"
        return f"vf32_store_first({address(pointer, index)}, {value}, {count});"

    def _template(self, function: str, argument: DType, result: DType) -> str:
        if function not in DTYPES:
            return f"{self.type(result)}_{function}({', '.join(f'{{{i}}}' for i in range(FUNCTIONS[function].arity))})"
        if self.type(argument) == self.type(result):
            return "{0}"
        return "vi32_to_float({0})" if result == F32 else "vi32_from_float({0})"
