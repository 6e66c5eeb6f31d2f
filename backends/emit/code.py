"""A writer of indented C, and the index arithmetic that it prints."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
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


def _wrapped_line(line: str) -> str:
    if len(line) <= LINE_LENGTH or "/*" in line:
        return line
    indent = line[: len(line) - len(line.lstrip())] + 2 * INDENT
    unbreakable = re.sub(r"(?<!,) |(?<=AT\().*?\)|\{[^{}.]{0,30}\}", lambda match: match[0].replace(" ", "\0"), line)
    return textwrap.fill(unbreakable, LINE_LENGTH, subsequent_indent=indent, break_long_words=False).replace("\0", " ")


def wrapped(text: str) -> str:
    """Breaks long declarations and calls after their commas."""
    return "\n".join(map(_wrapped_line, text.split("\n")))


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


def braced(lines: Iterable[str]) -> list[str]:
    return ["{", *indented(lines), "}"]


def _spelled(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_spelled, value))}}}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def initializer(fields: Mapping[str, object]) -> str:
    """A designated initializer, without the fields that are zero. A tuple is an array."""
    return f"{{{', '.join(f'.{name} = {_spelled(value)}' for name, value in fields.items() if value) or 0}}}"


def config_header(subject: str, macros: Mapping[str, object]) -> str:
    lines = [f"/* {subject} that this project was compiled for. */"]
    return "\n".join([*lines, *(f"#define {name} {_spelled(value)}" for name, value in macros.items()), ""])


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

    @contextmanager
    def shared_loop(
        self, name: str, values: range, scoped: bool = True, bounds: tuple[str, str] | None = None
    ) -> Iterator[Index]:
        """A loop whose rounds are independent, so that threads may share them. `bounds` name its ends."""
        if bounds is None:
            with self.loop(name, values, scoped) as index:
                yield index
        else:
            with self.block(f"for (int {name} = {bounds[0]}; {name} < {bounds[1]}; {name}++)"):
                yield Index.of(name)
