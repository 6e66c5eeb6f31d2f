"""Saves RAM by running chains of layers depth-first, a row at a time, through rings of a few rows.

Nothing is computed twice. The chains are chosen so that the peak is within a goal, and the least work is slowed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.graph import Node, Value
from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import Buffer, Place, Run, Schedule, Wait
from alohac.ir.states import state_buffers
from alohac.ir.target import Target, kernel_of
from alohac.ir.verify import overwritable_buffers

_MAX_CHAIN = 14


@dataclass(frozen=True)
class _Chain:
    """Steps `start` to before `end`. A single step that runs whole has no `order`."""

    start: int
    end: int
    peak: int
    cost: float = 0.0
    order: Sequence[tuple[int, int]] = ()  # the step and the row of each run
    rings: Sequence[tuple[Buffer, int]] = ()


class Streamer:
    def __init__(self, module: Module, target: Target) -> None:
        """`module` has a schedule of whole steps."""
        self._module = module
        self._target = target
        schedule = self._schedule = module.scheduled
        self._live = extents(module.graph, schedule)
        self._states = {buffer for pair in state_buffers(module.graph, schedule).items() for buffer in pair}
        self._values: dict[Buffer, list[Value]] = defaultdict(list)
        for value, place in schedule.places.items():
            self._values[place.buffer].append(value)
        count = len(schedule.steps)
        self._alive: list[list[Buffer]] = [[] for _ in range(count)]
        for buffer, (life,) in self._live.items():
            for time in range(max(0, life.first), min(count, life.last + 1)) if buffer in self._values else ():
                self._alive[time].append(buffer)
        self._needs = {
            t: self._rows_needed(step.node)
            for t, step in enumerate(schedule.steps)
            if isinstance(step, Run) and self._streams(step)
        }
        self._chains = [list(self._chains_from(start)) for start in range(count)]

    def _buffer(self, value: Value) -> Buffer:
        return self._schedule.places[value].buffer

    def _run(self, time: int) -> Run:
        step = self._schedule.steps[time]
        return step if isinstance(step, Run) else step.run

    def _height(self, buffer: Buffer) -> int:
        """The rows of the image in a buffer; 0 unless all its values are that whole image."""
        shapes = {(v.shape[:2], v.type.rank, v.type.nbytes) for v in self._values[buffer]}
        leading, rank, nbytes = shapes.pop()
        if buffer in self._states:  # whose update must stay after every read
            return 0
        return leading[1] if not shapes and rank == 4 and leading[0] == 1 and nbytes == buffer.nbytes else 0

    def _streams(self, run: Run) -> bool:
        node, kernel = run.node, kernel_of(self._target, run)
        values = [x for x in (*node.inputs, *node.outputs[: not node.op.accumulates]) if not x.is_constant]
        return bool(kernel and kernel.streams and node.streams and all(self._height(self._buffer(x)) for x in values))

    def _rows_needed(self, node: Node) -> list[tuple[Buffer, list[range]]]:
        return [
            (self._buffer(value), [node.input_rows(index, range(row, row + 1)) or range(0) for row in node.rows])
            for index, value in enumerate(node.inputs)
            if not value.is_constant
        ]

    def _scratch(self, time: int, rows: range) -> int:
        kernel = kernel_of(self._target, self._run(time))
        return kernel.scratch_bytes(self._run(time).node, rows) if kernel else 0

    def _chains_from(self, start: int) -> Iterator[_Chain]:
        run = self._run(start)
        reused = overwritable_buffers(run, start, self._live, self._schedule, self._target)[:1]
        whole = [b for b in (*self._alive[start], run.scratch) if b and b not in reused and b.memory == "arena"]
        yield _Chain(start, start + 1, sum(buffer.nbytes for buffer in whole))
        for end in range(start + 1, min(start + _MAX_CHAIN, len(self._schedule.steps)) + 1):
            if end - 1 not in self._needs:
                return
            yield self._chain(start, end)
            if self._run(end - 1).node.op.accumulates:
                return

    def _order(self, times: range) -> list[tuple[int, int]]:
        """Pulls each row just before it is needed. Results that leave the chain advance in step."""
        writer = {self._buffer(self._run(time).node.output): time for time in times}
        done, order = dict.fromkeys(times, 0), []

        def pull(time: int, stop: int) -> None:
            for row in range(done[time], stop):
                for buffer, rows in self._needs[time]:
                    if buffer in writer:
                        pull(writer[buffer], rows[row].stop)
                order.append((time, row))
                done[time] = row + 1

        heights = {time: len(self._run(time).node.rows) for time in times}
        leaving = [time for buffer, time in writer.items() if self._live[buffer][0].last >= times.stop]
        for _, time, row in sorted(((row + 1) / heights[t], t, row) for t in leaving for row in range(heights[t])):
            pull(time, row + 1)
        for time in reversed(times):  # rows that nothing reads
            pull(time, heights[time])
        return order

    def _chain(self, start: int, end: int) -> _Chain:
        times = range(start, end)
        order = self._order(times)
        change, rings = np.zeros(len(order) + 1, np.int64), []
        born: dict[Buffer, list[int]] = defaultdict(list)
        last_read: dict[Buffer, dict[int, int]] = defaultdict(dict)
        for position, (time, row) in enumerate(order):
            node = self._run(time).node
            for buffer, rows in self._needs[time]:
                last_read[buffer].update(dict.fromkeys(rows[row], position))
            if not node.op.accumulates:
                born[self._buffer(node.output)].append(position)
        for buffer in dict.fromkeys(buffer for time in times for buffer in self._alive[time]):
            life, height = self._live[buffer][0], self._height(buffer)
            if buffer in born and life.last < end:
                written = np.searchsorted(born[buffer], list(last_read[buffer].values()), "right")
                rings.append((buffer, int(max(written - list(last_read[buffer]), default=1))))
                change[0] += buffer.nbytes // height * rings[-1][1]
            elif buffer in born:
                change[born[buffer]] += buffer.nbytes // height
            else:
                change[0] += buffer.nbytes
                if life.last < end and height:
                    np.add.at(
                        change, [last_read[buffer].get(row, -1) + 1 for row in range(height)], -buffer.nbytes // height
                    )
        scratch = max(self._scratch(time, range(1)) for time in times)
        # Work that a layer does once for each call, such as unpacking weights, is shared by only one row.
        cost = sum(
            node.macs / node.inputs[0].shape[2] + len(node.rows) for node in (self._run(time).node for time in times)
        )
        return _Chain(start, end, int(change.cumsum().max()) + scratch, cost, order, rings)

    def least_peak(self) -> int:
        best = [0.0] + [math.inf] * len(self._chains)
        for chain in (chain for chains in self._chains for chain in chains):
            best[chain.end] = min(best[chain.end], max(best[chain.start], chain.peak))
        return int(best[-1])

    def within(self, goal: float) -> Module:
        """The cheapest schedule whose live bytes stay within `goal`, which must be at least `least_peak`."""
        best: dict[int, tuple[float, _Chain | None]] = {0: (0.0, None)}
        for chain in (chain for chains in self._chains for chain in chains if chain.peak <= goal):
            if (
                chain.start in best
                and (cost := best[chain.start][0] + chain.cost) < best.get(chain.end, (math.inf,))[0]
            ):
                best[chain.end] = cost, chain
        chosen, end = [], len(self._chains)
        while last := best[end][1]:
            chosen.append(last)
            end = last.start
        return replace(self._module, schedule=self._streamed(chosen[::-1]))

    def _streamed(self, chains: Sequence[_Chain]) -> Schedule:
        steps: list[Run | Wait] = []
        rings = {
            buffer: replace(buffer, nbytes=buffer.nbytes // self._height(buffer) * rows, ring=rows)
            for chain in chains
            for buffer, rows in chain.rings
        }
        for chain in chains:
            if not chain.order:
                steps.append(self._schedule.steps[chain.start])
            scratch = {time: self._scratch(time, range(1)) for time in range(chain.start, chain.end) if chain.order}
            shared = Buffer(max(scratch.values())) if any(scratch.values()) else None
            for time, row in chain.order:
                steps.append(
                    replace(self._run(time), rows=range(row, row + 1), scratch=shared if scratch[time] else None)
                )
        places = {value: Place(rings.get(p.buffer, p.buffer), p.offset) for value, p in self._schedule.places.items()}
        return Schedule(tuple(steps), places)
