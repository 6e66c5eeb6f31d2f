"""The analytical estimate: one pass over a schedule for its times, and its figures from those."""

from collections import defaultdict

from alohac.ir.schedule import LATE, Run
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.passes.mapping.workload import Workload


def estimated_timeline(workload: Workload, machine: Machine) -> Timeline:
    """A run ends when it has computed, and each channel has served it after all that started earlier."""
    now, ticks, spans = 0.0, [], dict[Run, Span]()
    free = defaultdict[str, float](float)  # when each core and channel has done all that it was given
    for time, step in enumerate(workload.steps):
        ticks.append(now)
        for job in workload.awaited(time):
            now = max(now, spans[job].end + machine.processors[job.core].wait)
        if not isinstance(step, Run):
            continue
        task, processor = workload.tasks[step], machine.processors[step.core]
        now += processor.dispatch
        start = max(now, *(free[core] for core in task.cores))
        end = start + task.cycles / processor.speed
        for channel, nbytes in task.traffic.items():
            serving = nbytes / machine.channels[channel].bandwidth
            # The CPU does not queue up behind jobs that have yet to start.
            served = max(start, free[channel]) + serving if step.asynchronous else start + serving
            free[channel], end = max(served, free[channel]), max(end, served)
        free.update(dict.fromkeys(task.cores, end))
        spans[step] = Span(step, task.cores, start, end)
        now = now if step.asynchronous else end
    return Timeline(list(spans.values()), [*ticks, now])


def overlap(workload: Workload, timeline: Timeline) -> tuple[int, float]:
    """The step before which the last frame's late steps run, and the time that this hides."""
    late = sum(span.end - span.start for span in timeline.spans if span.run.node.pin.late)
    if not late:
        return 0, 0.0
    idle = {0: 0.0}
    for time, step in enumerate(workload.steps):
        if isinstance(step, Run) and step.node.pin.memory == LATE:
            break  # from here on, this frame overwrites what those steps read
        if not isinstance(step, Run):
            idle[time] = timeline.ticks[time + 1] - timeline.ticks[time]
    longest = max(idle, key=idle.__getitem__)
    return longest, min(late, idle[longest])


def energy_by_part(workload: Workload, machine: Machine, timeline: Timeline, period: float) -> dict[str, float]:
    """Joules in one frame. What is not gated idles for the whole period."""
    joules = defaultdict[str, float](float)
    for run, task in workload.tasks.items():
        processor = machine.processors[run.core]
        joules[machine.cpu] += processor.dispatch * machine.processors[machine.cpu].working_watts
        for core in task.cores:
            joules[core] += task.cycles / processor.speed * processor.working_watts
        for channel, nbytes in task.traffic.items():
            joules[channel] += nbytes * machine.channels[channel].joules_per_byte
    idle = {name: processor.idle_watts for name, processor in machine.processors.items()}
    idle |= {bank.name: bank.idle_power or 0 for bank in workload.target.banks}
    for name, watts in idle.items():
        spans, ticks = workload.powered.get(name), timeline.ticks
        joules[name] += watts * (period if spans is None else sum(ticks[s.stop] - ticks[s.start] for s in spans))
    return joules


def figures(workload: Workload, machine: Machine, timeline: Timeline) -> dict[str, float]:
    """By the names of `metrics`. Frames follow at the scenario's rate, or else as fast as they can."""
    wanted_rate = float(workload.module.options.get("rate", 0))
    shortest = max(timeline.latency - overlap(workload, timeline)[1], 1e-9)
    period = max(shortest, 1 / wanted_rate if wanted_rate else 0)
    energy = sum(energy_by_part(workload, machine, timeline, period).values())
    used = {core for span in timeline.spans for core in span.cores}
    return {
        "latency": timeline.latency,
        "rate": 1 / shortest,
        "energy": energy,
        "power": energy / period,
        "processors": len(used | {machine.cpu}),
        "memory": sum(workload.module.scheduled.memory_sizes().values()),
    }


class Estimate:
    def __init__(self, workload: Workload, machine: Machine) -> None:
        self.workload, self.machine = workload, machine
        self.timeline = estimated_timeline(workload, machine)
        self.figures = figures(workload, machine, self.timeline)
