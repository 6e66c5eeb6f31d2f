"""Puts the tables and charts on the page."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from alohac.backends.emit.manifest import Manifest
from alohac.ir.module import Module
from alohac.passes.mapping.timeline import Timeline
from alohac.report import tables
from alohac.report.graph import graph_chart
from alohac.report.layers import Layers
from alohac.report.memory import memory_charts
from alohac.report.pareto import Point, pareto_plots, pareto_table
from alohac.report.schedule import schedule_chart


@cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # it runs once a process, and folding its constants takes longer than that
    ).get_template("report.html.j2")


def render_report(manifest: Manifest, module: Module, timeline: Timeline, points: Sequence[Point] = ()) -> str:
    """`module` is scheduled and planned. With `points`, it is that of the first Pareto point."""
    layers = Layers(manifest, module.scheduled, timeline)
    return _template().render(
        name=manifest["name"],
        target=manifest["target"],
        instruction_set=manifest["instruction_set"],
        counts=Counter(point.kind for point in points),
        plots=pareto_plots(points),
        pareto=pareto_table(points),
        figures=tables.headline_figures(manifest),
        facts=tables.facts(manifest, layers),
        colours=layers.colours,
        layers=tables.layer_table(manifest, layers, timeline.latency),
        graph=graph_chart(module.graph, layers),
        memories=memory_charts(module, layers),
        schedule=schedule_chart(timeline, layers),
    )
