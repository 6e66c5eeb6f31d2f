"""Quantizes a float graph from samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from alohac.ir.graph import Graph
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.target import FixedPointEngine
from alohac.passes.quantize.annotate import Annotator
from alohac.passes.quantize.equalize import equalize
from alohac.passes.quantize.fidelity import chosen_outputs, worst
from alohac.passes.quantize.guard import Guard
from alohac.passes.quantize.judge import Judge, Progress, Sample, Samples
from alohac.passes.quantize.placement import Placement, is_layer
from alohac.passes.quantize.report import layer_rows
from alohac.passes.quantize.scheme import Scheme
from alohac.passes.quantize.smoothing import smooth
from alohac.passes.quantize.statistics import Statistics

_HELD_OUT_SHARE = 5  # one sample in so many
_MAX_HELD_OUT = 200
_MAX_RANKING = 32
_MAX_REPORTED = 32
_MAX_SMOOTHING = 16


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

        def judge(annotator: Annotator, indices: Sequence[int]) -> Judge:
            judged = without_dead_nodes(replace(annotator.graph, outputs=annotator.placement.choices.judged))
            return Judge(judged, self.samples, indices, self.progress, self.max_loss)

        def calibrated(candidate: Graph, title: str) -> Annotator:
            placement = Placement(candidate, engine, quantized_io)
            engine_sums = [node.output for node in placement.on_engine if engine and engine.saturates_sums]
            statistics = Statistics(candidate, placement, self._counted(title, fitting), engine_sums)
            return Annotator(candidate, placement, statistics, scheme)

        def first_strain(option: Annotator) -> float:
            marked = option.mark(option.first_widths()).judged
            return worst(judge(option, ranked).losses("comparing", [marked], marked)[0]).strain

        ranked, few = _spread(fitting, _MAX_RANKING), self._counted("smoothing", _spread(fitting, _MAX_SMOOTHING))
        graph = smooth(graph, Placement(graph, engine, quantized_io), few)
        annotator = calibrated(graph, "calibrating")
        # Equalization can help much or hurt much, so it is tried and measured.
        peaks = None if scheme.power_of_two else annotator.statistics.channel_peaks
        if scheme.weight_bits < 16 and (equalized := equalize(graph, annotator.placement.layers, peaks)):
            annotator = min(annotator, calibrated(equalized, "calibrating, equalized"), key=first_strain)
            del equalized

        first = annotator.first_widths()
        guard = Guard(annotator, lower, judge(annotator, held_out), judge(annotator, ranked))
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
            "chosen_outputs": sorted(chosen_outputs(graph)),
            "float_layers": [node.label for node in annotator.graph.nodes if is_layer(node) and node not in widths],
            "all_float": not widths,
            "layers": layer_rows(annotator.graph, marked, widths, first, reported),
        }
        return marked.graph
