"""The graph of layers, from left to right and wrapped into lines, like a score.

A box keeps its track until its last reader, so its result runs straight along and never crosses another box.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from alohac.ir.graph import Graph, Port, Value
from alohac.report.layers import Layer, Layers
from alohac.report.svg import PAGE_WIDTH, Chart
from alohac.report.words import shortened

MAX_BOXES = 300
_MAX_SOURCES = 16  # of one box
_COLUMNS, _PITCH, _BOX_WIDTH, _LEFT = 8, 132, 106, 26
_TRACK, _BOX_HEIGHT, _LINE_GAP = 60, 50, 18
_CHARACTERS = 15


@dataclass(eq=False)
class _Box:
    style: str
    lines: tuple[str, str, str]
    tip: str
    sources: dict["_Box", None] = field(default_factory=dict)
    rank: int = 0
    last_reader: int = 0  # its rank
    track: int = 0


def _port_box(side: str, port: Port) -> _Box:
    shape = "\N{MULTIPLICATION SIGN}".join(map(str, port.value.shape))
    return _Box("port", (side, port.name, shape), f"{side} {shortened(port.name)}\n{port.value.dtype.name} {shape}")


def _layer_box(layer: Layer, layers: Layers) -> _Box:
    heading = f"{layer.number} {layer.main_steps[0]['op']}"
    return _Box(layers.colours[layer.kind], (heading, layer.name, layer.cores), layer.tip)


def _boxes(graph: Graph, layers: Layers) -> list[_Box]:
    inputs = [_port_box("input", port) for port in graph.inputs]
    origins: dict[Value, list[_Box]] = {port.value: [box] for port, box in zip(graph.inputs, inputs, strict=True)}
    boxes: dict[Layer, _Box] = {}
    for node in graph.nodes:
        sources = dict.fromkeys(box for value in node.inputs for box in origins.get(value, ()))
        if layer := layers.of.get(node):
            box = boxes[layer] = boxes.get(layer) or _layer_box(layer, layers)
            box.sources |= sources
            sources = {box: None}
        # A view has no box, and hands on its sources. One too many is kept, so that the cut can be told.
        origins |= dict.fromkeys(node.outputs, list(sources)[: _MAX_SOURCES + 1])
    outputs = [_port_box("output", port) for port in graph.outputs]
    for port, box in zip(graph.outputs, outputs, strict=True):
        box.sources = dict.fromkeys(origins.get(port.value, ()))
    return [*inputs, *_sources_first(list(boxes.values())), *outputs]


def _sources_first(boxes: list[_Box]) -> list[_Box]:
    """A layer may begin, with a copy of one operand, before the layer that gives the other."""
    unseen, ordered = set(boxes), []
    stack = [(box, False) for box in reversed(boxes)]
    while stack:
        box, is_ready = stack.pop()
        if is_ready:
            ordered.append(box)
        elif box in unseen:
            unseen.remove(box)
            stack += [(box, True), *((source, False) for source in reversed(box.sources))]
    return ordered


def _place(boxes: list[_Box]) -> None:
    ranked: set[_Box] = set()
    for box in boxes:
        # Parts of one layer read each other, and layers with one name can even form a cycle.
        box.sources = dict.fromkeys([source for source in box.sources if source in ranked][:_MAX_SOURCES])
        box.rank = box.last_reader = max((source.rank + 1 for source in box.sources), default=0)
        for source in box.sources:
            source.last_reader = max(source.last_reader, box.rank)
        ranked.add(box)
    free_from: defaultdict[int, int] = defaultdict(int)
    for box in sorted(boxes, key=lambda box: box.rank):
        tracks = itertools.chain(sorted(source.track for source in box.sources), itertools.count())
        box.track = next(track for track in tracks if free_from[track] <= box.rank)
        free_from[box.track] = max(box.last_reader, box.rank + 1)


def _line_tops(boxes: list[_Box]) -> list[int]:
    tracks = [0] * (max(box.rank for box in boxes) // _COLUMNS + 1)
    for box in boxes:
        for line in range(box.rank // _COLUMNS, box.last_reader // _COLUMNS + 1):
            tracks[line] = max(tracks[line], box.track + 1)
    return list(itertools.accumulate((count * _TRACK + _LINE_GAP for count in tracks), initial=_LINE_GAP // 2))


def _left(rank: int) -> int:
    return _LEFT + rank % _COLUMNS * _PITCH


def _edges(box: _Box, tops: list[int]) -> str:
    """The track that carries the box's result, and the bends from its sources' tracks into it."""

    def middle(line: int, track: int) -> int:
        return tops[line] + track * _TRACK + _TRACK // 2

    gap, commands = _PITCH - _BOX_WIDTH, []
    first, last = box.rank // _COLUMNS, box.last_reader // _COLUMNS
    for line in range(first, last + 1):
        start = _left(box.rank) + _BOX_WIDTH if line == first else 0
        end = _left(box.last_reader) - gap if line == last else PAGE_WIDTH
        commands += [f"M{start} {middle(line, box.track)}H{end}"] if end > start else []
    x, y = _left(box.rank), middle(first, box.track)
    for source in box.sources:
        rise = y - middle(first, source.track)
        commands.append(f"M{x - gap} {y - rise}c{gap // 2} 0 {gap // 4} {rise} {gap - 6} {rise}h6")
    return "".join(commands) + (f"M{x - 5} {y - 3}l5 3l-5 3" if box.sources else "")


def graph_chart(graph: Graph, layers: Layers) -> Chart:
    every = _boxes(graph, layers)
    boxes, notes = every[:MAX_BOXES], []
    if len(boxes) < len(every):
        notes.append(f"Only the first {MAX_BOXES} of {len(every):,} boxes are drawn.")
    if any(len(box.sources) > _MAX_SOURCES for box in boxes):
        notes.append(f"Only {_MAX_SOURCES} arrows are drawn into a box.")
    _place(boxes)
    tops = _line_tops(boxes)
    chart = Chart("Graph of layers", PAGE_WIDTH, tops[-1] - _LINE_GAP // 2, " ".join(notes))
    for top in tops[1:-1]:
        chart.path("grid", f"M0 {top - _LINE_GAP // 2}H{PAGE_WIDTH}")
    chart.path("edge", "".join(_edges(box, tops) for box in boxes))
    for box in boxes:
        x, y = _left(box.rank), tops[box.rank // _COLUMNS] + box.track * _TRACK + (_TRACK - _BOX_HEIGHT) // 2
        heading, name, detail = box.lines
        chart.rect(f"node {box.style}", x, y, _BOX_WIDTH, _BOX_HEIGHT, box.tip)
        chart.text("strong", x + 7, y + 12, heading if len(heading) < _CHARACTERS else f"{heading[: _CHARACTERS - 3]}…")
        chart.text("small name", x + 7, y + 26, shortened(name, _CHARACTERS))
        chart.text("small", x + 7, y + 39, shortened(detail, _CHARACTERS))
    return chart
