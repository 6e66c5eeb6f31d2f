"""A discrete-event simulator: the program, each accelerator and each transfer is a process."""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

import simpy

from alohac.ir.schedule import Run
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.passes.mapping.workload import Workload

Process: TypeAlias = Generator[simpy.Event, Any, None]

_BURSTS = 8  # of a transfer; others get their turn in between


@dataclass(frozen=True)
class Simulation:
    timeline: Timeline
    cycles: dict[str, float]  # that each core computes for, without its stalls
    utilisation: dict[str, float]  # of each core and channel
    contention: dict[str, float]  # the seconds that transfers have queued for each channel
    critical_path: list[Span]


class _Simulator:
    def __init__(self, workload: Workload, machine: Machine) -> None:
        self.workload, self.machine = workload, machine
        self.clock = simpy.Environment()
        self.channels = {name: simpy.Resource(self.clock) for name in machine.channels}
        self.queues: dict[str, simpy.Store] = {}
        self.done = {run: self.clock.event() for run in workload.tasks}
        self.spans: dict[Run, Span] = {}
        self.ticks: list[float] = []
        self.causes: dict[Run, Run | None] = {}  # the run whose end let each one start
        self.last: Run | None = None  # that has held the program up
        self.cycles, self.busy, self.queued = (defaultdict[str, float](float) for _ in range(3))

    def transfer(self, channel: str, nbytes: float) -> Process:
        seconds = nbytes / self.machine.channels[channel].bandwidth / _BURSTS
        for _ in range(_BURSTS if seconds else 0):
            asked = self.clock.now
            with self.channels[channel].request() as turn:
                yield turn
                self.queued[channel] += self.clock.now - asked
                self.busy[channel] += seconds
                yield self.clock.timeout(seconds)

    def execute(self, run: Run) -> Process:
        """Data streams in and out while the core computes."""
        task, start, processor = self.workload.tasks[run], self.clock.now, self.machine.processors[run.core]
        transfers = [self.clock.process(self.transfer(*load)) for load in task.traffic.items()]
        yield self.clock.all_of([self.clock.timeout(task.cycles / processor.speed), *transfers])
        for core in task.cores:
            self.busy[core] += self.clock.now - start
            self.cycles[core] += task.cycles / processor.speed * processor.hertz
        self.spans[run] = Span(run, task.cores, start, self.clock.now)
        self.done[run].succeed()

    def accelerator(self, queue: simpy.Store) -> Process:
        previous = None
        while True:
            run, submitted = yield queue.get()
            if self.clock.now > submitted:
                self.causes[run] = previous
            yield from self.execute(previous := run)

    def queue_of(self, run: Run) -> simpy.Store:
        if run.core not in self.queues:
            depth = self.workload.target.named_kernels[run.core, run.kernel].queue_depth
            self.queues[run.core] = simpy.Store(self.clock, depth)
            self.clock.process(self.accelerator(self.queues[run.core]))
        return self.queues[run.core]

    def program(self) -> Process:
        for time, step in enumerate(self.workload.steps):
            self.ticks.append(self.clock.now)
            for job in self.workload.awaited(time):
                came = self.clock.now
                yield self.done[job]
                known = self.spans[job].end + self.machine.processors[job.core].wait
                yield self.clock.timeout(max(0, known - self.clock.now))
                self.last = job if known > came else self.last
            if not isinstance(step, Run):
                continue
            self.causes[step] = self.last
            yield self.clock.timeout(self.machine.processors[step.core].dispatch)
            if step.asynchronous:
                yield self.queue_of(step).put((step, self.clock.now))
            else:
                yield from self.execute(step)
                self.last = step
        self.ticks.append(self.clock.now)


def simulate(workload: Workload, machine: Machine) -> Simulation:
    simulator = _Simulator(workload, machine)
    simulator.clock.run(simulator.clock.process(simulator.program()))
    timeline = Timeline([simulator.spans[run] for run in workload.tasks], simulator.ticks)
    path, run = [], simulator.last
    while run:
        path.append(simulator.spans[run])
        run = simulator.causes[run]
    parts = [name for name in (*machine.processors, *machine.channels) if name in simulator.busy]
    utilisation = {name: simulator.busy[name] / (timeline.latency or 1) for name in parts}
    return Simulation(timeline, dict(simulator.cycles), utilisation, dict(simulator.queued), path[::-1])
