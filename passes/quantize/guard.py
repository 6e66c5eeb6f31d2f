"""The accuracy guard: raises the precision of what hurts, up to float, until the loss is within the budget."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from alohac.ir.errors import ConstraintError
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.types import F32, ceil_div
from alohac.passes.quantize.annotate import Annotator, Marked, Widths
from alohac.passes.quantize.fidelity import Loss, worst
from alohac.passes.quantize.judge import Judge, Progress
from alohac.passes.quantize.placement import table_of

__all__ = ["Guard", "Progress"]

Part: TypeAlias = Value | Node

_AIM = 0.9  # of the budget, because losses only roughly add up
_MAX_TRIALS = 192  # beyond so many parts, neighbours are measured together
_MAX_WORK = 4e11  # MACs for all the trials of a round, which large models meet with fewer samples
_ELEMENT_WORK = 50  # the MACs that take as long as making one element
_PATIENT_ROUNDS = 6  # after which each raises at least twice as many parts as the last
_NOTABLE = 0.25  # of a loss or a budget
_FLOAT_LOSS = 1e-6  # which even float code may have
_STRAY = 10  # times the largest input that calibration saw


@dataclass(frozen=True)
class Guard:
    annotator: Annotator
    lower: Callable[[Graph], Graph]  # to the integers that the target will run
    held_out: Judge
    ranking: Judge  # on calibration samples, so that the held-out ones decide nothing but pass or fail
    _harm: dict[tuple[Part, int], list[float]] = field(default_factory=dict)  # to each output, at that width

    def settle(self, widths: Widths) -> tuple[Widths, Marked, Loss]:
        for rounds in itertools.count(-_PATIENT_ROUNDS):
            marked = self.annotator.mark(widths)
            (losses,) = self.held_out.losses("checking", [self.lower(marked.judged)], marked.judged)
            if (loss := worst(losses)).strain <= 1:
                break
            if min(widths.values(), default=16) == 16:
                self._require_a_way_out(widths, loss)
            shares = self._suspects(widths, marked, losses.index(loss), loss)
            widths = self._raised(widths, shares, 1 - _AIM / loss.strain, 2**rounds)
        return widths, marked, loss

    def _require_a_way_out(self, widths: Widths, loss: Loss) -> None:
        problem = (
            f"quantizing loses {loss.value:.3g} ({loss.metric}) even with 16 bits in every layer, "
            f"but the budget is {loss.budget:g}"
        )
        if self._peak(self.held_out) > _STRAY * self._peak(self.ranking):
            raise ConstraintError(
                f"{problem}; a held-out sample is over {_STRAY} times as large as the others, "
                "so check the data, or calibrate on more samples"
            )
        if loss.budget < _FLOAT_LOSS or self.annotator.placement.ports.issuperset(widths):
            ports = ", --io quantized" * bool(self.annotator.placement.ports)
            raise ConstraintError(f"{problem}; raise --max-loss, or leave out --calibrate{ports}")

    @staticmethod
    def _peak(judge: Judge) -> float:
        inputs = (x for sample in judge.samples.select(judge.indices) for x in sample if x.dtype == F32)
        return max((float(np.abs(x).max(where=np.isfinite(x), initial=0)) for x in inputs), default=0)

    def _suspects(self, widths: Widths, marked: Marked, output: int, loss: Loss) -> dict[Part, float]:
        """What may be raised, with its share of the loss. A 16-bit part waits its turn, unless it clearly hurts."""
        placement = self.annotator.placement
        narrow = self._shares([part for part, bits in widths.items() if bits < 16], widths, marked, output)
        if narrow and (loss.budget < _FLOAT_LOSS or sum(narrow.values()) >= _NOTABLE * loss.additive):
            return narrow
        movable = [part for part, bits in widths.items() if bits == 16 and part not in placement.ports]
        wide = self._shares(movable, widths, marked, output)
        harmful = {part: share for part, share in wide.items() if share > _NOTABLE * loss.allowed}
        between: dict[Part, float] = {
            v: wide[v] for v in wide if not (isinstance(v, Node) or placement.layers_reading[v])
        }
        return narrow | harmful or between or wide

    def _shares(self, parts: Sequence[Part], widths: Widths, marked: Marked, output: int) -> dict[Part, float]:
        """Each part is rounded alone, once for each of its widths."""
        if unknown := [part for part in parts if (part, widths[part]) not in self._harm]:
            size, graph = ceil_div(len(unknown), _MAX_TRIALS), self.ranking.graph
            groups = [unknown[first : first + size] for first in range(0, len(unknown), size)]
            work = graph.macs + _ELEMENT_WORK * sum(node.output.type.size for node in graph.nodes)
            judge = replace(self.ranking, indices=self.ranking.indices[: int(1 + _MAX_WORK / (1 + work * len(groups)))])
            trials = [self.annotator.mark(widths, group).judged for group in groups]
            for group, losses in zip(groups, judge.losses("finding what hurts", trials, marked.judged), strict=True):
                self._harm.update({(part, widths[part]): [x.additive / len(group) for x in losses] for part in group})
        return {part: self._harm[part, widths[part]][output] for part in parts}

    def _cost(self, part: Part, widths: Widths) -> float:
        """The share of the MACs that a wider part slows down, or of the weights that it doubles."""
        placement = self.annotator.placement
        macs = max(1, sum(layer.macs for layer in placement.layers))
        weights = max(1, sum(layer.inputs[1].type.size for layer in placement.layers))
        if isinstance(part, Value):
            stored = table.type.size / (table.type.size + weights) if (table := table_of(part)) else 0
            return sum(layer.macs for layer in placement.layers_reading[part]) / macs + stored + 0.01
        return part.inputs[1].type.size / weights + (part.macs / macs if widths[part] >= 8 else 0) + 0.01

    def _raised(self, widths: Widths, shares: dict[Part, float], excess: float, least: float) -> Widths:
        """Widens the parts that give most for their cost, until their shares of the loss make up `excess`."""
        raised, wanted = dict(widths), excess * sum(shares.values())
        for count, part in enumerate(sorted(shares, key=lambda part: -shares[part] / self._cost(part, widths)), 1):
            raised[part] *= 2
            wanted -= shares[part]
            if wanted < 0 and count >= least:
                break
        return self._without_floats(raised)

    def _without_floats(self, widths: Widths) -> Widths:
        """More than 16 bits means float. A layer and its input leave together, and the rest with the last layer."""
        placement = self.annotator.placement
        kept = {part for part, bits in widths.items() if bits <= 16}
        layers = {node for node in placement.layers if {node, placement.source(node.inputs[0])} <= kept}

        def is_needed(value: Value) -> bool:
            readers = placement.layers_reading[value] or placement.layers
            return value in placement.ports or not readers or not layers.isdisjoint(readers)

        return {
            part: bits
            for part, bits in widths.items()
            if part in layers or (isinstance(part, Value) and part in kept and is_needed(part))
        }
