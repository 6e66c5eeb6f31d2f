"""What every spelling of expressions, loads and stores shares."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from alohac.backends.emit.code import INDENT, Index
from alohac.backends.emit.syntax import number
from alohac.backends.emit.unit import Unit
from alohac.ir.expr import Call, Expr, Literal, Lookup, Operand
from alohac.ir.types import DType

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

    def read(self, dtype: DType, pointer: str, index: Index, count: int | None, stride: int) -> str:
        """An operand that is either contiguous along the lanes, or broadcast."""
        return self.load(dtype, pointer, index, count) if stride else self.splat(dtype, f"{pointer}[{index}]")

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
