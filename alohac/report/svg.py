"""The marks that charts are made of, and their axes. Text stays plain here: the template escapes it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

PAGE_WIDTH = 1080
_LOG_RATIO = 10  # an axis that spans more than this factor is logarithmic
_TICKS = 7


class Mark(NamedTuple):
    tag: str
    style: str
    attributes: dict[str, float | str]
    tip: str = ""
    text: str = ""


class Chart:
    def __init__(self, title: str, width: int, height: int, note: str = "") -> None:
        self.title, self.width, self.height, self.note = title, width, height, note
        self.marks: list[Mark] = []

    def rect(self, style: str, x: float, y: float, width: float, height: float, tip: str = "") -> None:
        """Nothing is thinner than a pixel, so that a short step or a small tensor still shows."""
        box = {"x": x, "y": y, "width": max(width, 1), "height": max(height, 1)}
        self.marks.append(Mark("rect", style, {key: round(value, 1) for key, value in box.items()}, tip))

    def dot(self, style: str, x: float, y: float, radius: float, tip: str = "") -> None:
        self.marks.append(Mark("circle", style, {"cx": round(x, 1), "cy": round(y, 1), "r": radius}, tip))

    def path(self, style: str, commands: str, tip: str = "") -> None:
        self.marks.append(Mark("path", style, {"d": commands}, tip))

    def text(self, style: str, x: float, y: float, text: str) -> None:
        self.marks.append(Mark("text", style, {"x": round(x, 1), "y": round(y, 1)}, text=text))

    def axes(self, x: "Axis", y: "Axis") -> None:
        """Grid lines with their labels, below and to the left."""
        for value in x.ticks:
            self.path("grid", f"M{x.at(value):.1f} {y.start}V{y.end}")
            self.text("tick middle", x.at(value), y.start + 14, x.show(value) if value else "0")
        for value in y.ticks:
            self.path("grid", f"M{x.start} {y.at(value):.1f}H{x.end}")
            self.text("tick end", x.start - 8, y.at(value), y.show(value) if value else "0")
        self.path("axis", f"M{x.start} {y.end}V{y.start}H{x.end}")


class Axis(NamedTuple):
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int
    ticks: Sequence[float] = ()
    show: Callable[[float], str] = "{:,.0f}".format
    is_log: bool = False

    def at(self, value: float) -> float:
        if self.is_log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / ((self.high - self.low) or 1)
        return self.start + share * (self.end - self.start)


def _round_values(low: float, high: float, binary: bool) -> list[float]:
    """Powers of two, or else 1, 2 and 5 in each decade, from below `low` to above `high`."""
    base, digits = (2, (1,)) if binary else (10, (1, 2, 5))
    powers = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    return [digit * float(base) ** power for power in powers for digit in digits]


def even_ticks(low: float, high: float, binary: bool = False, whole: bool = False, most: int = _TICKS) -> list[float]:
    if high <= low:
        return [low]
    least = max((high - low) / most, 1 if whole or binary else 0)
    step = next(value for value in _round_values(least, least * 2, binary) if value >= least)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def fitted_axis(values: Sequence[float], start: int, end: int, show: Callable[[float], str], binary: bool) -> Axis:
    """An axis with a margin around the values."""
    low, high = min(values), max(values)
    if low > 0 and high > low * _LOG_RATIO:
        factor = (high / low) ** 0.07
        low, high = low / factor, high * factor
        ticks = [value for value in _round_values(low, high, binary) if low <= value <= high]
        return Axis(low, high, start, end, ticks[:: math.ceil(len(ticks) / _TICKS)], show, is_log=True)
    margin = max((high - low) * 0.08, high * 0.02) or 1
    low, high = max(low - margin, 0), high + margin
    return Axis(low, high, start, end, even_ticks(low, high, binary), show)
