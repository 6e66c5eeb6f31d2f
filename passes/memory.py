"""The memory planner: gives each buffer an offset, reusing the space of whatever is dead."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA, Buffer, Place, Run, Schedule, Wait
from alohac.ir.states import state_buffers
from alohac.ir.target import Target
from alohac.ir.types import round_up
from alohac.ir.verify import overwritable_buffers
from alohac.passes.banks import Block, Usage

_SPAN = 64  # steps per bucket: an extent is compared only with those near it in time


# No order is best for every graph, so the planner tries each until one meets the lower bound.
_ORDERS: tuple[Callable[[Block], tuple[int, int]], ...] = (
    lambda block: (-block.nbytes, block.first),
    lambda block: (-block.nbytes, -block.last),
    lambda block: (-block.nbytes * (block.last - block.first + 1), block.first),
    lambda block: (block.first, -block.nbytes),
    lambda block: (-block.last, -block.nbytes),
    lambda block: (-len(block.extents) if len(block.extents) == 1 else -(2**30), -block.last),
)


def plan_memory(module: Module, target: Target) -> Module:
    if module.schedule is None:
        raise InputError("memory can only be planned after the pass `schedule`")
    blocks = _blocks(module, target)
    usage, late_buffers = Usage(module), module.scheduled.late_buffers
    late = [block for block in blocks[ARENA] if not late_buffers.isdisjoint(block.buffers)]
    blocks[ARENA] = [block for block in blocks[ARENA] if late_buffers.isdisjoint(block.buffers)]
    for bank in target.banks:
        chosen = list(usage.hottest_that_fit(blocks[ARENA], bank))
        # Gaps can make a plan larger than what is live at once; then the coldest buffer goes back.
        while chosen and _size(_best_offsets(blocks[bank.name] + chosen, target.alignment)) > bank.size:
            chosen.pop()
        blocks[bank.name] += chosen
        moved = set(chosen)
        blocks[ARENA] = [block for block in blocks[ARENA] if block not in moved]
    placed: dict[Buffer, Buffer] = {}
    ends: dict[str, int] = {}
    for memory, own in (*blocks.items(), (ARENA, late)):
        if own:
            base = ends.get(memory, round_up(target.reserved_bytes(memory), target.alignment))
            offsets = _best_offsets(own, target.alignment)
            ends[memory] = base + _size(offsets)
            placed |= {b: replace(b, memory=memory, offset=base + at) for k, at in offsets.items() for b in k.buffers}
    return with_buffers(module, placed)


def with_buffers(module: Module, new: dict[Buffer, Buffer]) -> Module:
    old = module.scheduled
    runs = {run: replace(run, scratch=run.scratch and new.get(run.scratch, run.scratch)) for run in old.runs}
    steps = tuple(runs[step] if isinstance(step, Run) else Wait(runs[step.run]) for step in old.steps)
    places = {value: Place(new.get(place.buffer, place.buffer), place.offset) for value, place in old.places.items()}
    return replace(module, schedule=Schedule(steps, places))


def _blocks(module: Module, target: Target) -> dict[str, list[Block]]:
    schedule, live = module.scheduled, extents(module.graph, module.scheduled)
    block_of = {buffer: Block([buffer], round_up(buffer.nbytes, target.alignment), own) for buffer, own in live.items()}
    for new, old in state_buffers(module.graph, schedule).items():
        block_of[new] = block_of[old]
        block_of[old].buffers.append(new)
    for time, step in enumerate(schedule.steps):
        if isinstance(step, Run) and (dying := overwritable_buffers(step, time, live, schedule, target)):
            result = schedule.places[step.node.output].buffer
            block = block_of[result] = block_of[dying[0]]
            block.buffers.append(result)
            block.extents = [replace(block.extents[0], last=live[result][0].last)]
    by_memory = defaultdict(list)
    for block in dict.fromkeys(block_of.values()):
        by_memory[block.buffers[0].memory].append(block)
    return by_memory


def _size(offsets: dict[Block, int]) -> int:
    return max(offset + block.nbytes for block, offset in offsets.items())


def _best_offsets(blocks: list[Block], alignment: int) -> dict[Block, int]:
    change = np.zeros(max(extent.last for block in blocks for extent in block.extents) + 3, np.int64)
    for block in blocks:
        for extent in block.extents:
            nbytes = block.nbytes if len(block.extents) == 1 else extent.nbytes
            change[extent.first + 1] += nbytes
            change[extent.last + 2] -= nbytes
    lower_bound = round_up(int(change.cumsum().max()), alignment)
    plans = []
    for order in _ORDERS:
        for ceiling in (0, lower_bound):
            offsets = _place(sorted(blocks, key=order), ceiling, alignment)
            size = _size(offsets)
            if size == lower_bound:
                return offsets
            plans.append((size, offsets))
    return min(plans, key=lambda plan: plan[0])[1]


def _place(blocks: list[Block], ceiling: int, alignment: int) -> dict[Block, int]:
    """Each block in turn takes the lowest offset at which none of its extents meets another.

    With a `ceiling`, a block that cannot have offset 0 goes right under the ceiling if that is free. Layers
    then alternate between the two ends, which leaves the space between them in one piece.
    """
    buckets: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    offsets: dict[Block, int] = {}
    for block in blocks:
        near = [
            (own, [buckets[at] for at in range(own.first // _SPAN, own.last // _SPAN + 1)]) for own in block.extents
        ]
        # Open intervals of the offsets that would collide.
        barred = sorted(
            {
                (start - own.offset - own.nbytes, end - own.offset)
                for own, lists in near
                for bucket in lists
                for start, end, first, last in bucket
                if first <= own.last and own.first <= last
            }
        )
        offset, top = 0, ceiling - block.nbytes
        for low, high in barred:
            if low >= offset:
                break
            offset = max(offset, round_up(high, alignment))
        if 0 < offset < top and not any(low < top < high for low, high in barred):
            offset = top
        offsets[block] = offset
        for own, lists in near:
            for bucket in lists:
                bucket.append((offset + own.offset, offset + own.offset + own.nbytes, own.first, own.last))
    return offsets
