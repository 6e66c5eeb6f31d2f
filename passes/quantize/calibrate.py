"""Quantizes a float graph from samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from alohac.ir.graph import Graph
from alohac.ir.target import FixedPointEngine
from alohac.passes.quantize.annotate import Annotator
from alohac.passes.quantize.equalize import equalize
from alohac.passes.quantize.fidelity import worst
from alohac.passes.quantize.guard import Guard, Judge, Progress, Sample, Samples
from alohac.passes.quantize.placement import Placement
from alohac.passes.quantize.report import layer_rows
from alohac.passes.quantize.scheme import Scheme
from alohac.passes.quantize.statistics import Statistics

_HELD_OUT_SHARE = 5  # one sample in so many
_MAX_HELD_OUT = 200
_MAX_RANKING = 32
_MAX_REPORTED = 32


def _spread(indices: Sequence[int], most: int) -> list[int]:
    """Not evenly spaced, which could fall in step with classes that take turns."""
    return sorted(np.random.default_rng(0).permutation(indices)[:most].tolist())


@dataclass
class Calibration:
    samples: Samples
    precision: str
    scheme: Scheme
    max_loss: float | None
    progress: Progress
    report: dict[str, Any] = field(default_factory=dict)  # filled in by `quantize`

    def _counted(self, title: str, indices: Sequence[int]) -> Iterator[Sample]:
        advance = self.progress(title, len(indices))
        for sample in self.samples.select(indices):
            yield sample
            advance()

    def quantize(
        self,
        graph: Graph,
        lower: Callable[[Graph], Graph],
        engine: FixedPointEngine | None,
        quantized_io: bool,
    ) -> Graph:
        scheme, everything = self.scheme, range(len(self.samples))
        held_out = _spread(everything, min(max(1, len(everything) // _HELD_OUT_SHARE), _MAX_HELD_OUT))
        fitting = sorted(set(everything).difference(held_out)) or held_out
        ranking = Judge(graph, self.samples, _spread(fitting, _MAX_RANKING), self.progress, self.max_loss)

        def calibrated(candidate: Graph, title: str) -> Annotator:
            placement = Placement(candidate, engine, quantized_io)
            engine_sums = [node.output for node in placement.on_engine if engine and engine.saturates_sums]
            statistics = Statistics(candidate, placement, self._counted(title, fitting), engine_sums)
            return Annotator(candidate, placement, statistics, scheme, quantized_io)

        annotator = calibrated(graph, "calibrating")
        # Equalization can help much or hurt much, so it is tried and measured.
        peaks = None if scheme.power_of_two else annotator.statistics.channel_peaks
        if scheme.weight_bits < 16 and (equalized := equalize(graph, peaks)):
            options = [annotator, calibrated(equalized, "calibrating, equalized")]
            marks = [option.mark(option.first_widths()) for option in options]
            plain, even = map(worst, ranking.losses("comparing", [marked.graph for marked in marks], marks[0]))
            annotator = options[even.strain < plain.strain]

        first = annotator.first_widths()
        guard = Guard(annotator, lower, Judge(graph, self.samples, held_out, self.progress, self.max_loss), ranking)
        widths, marked, loss = guard.settle(first)
        reported = self._counted("measuring layers", _spread(held_out, _MAX_REPORTED))
        self.report = {
            "precision": self.precision,
            "samples": len(fitting),
            "held_out": len(everything) - len(fitting),
            "equalized": annotator.graph is not graph,
            "given_max_loss": self.max_loss,
            "metric": loss.metric,
            "loss": loss.value,
            "max_loss": loss.budget,
            "layers": layer_rows(annotator.graph, marked, widths, first, reported),
        }
        return marked.graph
