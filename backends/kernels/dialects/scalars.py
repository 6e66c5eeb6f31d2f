"""Expressions, loads and stores in plain C, of any type."""

from collections.abc import Sequence
from typing import ClassVar

from alohac.backends.emit.code import Index
from alohac.backends.emit.syntax import C_TYPES, float_conversion
from alohac.backends.kernels.dialects.base import Dialect
from alohac.ir.expr import Call, Expr
from alohac.ir.functions import BITS_AS
from alohac.ir.storage import STORAGE
from alohac.ir.types import BOOL, DTYPE_NAMES, DTYPES, F32, F64, DType, unsigned


class Scalars(Dialect):
    _LOOKUP = "alohac_lookup"
    _OPERATORS: ClassVar[dict[str, str]] = {
        "add": "+",
        "sub": "-",
        "mul": "*",
        "div": "/",
        "less": "<",
        "less_equal": "<=",
        "equal": "==",
        "bit_and": "&",
        "bit_or": "|",
        "bit_xor": "^",
    }
    _FIXED: ClassVar[dict[str, str]] = {
        "and": "({0} && {1})",
        "or": "({0} || {1})",
        "not": "(!{0})",
        "where": "({0} ? {1} : {2})",
        "if_less": "({0} < {1} ? {2} : {3})",
        "mul_high": "alohac_mul_high({0}, {1})",
        "shift_left": "(int32_t)((uint32_t){0} << ({1} & 31))",
        "shift_right": "({0} >> ({1} & 31))",
        "min": "({1} < {0} ? {1} : {0})",
        "max": "({1} > {0} ? {1} : {0})",
    }
    _WITH_ITSELF: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("min", "max"), "{0}"),
        **dict.fromkeys(("equal", "less_equal"), "((void){0}, true)"),
        "less": "((void){0}, false)",
    }
    _LIBRARY: ClassVar[dict[str, str]] = {"abs": "fabs", "round": "rint"}

    def type(self, dtype: DType) -> str:
        return C_TYPES[dtype]

    def splat(self, dtype: DType, scalar: str) -> str:
        return f"({scalar})" if scalar.startswith("-") else scalar

    def load(self, dtype: DType, pointer: str, index: Index, count: int | None = None) -> str:
        return f"{pointer}[{index}]"

    def store(self, dtype: DType, pointer: str, index: Index, value: str, count: int | None = None) -> str:
        return f"{pointer}[{index}] = {value};"

    def _form(self, term: Expr, dtypes: Sequence[DType]) -> tuple[str, tuple[Expr, ...]]:
        """Compilers warn of an integer that is compared with itself."""
        match term:
            case Call(name, (a, b)) if a == b and name in self._WITH_ITSELF and a.infer(dtypes).kind != "f":
                return self._WITH_ITSELF[name], (a,)
        return super()._form(term, dtypes)

    def _template(self, function: str, argument: DType, result: DType) -> str:
        if function in DTYPES:
            return self._cast(argument, result)
        if function.startswith(BITS_AS):
            return _reinterpreted(argument, result)
        if function in self._FIXED:
            return self._FIXED[function]
        if argument.kind != "f" and result != BOOL:
            return self._integer(function, result)
        if function in self._OPERATORS:
            return f"({{0}} {self._OPERATORS[function]} {{1}})"
        suffix = "f" if result == F32 else ""
        special = {
            "neg": "(-{0})",
            "pow": f"pow{suffix}({{0}}, {{1}})",
            "rem": f"fmod{suffix}({{0}}, {{1}})",
            "sigmoid": f"(1 / (1 + exp{suffix}(-{{0}})))",
        }
        return special.get(function, f"{self._LIBRARY.get(function, function)}{suffix}({{0}})")

    def _integer(self, function: str, dtype: DType) -> str:
        """Computed unsigned, so that overflow wraps as it does in the IR instead of being undefined."""
        narrow, wide = f"({C_TYPES[dtype]})", "(uint64_t)" if dtype.itemsize == 8 else "(uint32_t)"
        negated, width = f"{narrow}(0 - {wide}{{0}})", 8 * dtype.itemsize
        match function, dtype.kind:
            case "neg", _:
                return negated
            case "abs", kind:
                return f"({{0}} < 0 ? {negated} : {{0}})" if kind == "i" else "{0}"
            case "div", kind:
                by_minus_one = f"{{1}} == -1 ? {negated} : " if kind == "i" else ""
                return f"{narrow}({{1}} == 0 ? 0 : {by_minus_one}{{0}} / {{1}})"
            case "rem", kind:
                return f"{narrow}({{1}} == 0 {'|| {1} == -1 ' * (kind == 'i')}? 0 : {{0}} % {{1}})"
            case "bit_left", _:
                return f"{narrow}({wide}{{1}} < {width} ? {wide}{{0}} << ({{1}} & {width - 1}) : 0)"
            case "bit_right", kind:
                emptied = f"{{0}} >> {width - 1}" if kind == "i" else "0"
                return f"{narrow}({wide}{{1}} < {width} ? {{0}} >> ({{1}} & {width - 1}) : {emptied})"
        return f"{narrow}({wide}{{0}} {self._OPERATORS[function]} {wide}{{1}})"

    def _cast(self, source: DType, target: DType) -> str:
        c_type = C_TYPES[target]
        if source == target:
            return "{0}"
        if source in STORAGE or target in STORAGE:
            return self._stored(source, target)
        if target == BOOL:
            return "({0} != 0)"
        if source.kind != "f" or target.kind == "f":
            return f"({c_type}){{0}}"
        high = f"{c_type.upper().removesuffix('_T')}_MAX"
        low = high.replace("MAX", "MIN") if target.kind == "i" else "0"
        as_float = f"({C_TYPES[source]})"
        return (
            f"({c_type})({{0}} >= {as_float}{high} ? {high} : {{0}} > {as_float}{low} ? ({c_type}){{0}} : "
            f"{{0}} < 0 ? {low} : 0)"
        )

    def _stored(self, source: DType, target: DType) -> str:
        storage, c_type = STORAGE.get(source) or STORAGE[target], C_TYPES[target]
        if storage.wider != F32:
            spare = 8 - storage.bits
            if source in STORAGE and target.kind == "i":
                return f"(int8_t)((int8_t)({{0}} << {spare}) >> {spare})"
            return f"({c_type})({{0}} & {2**storage.bits - 1})"
        self._unit.headers["narrow_floats.h"] = None
        return (
            float_conversion(source, "decode") if target == F32 else f"({c_type}){float_conversion(target, 'encode')}"
        )


def _reinterpreted(source: DType, target: DType) -> str:
    bits = f"alohac_{DTYPE_NAMES[source]}_bits({{0}})" if source in (F32, F64) else "{0}"
    if target in (F32, F64):
        return f"alohac_bits_{DTYPE_NAMES[target]}(({C_TYPES[unsigned(target)]}){bits})"
    return f"({C_TYPES[target]}){bits}"
