"""A map of each memory: which bytes hold what, step by step."""

import heapq
from collections import defaultdict
from typing import NamedTuple

from alohac.ir.liveness import Extent, extents
from alohac.ir.module import Module
from alohac.ir.schedule import Buffer
from alohac.report.layers import Layers
from alohac.report.svg import PAGE_WIDTH, Axis, Chart, even_ticks
from alohac.report.words import shortened, show_size

MAX_BLOCKS = 1500  # in all memories
_TOP, _LEFT, _RIGHT = 10, 76, 56
_TALLEST, _LOWEST = 260, 90


class _Owner(NamedTuple):
    style: str
    label: str
    description: str


def _owners(module: Module, layers: Layers) -> dict[Buffer, _Owner]:
    """A buffer that is shared goes by the first to write it."""
    schedule, owners = module.scheduled, {}
    for port in module.graph.inputs:
        owners[schedule.places[port.value].buffer] = _Owner("block port", "input", f"input {shortened(port.name)}")
    for run in schedule.runs:
        layer = layers.of[run.node]
        result = _Owner(layers.fill(layer, run.core), str(layer.number), f"result of {layer.heading}")
        for value in run.node.outputs:
            owners.setdefault(schedule.places[value].buffer, result)
        if run.scratch:
            owners.setdefault(run.scratch, _Owner("block scratch", "", f"scratch of {layer.heading}"))
    return owners


def _draw(chart: Chart, x: Axis, y: Axis, buffer: Buffer, extent: Extent, owner: _Owner) -> None:
    offset = (buffer.offset or 0) + extent.offset
    # Inputs live from before the first step and outputs beyond the last, but the chart has no room there.
    first, last = (min(max(step, 0), int(x.high) - 1) for step in (extent.first, extent.last))
    left, top = x.at(first), y.at(offset + extent.nbytes)
    width, height = x.at(last + 1) - left, y.at(offset) - top
    ring = f", a ring of {buffer.ring} rows" if buffer.ring else ""
    tip = f"{owner.description}\n{extent.nbytes:,} bytes at {offset:#x}{ring}\nsteps {first} to {last}"
    chart.rect(owner.style, left, top, width, height, tip)
    if owner.label and height >= 12 and width >= 7 * len(owner.label) + 3:
        chart.text("small middle", left + width / 2, top + height / 2, owner.label)


def memory_charts(module: Module, layers: Layers) -> list[Chart]:
    """Over steps rather than time: a step that takes no time can still set the size of a memory."""
    schedule, owners = module.scheduled, _owners(module, layers)
    blocks: defaultdict[str, list[tuple[Buffer, Extent]]] = defaultdict(list)
    for buffer, own in extents(module.graph, schedule).items():
        blocks[buffer.memory] += [(buffer, extent) for extent in own]
    sizes = {name: size for name, size in schedule.memory_sizes().items() if size}
    steps, charts = max(len(schedule.steps), 1), []
    x = Axis(0, steps, _LEFT, PAGE_WIDTH - _RIGHT, even_ticks(0, steps, whole=True, most=14))
    for name, size in sizes.items():
        height = max(round(_TALLEST * size / max(sizes.values())), _LOWEST)
        y = Axis(0, size, _TOP + height, _TOP, even_ticks(0, size, binary=True, most=height // 28), show_size)
        # Large blocks go first, so that none hides a small one.
        shown = heapq.nlargest(
            max(MAX_BLOCKS // len(sizes), 1),
            blocks[name],
            key=lambda block: block[1].nbytes * (block[1].last - block[1].first + 1),
        )
        note = f"Only the largest {len(shown):,} of {len(blocks[name]):,} blocks are drawn."
        title = f"{name}: {size:,} bytes of tensors and scratch"
        chart = Chart(title, PAGE_WIDTH, y.start + 26, note if len(shown) < len(blocks[name]) else "")
        chart.axes(x, y)
        chart.text("tick end", PAGE_WIDTH - 4, y.start + 14, "step")
        for buffer, extent in shown:
            _draw(chart, x, y, buffer, extent, owners.get(buffer, _Owner("block port", "", "constant")))
        charts.append(chart)
    return charts
