"""The points of an exploration, as plots and as a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from alohac.passes.mapping.metrics import METRICS
from alohac.report.svg import Axis, Chart, fitted_axis
from alohac.report.tables import MAX_ROWS, Cell, Table, headings
from alohac.report.words import shortened

MAX_DOTS = 500  # of each kind
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 528, 370, 76, 28, 14, 48
_ESTIMATED = ("latency", "rate", "energy", "power")
_RADIUS = 8


@dataclass(frozen=True)
class Point:
    name: str  # of the mapping file, or "" outside the Pareto set
    figures: Mapping[str, float]  # by metric
    note: str
    kind: Literal["pareto", "evaluated", "one-fits-all"]


def _axis_name(metric: str) -> str:
    return f"estimated {metric}" if metric in _ESTIMATED else metric


def _tip(point: Point, metric: str) -> str:
    figures = ", ".join(f"{_axis_name(name)} {METRICS[name].show(point.figures[name])}" for name in ("latency", metric))
    return "\n".join(filter(None, (shortened(point.name), shortened(point.note, 80), figures)))


def _front(points: Sequence[Point], metric: str, x: Axis, y: Axis) -> str:
    """The staircase of the best `metric` at each latency. A Pareto point above it is best in something else."""
    commands, best = "", math.inf
    for latency, value in sorted((point.figures["latency"], point.figures[metric]) for point in points):
        if value < best:
            commands += (f"H{x.at(latency):.1f}V" if commands else f"M{x.at(latency):.1f} ") + f"{y.at(value):.1f}"
            best = value
    return commands


def _plot(points: Sequence[Point], metric: str) -> Chart | None:
    def drawable(point: Point) -> bool:
        return all(math.isfinite(point.figures.get(name, math.nan)) for name in ("latency", metric))

    def of_kind(kind: str) -> list[Point]:
        own = [point for point in points if point.kind == kind and drawable(point)]
        return own[:: math.ceil(len(own) / MAX_DOTS) or 1]

    evaluated, baselines, pareto = of_kind("evaluated"), of_kind("one-fits-all"), of_kind("pareto")
    if not (shown := evaluated + baselines + pareto):
        return None
    x, y = (
        fitted_axis([point.figures[name] for point in shown], start, end, METRICS[name].show, name == "memory")
        for name, start, end in (("latency", _LEFT, _WIDTH - _RIGHT), (metric, _HEIGHT - _BOTTOM, _TOP))
    )
    note = f"Only {len(shown):,} of {len(points):,} points are drawn." if len(shown) < len(points) else ""
    chart = Chart(_axis_name(metric).capitalize() + " (log scale)" * y.is_log, _WIDTH, _HEIGHT, note)
    chart.axes(x, y)
    chart.text("tick middle", (x.start + x.end) / 2, _HEIGHT - 12, "estimated latency" + " (log scale)" * x.is_log)

    def at(point: Point) -> tuple[float, float]:
        return x.at(point.figures["latency"]), y.at(point.figures[metric])

    for point in evaluated:
        chart.dot("evaluated", *at(point), 3, _tip(point, metric))
    if pareto:
        chart.path("front", _front(pareto, metric, x, y))
    # The diamond is the larger mark, so it still shows under a Pareto point with the same figures.
    for point in baselines:
        left, top = at(point)
        chart.path("baseline", f"M{left:.1f} {top - 13:.1f}l13 13l-13 13l-13 -13z", _tip(point, metric))
    numbers = {id(point): number for number, point in enumerate((p for p in points if p.kind == "pareto"), 1)}
    for point in reversed(pareto):
        number = numbers[id(point)]
        chart.dot("pareto", *at(point), _RADIUS, f"#{number} {_tip(point, metric)}")
        if number < 100:
            chart.text("small middle inverse", *at(point), str(number))
    return chart


def pareto_plots(points: Sequence[Point]) -> list[Chart]:
    return [chart for metric in ("energy", "memory") if (chart := _plot(points, metric))]


def pareto_table(points: Sequence[Point]) -> Table:
    """The Pareto set, and below it the one-fits-all mapping to compare with."""
    pareto = [point for point in points if point.kind == "pareto"]
    listed = [(str(number), point) for number, point in enumerate(pareto[:MAX_ROWS], 1)]
    listed += [("◆", point) for point in points if point.kind == "one-fits-all"]
    metrics = [name for name in METRICS if any(name in point.figures for _, point in listed)]
    rows = [
        [
            Cell(number, "number muted"),
            Cell(point.name or point.kind, "name", link=point.name and f"mappings/{quote(point.name, safe='')}"),
            Cell(point.note, "prose"),
            *(Cell(METRICS[m].show(point.figures[m]) if m in point.figures else "", "number") for m in metrics),
        ]
        for number, point in listed
    ]
    names = [f">Est. {name}" if name in _ESTIMATED else f">{name.capitalize()}" for name in metrics]
    note = f"Only the first {MAX_ROWS} of {len(pareto):,} points are listed." if len(pareto) > MAX_ROWS else ""
    return Table(headings(">#", "Mapping", "Configuration", *names), rows, note)
