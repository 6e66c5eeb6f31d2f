"""Picks the most used buffers of the arena for faster memories."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alohac.ir.architecture import Memory, group_of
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

    @cached_property
    def _pinned(self) -> dict[Buffer, str]:
        nodes = [node for node in self._graph.nodes if node.pin.memory]
        return {self._schedule.places[value].buffer: node.pin.memory for node in nodes for value in node.outputs}

    def hottest_that_fit(self, blocks: Sequence[Block], bank: Memory) -> Iterator[Block]:
        """Those pinned to it first, then by accesses per byte, and never together larger than the bank."""
        (accesses, readers), graph = self._counts, self._graph
        ports = {self._schedule.places[port.value].buffer for port in graph.inputs + graph.outputs}
        movable = [
            block
            for block in blocks
            if block.nbytes <= bank.size
            and ports.isdisjoint(block.buffers)
            and all(self._pinned.get(buffer, bank.name) in (bank.name, group_of(bank.name)) for buffer in block.buffers)
            and (not bank.local_to or all(readers[buffer] == {bank.local_to} for buffer in block.buffers))
        ]
        used = np.zeros(len(self._schedule.steps) + 1, np.int64)

        def rank(block: Block) -> tuple[bool, float]:
            return block.buffers[0] not in self._pinned, -sum(accesses[b] for b in block.buffers) / block.nbytes

        for block in sorted(movable, key=rank):
            during = used[min(e.first for e in block.extents) : max(e.last for e in block.extents) + 1]
            if during.max() + block.nbytes <= bank.size:
                during += block.nbytes
                yield block
