"""Measures quantized graphs against the float graph."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from alohac.ir.graph import Graph, Port, Value
from alohac.ir.interpreter import interpret_graph
from alohac.ir.types import Array
from alohac.passes.quantize.fidelity import Loss, OutputLoss
from alohac.passes.quantize.marks import format_of

Sample: TypeAlias = Sequence[Array]


class Progress(Protocol):
    def __call__(self, title: str, total: int) -> Callable[[], None]:
        """Starts a task, and returns what to call after each of its steps."""


class Samples(Protocol):
    """Read again for each use, so that they are never all in memory."""

    def __len__(self) -> int: ...

    def select(self, indices: Sequence[int]) -> Iterable[Sample]:
        """`indices` ascend."""


def _remainder(graph: Graph, original: Graph) -> Graph:
    """The nodes that `graph` does not share with `original`. Its inputs are the original's values that it needs."""
    shared = set(original.nodes)
    nodes = tuple(node for node in graph.nodes if node not in shared)
    read = dict.fromkeys([x for node in nodes for x in node.inputs] + [port.value for port in graph.outputs])
    given = [x for x in read if not x.is_constant and (x.producer is None or x.producer in shared)]
    return Graph(tuple(Port("", x) for x in given), nodes, graph.outputs)


@dataclass(frozen=True)
class Judge:
    graph: Graph  # in float, with the outputs that are compared
    samples: Samples
    indices: Sequence[int]
    progress: Progress
    budget: float | None

    def losses(self, title: str, graphs: Sequence[Graph], marked: Graph) -> list[list[Loss]]:
        """For each graph, the loss of each part of each output. `marked` says how the outputs are rounded."""
        outputs = [
            (own.value, format_of(port.value)) for own, port in zip(self.graph.outputs, marked.outputs, strict=True)
        ]
        losses = [[OutputLoss(value, rounding, self.budget) for value, rounding in outputs] for _ in graphs]
        remainders = [_remainder(graph, self.graph) for graph in graphs]
        wanted = {port.value for graph in remainders for port in graph.inputs}
        known: dict[Value, Array] = {}

        def keep(value: Value, array: Array) -> None:
            if value in wanted:
                known[value] = array

        advance = self.progress(title, len(self.indices) * len(graphs))
        for sample in self.samples.select(self.indices):
            expected = interpret_graph(self.graph, sample, keep)
            for graph, totals in zip(remainders, losses, strict=True):
                results = interpret_graph(graph, [known[port.value] for port in graph.inputs])
                for total, got, exact in zip(totals, results, expected, strict=True):
                    total.add(got, exact)
                advance()
        return [[part for total in totals for part in total.parts] for totals in losses]
