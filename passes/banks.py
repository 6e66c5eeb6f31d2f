"""Moves the most used buffers from the arena to faster memories."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA, Buffer


def hottest_that_fit(module: Module, size: int, alignment: int) -> Iterator[Buffer]:
    """Arena buffers, most accesses per byte first, that are never together larger than `size`."""
    schedule, graph = module.scheduled, module.graph
    accesses = Counter[Buffer]()
    for run in schedule.runs:
        work = max(run.node.macs, run.node.output.type.size) * len(run.rows) // len(run.node.rows)
        written = [schedule.places[value].buffer for value in run.node.outputs]
        for buffer in schedule.touched_by(run):
            accesses[buffer] += (
                run.node.output.type.size * len(run.rows) // len(run.node.rows) if buffer in written else work
            )
    ports = {schedule.places[port.value].buffer for port in graph.inputs + graph.outputs}
    live, used = extents(graph, schedule), np.zeros(len(schedule.steps) + 1, np.int64)
    for buffer in sorted(accesses, key=lambda buffer: -accesses[buffer] / buffer.nbytes):
        during = used[max(0, min(e.first for e in live[buffer])) : max(e.last for e in live[buffer]) + 1]
        nbytes = buffer.nbytes + -buffer.nbytes % alignment
        if buffer.memory == ARENA and buffer not in ports and during.max() + nbytes <= size:
            during += nbytes
            yield buffer
