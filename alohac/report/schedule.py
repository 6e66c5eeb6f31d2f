"""The schedule chart: a lane for each core, over estimated time."""

from collections import defaultdict
from collections.abc import Sequence

from alohac.ir.architecture import group_of
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.report.layers import Layers, busy_time, cores_of
from alohac.report.svg import PAGE_WIDTH, Axis, Chart, even_ticks
from alohac.report.words import core_order, shortened, show_time

MAX_BARS = 1500
_LANE, _TOP, _LEFT, _RIGHT = 26, 20, 76, 56


def _merged(spans: Sequence[Span], resolution: float) -> list[list[Span]]:
    """Neighbours that together take less than `resolution` share a bar."""
    bars: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span.start):
        if bars and span.end - bars[-1][0].start < resolution:
            bars[-1].append(span)
        else:
            bars.append([span])
    return bars


def schedule_chart(timeline: Timeline, layers: Layers) -> Chart:
    lanes = defaultdict(list)
    for span in timeline.spans:
        for core in cores_of(span):
            lanes[core].append(span)
    end = max([timeline.latency, *(span.end for span in timeline.spans)]) or 1e-9
    # Two neighbouring bars take at least the resolution, which bounds their number.
    resolution = 2 * end * len(lanes) / MAX_BARS if sum(map(len, lanes.values())) > MAX_BARS else 0
    note = f"Only stretches of about {show_time(resolution)} are drawn: shorter runs share a bar." if resolution else ""
    bottom = _TOP + _LANE * len(lanes)
    chart = Chart("Schedule", PAGE_WIDTH, bottom + 26, note)
    x = Axis(0, end, _LEFT, PAGE_WIDTH - _RIGHT, even_ticks(0, end, most=10), show_time)
    chart.axes(x, Axis(0, 1, bottom, _TOP))
    chart.text("tick end", PAGE_WIDTH - 4, _TOP - 10, "busy")
    for index, core in enumerate(sorted(lanes, key=core_order)):
        top, busy = _TOP + index * _LANE, busy_time(lanes[core])
        chart.text("name end", _LEFT - 8, top + _LANE / 2, shortened(core, 9))
        chart.text("tick end", PAGE_WIDTH - 4, top + _LANE / 2, f"{busy / end:.0%}")
        for bar in _merged(lanes[core], resolution):
            run, start, stop = bar[0].run, bar[0].start, max(span.end for span in bar)
            layer, left, width = layers.of[run.node], x.at(start), x.at(stop) - x.at(start)
            when = f"estimated {show_time(stop - start)} from {show_time(start)}"
            if len(bar) > 1:
                tip = f"{len(bar)} runs, from layer #{layer.number} on\n{when}"
                chart.rect(f"block {layers.colours[group_of(core)]}", left, top + 3, width, _LANE - 6, tip)
                continue
            rows = f", rows {run.rows.start} to {run.rows.stop - 1}" if run.is_partial else ""
            tip = f"{layer.heading}\n{run.kernel}{rows}\n{when}"
            chart.rect(layers.fill(layer, core), left, top + 3, width, _LANE - 6, tip)
            if width >= 7 * len(str(layer.number)) + 3:
                chart.text("small middle", left + width / 2, top + _LANE / 2, str(layer.number))
    return chart
