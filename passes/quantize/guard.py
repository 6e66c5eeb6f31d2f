"""The accuracy guard: raises the precision of what hurts until the loss is within the budget."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from alohac.ir.errors import ConstraintError
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.interpreter import interpret_graph
from alohac.ir.types import Array
from alohac.passes.quantize.annotate import Annotator, Marked, Widths
from alohac.passes.quantize.fidelity import Loss, OutputLoss, worst
from alohac.passes.quantize.marks import format_of

Sample: TypeAlias = Sequence[Array]
Part: TypeAlias = Value | Node

_AIM = 0.9  # of the budget, because losses only roughly add up


class Progress(Protocol):
    def __call__(self, title: str, total: int) -> Callable[[], None]:
        """Starts a task, and returns what to call after each of its steps."""


class Samples(Protocol):
    """Read again for each use, so that they are never all in memory."""

    def __len__(self) -> int: ...

    def select(self, indices: Sequence[int]) -> Iterable[Sample]:
        """`indices` ascend."""


class Judge:
    """Compares quantized graphs with the float graph on some samples."""

    def __init__(
        self, graph: Graph, samples: Samples, indices: Sequence[int], progress: Progress, budget: float | None
    ) -> None:
        self._budget = budget
        self._graph = graph
        self._samples = samples
        self._indices = indices
        self._progress = progress

    def losses(self, title: str, graphs: Sequence[Graph], marked: Marked) -> list[list[Loss]]:
        """For each graph, the loss of each part of each output. `marked` says how the outputs are rounded."""
        formats = [format_of(port.value) for port in marked.graph.outputs]
        outputs = list(zip(self._graph.outputs, formats, strict=True))
        losses = [[OutputLoss(port.value, rounding, self._budget) for port, rounding in outputs] for _ in graphs]
        advance = self._progress(title, len(self._indices))
        for sample in self._samples.select(self._indices):
            expected = interpret_graph(self._graph, sample)
            for graph, totals in zip(graphs, losses, strict=True):
                for total, got, wanted in zip(totals, interpret_graph(graph, sample), expected, strict=True):
                    total.add(got, wanted)
            advance()
        return [[part for total in totals for part in total.parts] for totals in losses]


@dataclass(frozen=True)
class Guard:
    annotator: Annotator
    lower: Callable[[Graph], Graph]  # to the integers that the target will run
    held_out: Judge
    ranking: Judge  # on calibration samples, so that the held-out ones decide nothing but pass or fail

    def settle(self, widths: Widths) -> tuple[Widths, Marked, Loss]:
        harm: dict[tuple[Part, int], list[Loss]] = {}
        while True:
            marked = self.annotator.mark(widths)
            (losses,) = self.held_out.losses("checking", [self.lower(marked.graph)], marked)
            loss = worst(losses)
            if loss.strain <= 1:
                return widths, marked, loss
            narrow = [part for part, bits in widths.items() if bits < 16] or self.annotator.optional(widths)
            if not narrow:
                raise ConstraintError(
                    f"quantizing loses {loss.value:.3g} ({loss.metric}) even with 16 bits in every layer, "
                    f"but the budget is {loss.budget:g}; calibrate on more samples, raise --max-loss, "
                    "or leave out --calibrate"
                )
            if unknown := [part for part in narrow if (part, widths[part]) not in harm]:
                alone = [self.annotator.mark(widths, {part}).graph for part in unknown]
                measured = self.ranking.losses("finding what hurts", alone, marked)
                harm.update({(part, widths[part]): found for part, found in zip(unknown, measured, strict=True)})
            shares = {part: harm[part, widths[part]][losses.index(loss)].additive for part in narrow}
            widths = self._raised(widths, shares, 1 - _AIM / loss.strain)

    def _cost(self, part: Part, widths: Widths) -> float:
        """The share of the MACs that a wider part slows down, or of the weights that it doubles."""
        placement = self.annotator.placement
        macs = max(1, sum(layer.macs for layer in placement.layers))
        if isinstance(part, Value):
            return sum(layer.macs for layer in placement.layers_reading[part]) / macs + 0.01
        weights = part.inputs[1].type.size / sum(layer.inputs[1].type.size for layer in placement.layers)
        return weights + (part.macs / macs if widths[part] == 8 else 0) + 0.01

    def _raised(self, widths: Widths, shares: dict[Part, float], excess: float) -> Widths:
        """Widens the parts that give most for their cost, until their shares of the loss make up `excess`."""
        raised, wanted = dict(widths), excess * sum(shares.values())
        for part in sorted(shares, key=lambda part: -shares[part] / self._cost(part, widths)):
            raised[part] *= 2
            if raised[part] > 16:
                del raised[part]  # it stays in float
            wanted -= shares[part]
            if wanted < 0:
                break
        return raised
