"""Decides when generated code switches cores and memory banks on and off."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from alohac.backends.backend import Backend
from alohac.ir.architecture import Core, Memory
from alohac.ir.liveness import extents
from alohac.ir.module import Module
from alohac.ir.schedule import Run

# Operations on other cores. A shorter pause is taken to save less than waking up costs.
_LEAST_PAUSE = 100_000


@dataclass
class PowerPlan:
    """Statements for `model_init`, and around the steps with these numbers. Between runs, everything is off."""

    init: list[str] = field(default_factory=list)
    before: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    after: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


def _busy_spans(module: Module, backend: Backend) -> tuple[dict[str, list[range]], dict[str, list[range]]]:
    """The steps during which each core has a job, and each memory a tensor."""
    schedule, started = module.scheduled, dict[Run, int]()
    cores, memories = defaultdict[str, list[range]](list), defaultdict[str, list[range]](list)
    for time, step in enumerate(schedule.steps):
        run = step if isinstance(step, Run) else step.run
        started.setdefault(run, time)
        for core in backend.kernel(run).cores(run.node):
            cores[core].append(range(started[run], time + 1))
    for buffer, own in extents(module.graph, schedule).items():
        memories[buffer.memory] += [range(extent.first, extent.last + 1) for extent in own]
    return cores, memories


def _joined(spans: list[range], work_before: list[int]) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and work_before[span.start] - work_before[joined[-1].stop] < _LEAST_PAUSE:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def plan_power(module: Module, backend: Backend) -> PowerPlan:
    architecture, plan = backend.architecture, PowerPlan()
    parts: list[Core | Memory] = [*architecture.accelerators, *backend.banks]
    gated = [part for part in parts if part.gating_available and backend.switched(part, True)]
    if not gated and not any(core.operating_point for core in architecture.cores):
        return plan
    cores, memories = _busy_spans(module, backend)
    points = (backend.at_operating_point(c) for c in architecture.cores if c.operating_point and c.name in cores)
    plan.before[0] += filter(None, dict.fromkeys(points))
    work = [
        max(step.node.macs, step.node.output.type.size) * len(step.rows) // len(step.node.rows)
        if isinstance(step, Run)
        else 0
        for step in module.scheduled.steps
    ]
    work_before = list(itertools.accumulate(work, initial=0))
    for part in gated:
        if backend.gates_unused_parts or part.name in (cores if isinstance(part, Core) else memories):
            plan.init.append(backend.switched(part, False))
        for span in _joined((cores if isinstance(part, Core) else memories)[part.name], work_before):
            plan.before[span.start].append(backend.switched(part, True))
            plan.after[span[-1]].append(backend.switched(part, False))
    return plan
