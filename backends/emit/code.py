"""A writer of indented C, and the index arithmetic that it prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

INDENT = "    "
LINE_LENGTH = 118


@dataclass(frozen=True)
class Index:
    """A sum of variables times constants, plus a constant."""

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, variable: str) -> "Index":
        return cls(((variable, 1),))

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return Index(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Index":
        return Index(tuple((name, scale * factor) for name, scale in self.terms if factor), self.offset * factor)

    def halved(self) -> "Index":
        """Rounded down, which needs every variable to move in even steps."""
        assert all(scale % 2 == 0 for _, scale in self.terms)
        return Index(tuple((name, scale // 2) for name, scale in self.terms), self.offset // 2)

    def __str__(self) -> str:
        parts = [(name if abs(scale) == 1 else f"{name} * {abs(scale)}", scale) for name, scale in self.terms]
        if self.offset or not parts:
            parts.append((str(abs(self.offset)), self.offset))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for part, sign in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


ZERO = Index()


def address(pointer: str, index: Index) -> str:
    return pointer if index == ZERO else f"&{pointer}[{index}]"


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append(INDENT * self._depth + text)

    def row(self, statements: list[str]) -> None:
        """Statements that belong together, as many to a line as fit."""
        room, text = LINE_LENGTH - len(INDENT) * self._depth, ""
        for statement in statements:
            if text and len(text) + len(statement) >= room:
                self.line(text)
                text = ""
            text = f"{text} {statement}".lstrip()
        if text:
            self.line(text)

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, name: str, values: range, scoped: bool = True) -> Iterator[Index]:
        """A loop of one round has no counter, and no braces either unless its body declares something."""
        assert values, "an empty loop"
        if len(values) > 1:
            advance = f"{name}++" if values.step == 1 else f"{name} += {values.step}"
            end = values[-1] + values.step
            with self.block(f"for (int {name} = {values.start}; {name} < {end}; {advance})"):
                yield Index.of(name)
        elif scoped:
            with self.block():
                yield Index(offset=values.start)
        else:
            yield Index(offset=values.start)
