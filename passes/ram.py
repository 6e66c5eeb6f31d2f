"""Picks the schedule for `--optimize ram` and `--ram-limit`."""

import itertools
from collections import Counter

from alohac.ir.errors import ConstraintError
from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA, Buffer
from alohac.ir.target import Target
from alohac.passes import scheduling
from alohac.passes.memory import plan_memory
from alohac.passes.streaming import Streamer

_TRIES = 8  # goals between the limit and the least, because a plan can need more than is live at once
_ROOM = (1.0, 1.03, 1.1, 1.25)  # over the least that is live, for a plan that packs better


def _arena_bytes(module: Module, target: Target) -> int:
    return plan_memory(module, target).scheduled.memory_sizes()[ARENA]


def schedule(module: Module, target: Target) -> Module:
    whole = scheduling.schedule(module, target)
    limit, smallest = int(module.options.get("ram_limit", 0)), module.options.get("optimize") == "ram"
    if not smallest and (not limit or _arena_bytes(whole, target) <= limit):
        return whole
    streamer = Streamer(whole, target)
    least = streamer.least_peak()
    for attempt in range(0 if smallest or limit < least else _TRIES):
        candidate = streamer.within(limit - (limit - least) * attempt / _TRIES)
        if _arena_bytes(candidate, target) <= limit:
            return candidate
    candidates = [whole, *(streamer.within(least * room) for room in reversed(_ROOM))]
    size, best = min(
        ((_arena_bytes(candidate, target), candidate) for candidate in candidates), key=lambda pair: pair[0]
    )
    if limit and size > limit:
        raise ConstraintError(
            f"the arena needs at least {size:,} bytes, but --ram-limit is {limit:,}. {_culprits(best)}"
        )
    return best


def _culprits(module: Module) -> str:
    """The largest tensors at the moment when most is live."""
    schedule, graph = module.scheduled, module.graph
    live = [
        (buffer, extent) for buffer, own in extents(graph, schedule).items() for extent in own if buffer.memory == ARENA
    ]
    change = [0] * (len(schedule.steps) + 3)
    for _, extent in live:
        change[extent.first + 1] += extent.nbytes
        change[extent.last + 2] -= extent.nbytes
    totals = list(itertools.accumulate(change))
    time = totals.index(max(totals)) - 1
    sizes = Counter[Buffer]()
    for buffer, extent in live:
        sizes[buffer] += extent.nbytes * (extent.first <= time <= extent.last)
    names = {schedule.places[port.value].buffer: f"input {port.name!r}" for port in graph.inputs}
    names |= {
        schedule.places[v].buffer: f"result of {n.op.name} {n.label!r}" for n in schedule.nodes for v in n.outputs
    }
    return "Live together:" + "".join(
        f"\n  {size:,} bytes: {names.get(b, 'scratch')}" for b, size in sizes.most_common(5) if size
    )
