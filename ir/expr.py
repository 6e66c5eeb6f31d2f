"""Elementwise expressions: the body of a `map`, and the epilogue of a layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alohac.ir.errors import require
from alohac.ir.functions import BITS_AS, FUNCTIONS
from alohac.ir.storage import STORAGE
from alohac.ir.types import DTYPE_NAMES, F32, I32, Array, DType, Ints


class Expr(ABC):
    @abstractmethod
    def infer(self, operands: Sequence[DType]) -> DType: ...

    @abstractmethod
    def evaluate(self, operands: Sequence[Array]) -> Array: ...

    def map_terms(self, change: Callable[["Expr"], "Expr"]) -> "Expr":
        """This expression with `change` applied to every term, arguments first."""
        return change(self)

    def substitute(self, operands: Sequence["Expr"]) -> "Expr":
        """This expression with `operands[i]` in place of `$i`."""
        return self.map_terms(lambda term: operands[term.index] if isinstance(term, Operand) else term)

    def of(self, x: "Expr") -> "Expr":
        """This function of one operand, applied to `x`."""
        return self.substitute([x])

    def walk(self) -> Iterator["Expr"]:
        """Every term, arguments before their call."""
        yield self

    def __add__(self, other: "Expr | float") -> "Expr":
        return call("add", self, other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return call("sub", self, other)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return call("mul", self, other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return call("div", self, other)

    def __lshift__(self, count: int) -> "Expr":
        return call("shift_left", self, integer(count)) if count else self

    def __rshift__(self, count: int) -> "Expr":
        return call("shift_right", self, integer(count)) if count else self


@dataclass(frozen=True)
class Operand(Expr):
    index: int

    def infer(self, operands: Sequence[DType]) -> DType:
        require(self.index < len(operands), f"there is no operand {self}")
        return operands[self.index]

    def evaluate(self, operands: Sequence[Array]) -> Array:
        return operands[self.index]

    def __str__(self) -> str:
        return f"${self.index}"


@dataclass(frozen=True)
class Literal(Expr):
    value: float
    dtype: DType = F32

    def __post_init__(self) -> None:
        require(self.dtype not in STORAGE, "a number cannot have a type that is only stored")
        object.__setattr__(self, "value", self.dtype.type(self.value).item())

    def infer(self, operands: Sequence[DType]) -> DType:
        return self.dtype

    def evaluate(self, operands: Sequence[Array]) -> Array:
        return np.asarray(self.value, self.dtype)

    def __str__(self) -> str:
        digits = str(self.dtype.type(self.value) if self.dtype.kind == "f" else int(self.value))
        return digits if self.dtype == F32 else f"{digits}:{DTYPE_NAMES[self.dtype]}"


@dataclass(frozen=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]

    def infer(self, operands: Sequence[DType]) -> DType:
        require(self.function in FUNCTIONS, f"there is no function {self.function}")
        return FUNCTIONS[self.function].infer(self.function, [a.infer(operands) for a in self.arguments])

    def evaluate(self, operands: Sequence[Array]) -> Array:
        return np.asarray(FUNCTIONS[self.function].evaluate(*(a.evaluate(operands) for a in self.arguments)))

    def map_terms(self, change: Callable[[Expr], Expr]) -> Expr:
        return change(Call(self.function, tuple(a.map_terms(change) for a in self.arguments)))

    def walk(self) -> Iterator[Expr]:
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True)
class Lookup(Expr):
    """Reads a table of 16-bit entries at an int32 `index`, which is clamped to the table.

    The low `fraction_bits` of the index interpolate between two entries, rounding half up.
    """

    index: Expr
    fraction_bits: int
    table: Ints

    def __post_init__(self) -> None:
        fits = len(self.table) > 1 and min(self.table) >= -32768 and max(self.table) <= 32767
        require(fits and 0 <= self.fraction_bits <= 14, "a lookup takes 16-bit entries and 0 to 14 fraction bits")
        require(self.last_index < 2**31, "the table of a lookup is too long")

    @property
    def last_index(self) -> int:
        return len(self.table) - 1 << self.fraction_bits

    @cached_property
    def entries(self) -> Array:
        """The last entry is there twice, so that every entry has a neighbour."""
        return np.array(self.table + self.table[-1:], np.int16)

    def infer(self, operands: Sequence[DType]) -> DType:
        require(self.index.infer(operands) == I32, "the index of a lookup must be i32")
        return I32

    def evaluate(self, operands: Sequence[Array]) -> Array:
        index, bits = np.clip(self.index.evaluate(operands), 0, self.last_index), self.fraction_bits
        below, above = (self.entries[(index >> bits) + step].astype(I32) for step in (0, 1))
        return np.asarray(below + ((above - below) * (index & (1 << bits) - 1) + (1 << bits >> 1) >> bits))

    def map_terms(self, change: Callable[[Expr], Expr]) -> Expr:
        return change(replace(self, index=self.index.map_terms(change)))

    def walk(self) -> Iterator[Expr]:
        yield from self.index.walk()
        yield self

    def __str__(self) -> str:
        return f"lookup({self.index}, {self.fraction_bits}, [{','.join(map(str, self.table))}])"


def integer(value: int) -> Expr:
    return Literal(value, I32)


def call(function: str, *arguments: Expr | float) -> Expr:
    """A call in which plain numbers stand for float32 literals."""
    return Call(function, tuple(a if isinstance(a, Expr) else Literal(a) for a in arguments))


def cast(x: Expr, dtype: DType) -> Expr:
    return call(DTYPE_NAMES[dtype], x)


def bits_as(x: Expr, dtype: DType) -> Expr:
    return call(BITS_AS + DTYPE_NAMES[dtype], x)


def clamp(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return call("min", call("max", x, low), high)


X, Y, Z = Operand(0), Operand(1), Operand(2)
SOFTPLUS = call("max", X, 0.0) + call("log1p", call("exp", call("neg", call("abs", X))))
