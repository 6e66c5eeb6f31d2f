"""Picks the most used buffers of the arena for faster memories."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alohac.ir.architecture import Memory
from alohac.ir.liveness import Extent
from alohac.ir.module import Module
from alohac.ir.schedule import Buffer


@dataclass(eq=False)
class Block:
    """Buffers that take over from one another in place."""

    buffers: list[Buffer]
    nbytes: int
    extents: list[Extent]

    @property
    def first(self) -> int:
        return self.extents[0].first

    @property
    def last(self) -> int:
        return self.extents[-1].last


class Usage:
    """How often a schedule touches each buffer, and from which cores."""

    def __init__(self, module: Module) -> None:
        self._graph = module.graph
        self._schedule = module.scheduled

    @cached_property
    def _counts(self) -> tuple[Counter[Buffer], dict[Buffer, set[str]]]:
        accesses, readers = Counter[Buffer](), defaultdict(set)
        for run in self._schedule.runs:
            node = run.node
            written = [self._schedule.places[value].buffer for value in node.outputs]
            for buffer in self._schedule.touched_by(run):
                work = max(0 if buffer in written else node.macs, node.output.type.size)
                accesses[buffer] += work * len(run.rows) // len(node.rows)
                readers[buffer].update([run.core] * (buffer not in written))
        return accesses, readers

    def hottest_that_fit(self, blocks: Sequence[Block], bank: Memory) -> Iterator[Block]:
        """Most accesses per byte first, and never together larger than the bank."""
        (accesses, readers), graph = self._counts, self._graph
        ports = {self._schedule.places[port.value].buffer for port in graph.inputs + graph.outputs}
        movable = [
            block
            for block in blocks
            if ports.isdisjoint(block.buffers)
            and (not bank.local_to or all(readers[buffer] == {bank.local_to} for buffer in block.buffers))
        ]
        used = np.zeros(len(self._schedule.steps) + 1, np.int64)
        for block in sorted(movable, key=lambda block: -sum(accesses[b] for b in block.buffers) / block.nbytes):
            during = used[min(e.first for e in block.extents) : max(e.last for e in block.extents) + 1]
            if during.max() + block.nbytes <= bank.size:
                during += block.nbytes
                yield block
