"""The memory planner: gives each buffer an offset, reusing the space of buffers that are dead."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.module import Module
from alohac.ir.schedule import Buffer, Place, Run, Schedule, Wait
from alohac.ir.target import Target
from alohac.ir.types import round_up
from alohac.ir.verify import overwritable_buffers


@dataclass(eq=False)
class _Block:
    """Buffers that take over from one another in place."""

    buffers: list[Buffer]
    nbytes: int
    first: int
    last: int


# No order is best for every graph, so the planner tries each until one meets the lower bound.
_ORDERS: tuple[Callable[[_Block], tuple[int, int]], ...] = (
    lambda block: (-block.nbytes, block.first),
    lambda block: (-block.nbytes, -block.last),
    lambda block: (-block.nbytes * (block.last - block.first + 1), block.first),
    lambda block: (block.first, -block.nbytes),
    lambda block: (-block.last, -block.nbytes),
)


def plan_memory(module: Module, target: Target) -> Module:
    if module.schedule is None:
        raise InputError("memory can only be planned after the pass `schedule`")
    placed: dict[Buffer, Buffer] = {}
    for memory, blocks in _blocks(module, target).items():
        base = round_up(target.reserved_bytes(memory), target.alignment)
        for block, offset in _best_offsets(blocks).items():
            placed.update({buffer: replace(buffer, offset=base + offset) for buffer in block.buffers})
    old = module.schedule
    runs = {run: replace(run, scratch=run.scratch and placed[run.scratch]) for run in old.runs}
    steps = tuple(runs[step] if isinstance(step, Run) else Wait(runs[step.run]) for step in old.steps)
    places = {value: Place(placed[place.buffer], place.offset) for value, place in old.places.items()}
    return replace(module, schedule=Schedule(steps, places))


def _blocks(module: Module, target: Target) -> dict[str, list[_Block]]:
    schedule, lifetimes = module.scheduled, module.lifetimes()
    block_of = {
        buffer: _Block([buffer], round_up(buffer.nbytes, target.alignment), life.first, life.last)
        for buffer, life in lifetimes.items()
    }
    for time, step in enumerate(schedule.steps):
        if isinstance(step, Run) and lifetimes[result := schedule.places[step.node.output].buffer].first == time:
            dying = [old for old in overwritable_buffers(step, schedule, target) if lifetimes[old].last == time]
            if dying:
                block = block_of[result] = block_of[dying[0]]
                block.buffers.append(result)
                block.last = lifetimes[result].last
    by_memory = defaultdict(list)
    for block in dict.fromkeys(block_of.values()):
        by_memory[block.buffers[0].memory].append(block)
    return by_memory


def _best_offsets(blocks: list[_Block]) -> dict[_Block, int]:
    change = np.zeros(max(block.last for block in blocks) + 3, np.int64)
    for block in blocks:
        change[block.first + 1] += block.nbytes
        change[block.last + 2] -= block.nbytes
    lower_bound = int(change.cumsum().max())
    plans = []
    for order in _ORDERS:
        for ceiling in (0, lower_bound):
            offsets = _place(sorted(blocks, key=order), ceiling)
            size = max(offset + block.nbytes for block, offset in offsets.items())
            if size == lower_bound:
                return offsets
            plans.append((size, offsets))
    return min(plans, key=lambda plan: plan[0])[1]


def _place(blocks: list[_Block], ceiling: int) -> dict[_Block, int]:
    """Each block in turn takes the lowest gap that fits it.

    With a `ceiling`, a block that cannot have offset 0 goes right under the ceiling if that is free. Layers
    then alternate between the two ends, which leaves the space between them in one piece.
    """
    span = 64  # steps per bucket: a block is compared only with those near it in time
    buckets: dict[int, list[_Block]] = defaultdict(list)
    offsets: dict[_Block, int] = {}
    for block in blocks:
        near = [buckets[index] for index in range(block.first // span, block.last // span + 1)]
        taken = sorted(
            {
                (offsets[other], other.nbytes)
                for bucket in near
                for other in bucket
                if other.first <= block.last and block.first <= other.last
            }
        )
        offset = 0
        for start, nbytes in taken:
            if start - offset >= block.nbytes:
                break
            offset = max(offset, start + nbytes)
        if offset and max(start + nbytes for start, nbytes in taken) <= ceiling - block.nbytes:
            offset = ceiling - block.nbytes
        offsets[block] = offset
        for bucket in near:
            bucket.append(block)
    return offsets
