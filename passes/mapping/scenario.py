"""Reads a scenario: what an application is, what it must meet, and what it would like most."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from lark import Token, UnexpectedInput

from alohac import grammar
from alohac.ir.documents import MAX_DOCUMENT_CHARACTERS
from alohac.ir.errors import InputError
from alohac.passes.mapping.metrics import METRICS, Metric

FORMAT_VERSION = 1
FACTS = ("name", "description", "task", "target", "arch", "calibrate", "test")

_WANTS_HIGHER = {"minimize": False, "minimise": False, "maximize": True, "maximise": True}
_KEYWORDS = ("format", "minimize", "maximize", *FACTS, *METRICS)
_ROUNDING = 1e-9  # 17 of 20 meets 85 %, whatever the last bit of either says
_QUOTED_COLUMNS = 100


@dataclass(frozen=True)
class Constraint:
    metric: str
    bound: float
    line: int

    def shortfall(self, value: float) -> float:
        """0 if `value` meets the bound, or else how far off it is, relative to the bound."""
        metric = METRICS[self.metric]
        miss = (self.bound - value if metric.higher_is_better else value - self.bound) / (self.bound or 1)
        return 0.0 if miss <= (0 if metric.whole else _ROUNDING) else miss

    def __str__(self) -> str:
        metric = METRICS[self.metric]
        return _bound_text(metric, metric.show(self.bound))


@dataclass(frozen=True)
class Scenario:
    facts: Mapping[str, str] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    objectives: tuple[str, ...] = ()  # metric names, the most important first


def parse_scenario(text: str, source: str) -> Scenario:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise InputError(f"{source} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters")
    reader = _Reader(source)
    # Line by line, so that a newer format is refused as such, before its syntax is.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        reader.read(number, line)
    return Scenario(reader.facts, tuple(reader.constraints), tuple(reader.objectives))


def _bound_text(metric: Metric, bound: str) -> str:
    return f"{metric.name} {'>=' if metric.higher_is_better else '<='} {bound}"


def _usage(keyword: str) -> str:
    if keyword in METRICS:
        return f"expected a bound such as `{_bound_text(METRICS[keyword], METRICS[keyword].example)}`"
    if keyword in FACTS:
        return f'expected `{keyword} = word` or `{keyword} = "some text"`'
    if keyword in _WANTS_HIGHER:
        return f"expected metrics, such as `{keyword} {'rate' if _WANTS_HIGHER[keyword] else 'energy, memory'}`"
    if keyword == "format":
        return f"expected `format {FORMAT_VERSION}`"
    return "expected a statement such as `target = orlando`, `latency <= 20 ms` or `minimize energy`"


def _choices(word: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"expected one of {', '.join(known)}"


def _spellings(metric: Metric, unit: str) -> dict[str, float]:
    """The metric's units that `unit` could be, case aside."""
    units = {**metric.units, **metric.other_units}
    if unit in units:
        return {unit: units[unit]}
    return {known: factor for known, factor in units.items() if known.casefold() == unit.casefold()}


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.number, self.line = 0, ""
        self.facts: dict[str, str] = {}
        self.constraints: list[Constraint] = []
        self.objectives: list[str] = []
        self.first_lines: dict[str, int] = {}

    def fail(self, at: Token | int, problem: str) -> NoReturn:
        offset = at if isinstance(at, int) else at.start_pos or 0
        start = max(0, offset - _QUOTED_COLUMNS)
        quoted = self.line[start : offset + _QUOTED_COLUMNS]
        indent = re.sub(r"[^\t]", " ", self.line[start:offset])
        raise InputError(f"{self.source}:{self.number}:{offset + 1}: {problem}\n{quoted}\n{indent}^") from None

    def read(self, number: int, line: str) -> None:
        self.number, self.line = number, line
        first = re.match(r"\s*(\w*)", line)
        assert first
        keyword = first[1].lower()
        if keyword and keyword not in _KEYWORDS and keyword not in _WANTS_HIGHER:
            self.fail(first.start(1), f"unknown word {first[1]!r}; {_choices(keyword, _KEYWORDS)}")
        statement = self.statement(keyword)
        if statement is None:
            return
        head, *rest = statement.children
        match statement.data:
            case "fact" if keyword in FACTS:
                self.fact(head, *rest)
            case "constraint" if keyword in METRICS:
                self.constraint(METRICS[keyword], *rest)
            case "objectives" if keyword in _WANTS_HIGHER:
                for name in rest:
                    self.objective(name, _WANTS_HIGHER[keyword])
            case "version" if keyword == "format":
                self.version(*rest)
            case _:
                after = len(line) - len(line[first.end() :].lstrip())
                self.fail(after, f"this cannot follow {keyword}; {_usage(keyword)}")

    def statement(self, keyword: str) -> Any:
        try:
            return grammar.parser("scenario").parse(self.line).children[0]
        except UnexpectedInput as error:
            token = getattr(error, "token", None)
            if token is not None and token.type == "$END":
                self.fail(token.end_pos, f"the statement ends too soon; {_usage(keyword)}")
            offset = error.pos_in_stream or 0
            found = self.line[offset:].split()[0]
            opens_quote = found[0] in "\"'“" and self.line[:offset].rstrip().endswith("=")
            problem = "the quote is not closed" if opens_quote else f"{found!r} does not belong here"
            self.fail(offset, f"{problem}; {_usage(keyword)}")

    def version(self, number: Token) -> None:
        if number != str(FORMAT_VERSION):
            self.fail(number, f"this is scenario format {number}; this alohac reads format {FORMAT_VERSION}")

    def once(self, word: Token) -> str:
        name = word.lower()
        if name in self.first_lines:
            self.fail(word, f"{name} is already given on line {self.first_lines[name]}; keep one of the two")
        self.first_lines[name] = self.number
        return name

    def fact(self, key: Token, value: Token) -> None:
        text = value[1:-1] if value.type == "QUOTED" else value.strip()
        if not text and key.lower() != "description":
            self.fail(value, f"{key.lower()} is empty; give a value or remove the line")
        self.facts[self.once(key)] = text

    def objective(self, word: Token, wants_higher: bool) -> None:
        metric = METRICS.get(word.lower())
        if metric is None:
            self.fail(word, f"unknown metric {str(word)!r}; {_choices(word, METRICS)}")
        if metric.higher_is_better != wants_higher:
            better, verb = ("higher", "maximize") if metric.higher_is_better else ("lower", "minimize")
            self.fail(word, f"{better} is better for {metric.name}; expected `{verb} {metric.name}`")
        self.objectives.append(self.once(word))

    def constraint(self, metric: Metric, relation: Token, value: Token, unit: Token | None = None) -> None:
        if (relation[0] in ">≥") != metric.higher_is_better:
            better = "higher" if metric.higher_is_better else "lower"
            self.fail(relation, f"{better} is better for {metric.name}; {_usage(metric.name)}")
        bound = self.level(metric, value) if metric.levels else self.quantity(metric, value, unit)
        if metric.whole and relation in ("<", ">"):
            bound = bound + 1 if metric.higher_is_better else math.ceil(bound) - 1
            if bound in (0, len(metric.levels)):
                self.fail(relation, f"nothing can meet this bound; {_usage(metric.name)}")
        self.constraints.append(Constraint(metric.name, bound, self.number))

    def level(self, metric: Metric, word: Token) -> float:
        if word.lower() not in metric.levels:
            self.fail(word, f"{str(word)!r} is no level of {metric.name}; {_choices(word, metric.levels)}")
        return metric.levels.index(word.lower())

    def quantity(self, metric: Metric, number: Token, unit: Token | None) -> float:
        if number.type != "NUMBER" or number.count(".") > 1:
            self.fail(number, f"{str(number)!r} is not a number; {_usage(metric.name)}")
        if "," in number:
            self.fail(number, f"the comma in {number} is ambiguous; write a decimal point and no thousands separator")
        bound = float(number) * self.factor(metric, number, unit)
        if not 0 < bound < math.inf:
            self.fail(number, f"a bound must be finite and above zero; {_usage(metric.name)}")
        if unit == "%" and bound > 1:
            self.fail(number, f"{metric.name} cannot pass 100 %; {_usage(metric.name)}")
        if not metric.units and not bound.is_integer():
            self.fail(number, f"{metric.name} is a whole number; {_usage(metric.name)}")
        return bound

    def factor(self, metric: Metric, number: Token, unit: Token | None) -> float:
        if not metric.units:
            if unit:
                self.fail(unit, f"{metric.name} takes no unit; {_usage(metric.name)}")
            return 1.0
        expected = f"expected {', '.join([*metric.units, *metric.other_units])}"
        if unit is None:
            self.fail(number.end_pos or 0, f"the unit is missing; {expected}")
        spellings = _spellings(metric, unit)
        if not spellings:
            owner = next((other.name for other in METRICS.values() if _spellings(other, unit)), None)
            problem = f"{unit} is a unit of {owner}, not of {metric.name}" if owner else f"unknown unit {str(unit)!r}"
            self.fail(unit, f"{problem}; {expected}")
        if unit in ("MW", "Mw", "MJ", "Mj") or unit.endswith("b"):
            meaning = "b means bits" if unit.endswith("b") else "M means mega"
            self.fail(unit, f"{unit} is ambiguous, since {meaning}; expected {' or '.join(spellings)}")
        return next(iter(spellings.values()))
