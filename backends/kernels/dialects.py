"""Expressions, loads and stores in two spellings: an instruction set's vectors, and plain C of any type."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from alohac.backends.emit.code import INDENT, Index, address
from alohac.backends.emit.syntax import C_TYPES, number
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.expr import Call, Expr, Literal, Lookup, Operand
from alohac.ir.functions import FUNCTIONS
from alohac.ir.ranges import keeps_value
from alohac.ir.types import BOOL, DTYPE_NAMES, DTYPES, F32, I32, DType, is_narrow

_MAX_INLINE_TERMS = 5


class Dialect(ABC):
    lanes = 1
    _LOOKUP: ClassVar[str]

    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    @abstractmethod
    def type(self, dtype: DType) -> str: ...

    @abstractmethod
    def splat(self, dtype: DType, scalar: str) -> str: ...

    @abstractmethod
    def load(self, dtype: DType, pointer: str, index: Index, count: int | None = None) -> str:
        """`count` elements; all lanes by default."""

    @abstractmethod
    def store(self, dtype: DType, pointer: str, index: Index, value: str, count: int | None = None) -> str: ...

    @abstractmethod
    def _template(self, function: str, argument: DType, result: DType) -> str:
        """A call, with `{0}` and so on for its arguments."""

    def literal(self, value: float, dtype: DType) -> str:
        return self.splat(dtype, number(value, dtype))

    def apply(self, expr: Expr, operands: Sequence[str], dtypes: Sequence[DType]) -> str:
        """A C expression. A long formula becomes a helper function, so that each use of it is one call."""
        terms = list(expr.walk())
        if len(terms) <= _MAX_INLINE_TERMS and not self._reused(expr, dtypes):
            return self._render(expr, {Operand(i): text for i, text in enumerate(operands)}, dtypes)
        used = sorted({term.index for term in terms if isinstance(term, Operand)})
        names: dict[Expr, str] = {Operand(index): f"x{position}" for position, index in enumerate(used)}
        lines = []
        for position, term in enumerate(term for term in self._reused(expr, dtypes) if not isinstance(term, Operand)):
            lines.append(f"const {self.type(term.infer(dtypes))} t{position} = {self._render(term, names, dtypes)};")
            names[term] = f"t{position}"
        lines.append(f"return {self._render(expr, names, dtypes)};")
        parameters = ", ".join(f"{self.type(dtypes[index])} {names[Operand(index)]}" for index in used) or "void"
        body = "\n".join(INDENT + line for line in lines)
        helper = self._unit.define_helper("formula", self.type(expr.infer(dtypes)), parameters, body)
        return f"{helper}({', '.join(operands[index] for index in used)})"

    def _form(self, term: Expr, dtypes: Sequence[DType]) -> tuple[str, tuple[Expr, ...]]:
        """A term's template and its arguments."""
        if isinstance(term, Lookup):
            table = self._unit.constants.add("table", term.entries, "a tabulated function", is_built_in=True)
            return f"{self._LOOKUP}({table}, {{0}}, {term.last_index}, {term.fraction_bits})", (term.index,)
        match term:
            case Call("add", (Call("mul_high", factors), addend)) if self.lanes == 1:
                return "alohac_mul_high_add({0}, {1}, {2})", (*factors, addend)
        if isinstance(term, Call):
            return self._template(term.function, term.arguments[-1].infer(dtypes), term.infer(dtypes)), term.arguments
        return self.literal(term.value, term.dtype) if isinstance(term, Literal) else "", ()

    def _reused(self, expr: Expr, dtypes: Sequence[DType]) -> list[Expr]:
        """The terms whose text would be written more than once, arguments first."""
        distinct = dict.fromkeys(expr.walk())
        uses: Counter[Expr] = Counter()
        for term in distinct:
            template, arguments = self._form(term, dtypes)
            for position, argument in enumerate(arguments):
                uses[argument] += template.count(f"{{{position}}}")
        return [term for term in distinct if uses[term] > 1 and not isinstance(term, Literal)]

    def _render(self, expr: Expr, names: dict[Expr, str], dtypes: Sequence[DType]) -> str:
        if expr in names:
            return names[expr]
        template, arguments = self._form(expr, dtypes)
        return template.format(*(self._render(argument, names, dtypes) for argument in arguments))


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
    _LIBRARY: ClassVar[dict[str, str]] = {"abs": "fabs", "round": "rint"}

    def type(self, dtype: DType) -> str:
        return C_TYPES[dtype]

    def splat(self, dtype: DType, scalar: str) -> str:
        return f"({scalar})" if scalar.startswith("-") else scalar

    def load(self, dtype: DType, pointer: str, index: Index, count: int | None = None) -> str:
        return f"{pointer}[{index}]"

    def store(self, dtype: DType, pointer: str, index: Index, value: str, count: int | None = None) -> str:
        return f"{pointer}[{index}] = {value};"

    def _template(self, function: str, argument: DType, result: DType) -> str:
        if function in DTYPES:
            return self._cast(argument, result)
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
            "sigmoid": f"(1 / (1 + exp{suffix}(-{{0}})))",
        }
        return special.get(function, f"{self._LIBRARY.get(function, function)}{suffix}({{0}})")

    def _integer(self, function: str, dtype: DType) -> str:
        """Computed unsigned, so that overflow wraps as it does in the IR instead of being undefined."""
        narrow, wide = f"({C_TYPES[dtype]})", "(uint64_t)" if dtype.itemsize == 8 else "(uint32_t)"
        negated = f"{narrow}(0 - {wide}{{0}})"
        match function, dtype.kind:
            case "neg", _:
                return negated
            case "abs", kind:
                return f"({{0}} < 0 ? {negated} : {{0}})" if kind == "i" else "{0}"
            case "div", kind:
                by_minus_one = f"{{1}} == -1 ? {negated} : " if kind == "i" else ""
                return f"{narrow}({{1}} == 0 ? 0 : {by_minus_one}{{0}} / {{1}})"
        return f"{narrow}({wide}{{0}} {self._OPERATORS[function]} {wide}{{1}})"

    def _cast(self, source: DType, target: DType) -> str:
        c_type = C_TYPES[target]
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


@lru_cache(maxsize=4096)
def lanes_for(isa: InstructionSet | None, expr: Expr, dtypes: tuple[DType, ...]) -> int:
    """Those of `dialect_for`, without a unit."""
    return 1 if isa is None or Vectors.refusal(expr, dtypes) else isa.lanes


def dialect_for(unit: Unit, isa: InstructionSet | None, expr: Expr, dtypes: Sequence[DType]) -> Dialect:
    """Vectors where there is an instruction set and the expression allows them."""
    return Scalars(unit) if isa is None or Vectors.refusal(expr, dtypes) else Vectors(unit, isa)
