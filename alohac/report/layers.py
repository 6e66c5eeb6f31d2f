"""Gathers the steps of a schedule back into the layers that the user knows."""

from collections import defaultdict
from collections.abc import Sequence

from alohac.backends.emit.manifest import Manifest
from alohac.ir.architecture import group_of
from alohac.ir.graph import Node
from alohac.ir.schedule import Schedule
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.report.words import counted_cores, shortened, show_time

_COLOURS = 6  # the classes c0 to c5 of the style sheet


def cores_of(span: Span) -> Sequence[str]:
    return span.cores or (span.run.core,)


def busy_time(spans: Sequence[Span]) -> float:
    """Parts that run side by side count once."""
    total = reached = 0.0
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


class Layer:
    """The nodes that share a label: the parts of a split layer, and the copies and conversions around them."""

    def __init__(self, number: int, name: str, steps: Sequence[Manifest], spans: Sequence[Span]) -> None:
        self.number, self.name, self.steps = number, name, steps
        self.macs: int = sum(step["macs"] for step in steps)
        self.main_steps = [step for step in steps if step["macs"]] or steps
        self.op = ", ".join(dict.fromkeys(step["op"] for step in self.main_steps))
        self.kind = group_of(max(steps, key=lambda step: step["macs"])["core"])
        self.cores = counted_cores(core for span in spans for core in cores_of(span))
        self.time = busy_time(spans)
        self.heading = f"#{number} {self.op}: {shortened(name)}"
        self.tip = f"{self.heading}\n{self.cores}, {self.macs:,} MACs, estimated {show_time(self.time)}"


class Layers:
    """In the order in which they start, with a colour for each kind of core."""

    def __init__(self, manifest: Manifest, schedule: Schedule, timeline: Timeline) -> None:
        steps, spans = defaultdict(list), defaultdict(list)
        for step in manifest["steps"]:
            steps[step["name"]].append(step)
        for span in timeline.spans:
            spans[span.run.node.label].append(span)
        named = {name: Layer(number, name, own, spans[name]) for number, (name, own) in enumerate(steps.items(), 1)}
        self.all = list(named.values())
        self.of: dict[Node, Layer] = {node: named[node.label] for node in schedule.nodes}
        cores = [step["core"] for step in manifest["steps"]] + [c for span in timeline.spans for c in span.cores]
        self.colours = {kind: f"c{index % _COLOURS}" for index, kind in enumerate(dict.fromkeys(map(group_of, cores)))}

    def fill(self, layer: Layer, core: str) -> str:
        """Shades alternate, so that neighbouring layers on one core can be told apart."""
        return f"block {self.colours[group_of(core)]}{' even' * (layer.number % 2 == 0)}"
