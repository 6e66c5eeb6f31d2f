"""The statements that switch cores and memory banks on and off, and set operating points."""

from collections import defaultdict
from dataclasses import dataclass, field

from alohac.backends.backend import Backend
from alohac.ir.module import Module
from alohac.passes.mapping.gating import gated_parts


@dataclass
class PowerPlan:
    """Statements for `model_init`, and around the steps with these numbers. Between runs, everything is off."""

    init: list[str] = field(default_factory=list)
    before: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    after: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


def plan_power(module: Module, backend: Backend) -> PowerPlan:
    plan, used = PowerPlan(), {run.core for run in module.scheduled.runs}
    cores = [core for core in backend.architecture.cores if core.operating_point and core.name in used]
    plan.before[0] += filter(None, dict.fromkeys(map(backend.at_operating_point, cores)))
    for part, spans in gated_parts(module, backend):
        if backend.gates_unused_parts or spans:
            plan.init.append(backend.switched(part, False))
        for span in spans:
            plan.before[span.start].append(backend.switched(part, True))
            plan.after[span[-1]].append(backend.switched(part, False))
    return plan
