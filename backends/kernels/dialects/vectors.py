"""Expressions, loads and stores in an instruction set's vectors."""

from collections.abc import Sequence
from typing import ClassVar

from alohac.backends.emit.code import Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.dialects.base import Dialect
from alohac.backends.kernels.dialects.scalars import Scalars
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.expr import Call, Expr, Literal
from alohac.ir.functions import FUNCTIONS
from alohac.ir.ranges import keeps_value
from alohac.ir.types import BOOL, DTYPE_NAMES, DTYPES, F32, I32, DType, is_narrow

_MAX_EXPONENT = 16


class Vectors(Dialect):
    """Floats are `vf32`. Integers of every width are `vi32`, where only 32-bit ones can do arithmetic.

    So are truth values, as 0 or 1.
    """

    _LOOKUP = "vi32_lookup"
    _OF_ANY = frozenset({"min", "max", "if_less"})
    _OF_WORDS = _OF_ANY | {"add", "sub", "mul", "neg", "abs"}
    _FUNCTIONS: ClassVar[dict[DType, frozenset[str]]] = {
        F32: _OF_WORDS | {"div", "sqrt", "exp", "tanh", "sigmoid", "erf", "floor", "ceil", "round", "log", "log1p"},
        I32: _OF_WORDS | {"mul_high", "shift_left", "shift_right"},
    }
    _LOGIC: ClassVar[dict[str, str]] = {
        **{name: f"{{type}}_is_{name}({{0}}, {{1}})" for name in ("less", "less_equal", "equal")},
        "and": "vi32_min({0}, {1})",
        "or": "vi32_max({0}, {1})",
        "not": "vi32_not({0})",
        "where": "{type}_where({0}, {1}, {2})",
        "bool": "vi32_not({type}_is_equal({0}, {type}_splat(0)))",
    }

    def __init__(self, unit: Unit, isa: InstructionSet) -> None:
        super().__init__(unit)
        self.lanes = isa.lanes
        unit.headers[isa.header] = None

    @classmethod
    def refusal(cls, expr: Expr, dtypes: Sequence[DType]) -> str | None:
        for term in expr.walk():
            dtype = term.infer(dtypes)
            if dtype not in (F32, I32, BOOL) and not is_narrow(dtype):
                return f"there are no vectors of {dtype}"
            if isinstance(term, Call) and not cls._has_form(term, dtypes, dtype):
                return f"{term.function} has no vector form here"
        return None

    @classmethod
    def _has_form(cls, term: Call, dtypes: Sequence[DType], result: DType) -> bool:
        if term.function in cls._LOGIC or term.function in cls._FUNCTIONS.get(result, cls._OF_ANY):
            return True
        if term.function == "pow":  # the C library's is exact where it can be, which a computed exponent may rely on
            return isinstance(exponent := term.arguments[1], Literal) and abs(exponent.value) <= _MAX_EXPONENT
        source = term.arguments[0]
        return term.function in DTYPES and (
            result == F32 or source.infer(dtypes) == BOOL or keeps_value(source, dtypes, result)
        )

    def type(self, dtype: DType) -> str:
        return "vf32" if dtype == F32 else "vi32"

    def splat(self, dtype: DType, scalar: str) -> str:
        return f"{self.type(dtype)}_splat({scalar})"

    def load(self, dtype: DType, pointer: str, index: Index, count: int | None = None) -> str:
        if self.lanes == 1:
            return f"{pointer}[{index}]"
        if dtype == BOOL:
            return f"vi32_load_u8((const uint8_t *){address(pointer, index)}, {count or self.lanes})"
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

    def _form(self, term: Expr, dtypes: Sequence[DType]) -> tuple[str, tuple[Expr, ...]]:
        match term:
            case Call("pow", (base, Literal(exponent))) if self.lanes > 1 and float(exponent).is_integer():
                return f"vf32_whole_power({{0}}, {int(exponent)})", (base,)
            case Call("where", (Call("not", (condition,)), then, otherwise)):
                return self._form(Call("where", (condition, otherwise, then)), dtypes)
            case Call("where", (Call("less" | "equal" as test, pair), *choices)):
                if self.lanes > 1 and {pair[0].infer(dtypes), term.infer(dtypes)} == {F32}:
                    return f"vf32_if_{test}({{0}}, {{1}}, {{2}}, {{3}})", (*pair, *choices)
        return super()._form(term, dtypes)

    def _template(self, function: str, argument: DType, result: DType) -> str:
        if self.lanes == 1 and function in (*self._LOGIC, "log", "log1p", "pow"):
            return Scalars(self._unit)._template(function, argument, result)
        if function in self._LOGIC:
            return self._LOGIC[function].replace("{type}", self.type(argument))
        if function not in DTYPES:
            return f"{self.type(result)}_{function}({', '.join(f'{{{i}}}' for i in range(FUNCTIONS[function].arity))})"
        if self.type(argument) == self.type(result):
            return "{0}"
        return "vi32_to_float({0})" if result == F32 else "vi32_from_float({0})"
