"""Decides during which steps each core and memory bank is switched on."""

import itertools
from collections import defaultdict

from alohac.ir.architecture import Core, Memory
from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import Run
from alohac.ir.target import Target

# Operations on other cores. A shorter pause is taken to save less than waking up costs.
_LEAST_PAUSE = 100_000


def _busy_spans(module: Module, target: Target) -> tuple[dict[str, list[range]], dict[str, list[range]]]:
    """The steps during which each core has a job, and each memory a tensor."""
    schedule, started = module.scheduled, dict[Run, int]()
    cores, memories = defaultdict[str, list[range]](list), defaultdict[str, list[range]](list)
    for time, step in enumerate(schedule.steps):
        run = step if isinstance(step, Run) else step.run
        started.setdefault(run, time)
        for core in target.named_kernels[run.core, run.kernel].cores(run.node):
            cores[core].append(range(started[run], time + 1))
    for buffer, own in extents(module.graph, schedule).items() if target.banks else ():
        memories[buffer.memory] += [range(extent.first, extent.last + 1) for extent in own]
    return cores, memories


def _joined(spans: list[range], work_before: list[float]) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and work_before[span.start] - work_before[joined[-1].stop] < _LEAST_PAUSE:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def is_gated(part: Core | Memory, target: Target) -> bool:
    return part.gating_available and bool(target.switched(part, True))


def gated_parts(module: Module, target: Target) -> list[tuple[Core | Memory, list[range]]]:
    """Each part that generated code switches, with the steps during which it is on."""
    parts: list[Core | Memory] = [*target.architecture.accelerators, *target.banks]
    if not (gated := [part for part in parts if is_gated(part, target)]):
        return []
    cores, memories = _busy_spans(module, target)
    work = (step.work if isinstance(step, Run) else 0.0 for step in module.scheduled.steps)
    work_before = list(itertools.accumulate(work, initial=0.0))
    return [(part, _joined((cores if isinstance(part, Core) else memories)[part.name], work_before)) for part in gated]
