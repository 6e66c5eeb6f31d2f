"""Samples as the consecutive frames of a model with state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from alohac.data import DataSource, load_data
from alohac.data.dataset import Dataset, Input
from alohac.ir.graph import Graph
from alohac.ir.interpreter import interpret_graph
from alohac.ir.types import Array


def samples_for(graph: Graph, source: DataSource) -> Dataset:
    """With every input. Where the data has no states, they start at zero and follow from the frames."""
    states = {old.name for old, _ in graph.states}
    inputs = [
        replace(Input.of(port), is_state=port.name in states, takes_nan=graph.tests_for_nan) for port in graph.inputs
    ]
    frames = load_data(source, inputs)
    if len(frames.inputs) == len(inputs):
        return frames
    return _Stream(frames.source, inputs, (), len(frames), frames.labels, frames.description, graph, frames)


@dataclass(frozen=True)
class _Stream(Dataset):
    graph: Graph
    frames: Dataset

    def select(self, indices: Sequence[int]) -> Iterator[list[Array]]:
        graph, wanted = self.graph, set(indices)
        given = {old.name: np.zeros(old.value.shape, old.value.dtype) for old, _ in graph.states}
        for index, frame in enumerate(self.frames.select(range(max(wanted, default=-1) + 1))):
            given |= {port.name: array for port, array in zip(self.frames.inputs, frame, strict=True)}
            sample = [given[port.name] for port in graph.inputs]
            if index in wanted:
                yield sample
            outputs = zip(graph.outputs, interpret_graph(graph, sample), strict=True)
            given |= {port.updates: array for port, array in outputs if port.updates}
