"""What each run of a schedule asks of the machine. The estimate and the simulator both start from this."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from alohac.ir.graph import Node, Value
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA, Run
from alohac.ir.target import Kernel, Target
from alohac.passes.mapping.gating import gated_parts
from alohac.passes.mapping.machine import Machine
from alohac.passes.waits import implied_waits

_CYCLES_PER_PARTIAL_RUN = 60  # to call a kernel once more, and find its rows


@dataclass(frozen=True)
class Demand:
    """Of a whole node on a kernel."""

    cycles: float
    reads: Sequence[float]  # bytes, of each operand

    @classmethod
    def of(cls, kernel: Kernel, node: Node) -> Self:
        return cls(kernel.cycles(node), kernel.bytes_read(node))


@dataclass(frozen=True)
class Task:
    cores: Sequence[str]
    cycles: float  # on each of them
    traffic: dict[str, float]  # bytes, by channel


def signature(node: Node) -> tuple[object, ...]:
    """Nodes with the same one cost the same."""
    return node.op, *((value.type, value.is_constant) for value in node.inputs)


class Demands:
    """Remembers them, because layers repeat, and a search meets each one often."""

    def __init__(self) -> None:
        self._alike: dict[tuple[object, ...], Demand] = {}
        self._copied: dict[tuple[object, str], Demand] = {}  # which is quicker to ask

    def __call__(self, kernel: Kernel, node: Node, group: str) -> Demand:
        if (node.origin, group) not in self._copied:
            if (key := (group, kernel.name, signature(node))) not in self._alike:
                self._alike[key] = Demand.of(kernel, node)
            self._copied[node.origin, group] = self._alike[key]
        return self._copied[node.origin, group]


class Workload:
    """It holds for every operating point."""

    def __init__(self, module: Module, target: Target, demands: Demands | None = None) -> None:
        self.module = module
        self.target = target
        self.steps = module.scheduled.steps
        self.implied, self.caught_up = implied_waits(module.scheduled, target)
        self._machine, self._demands = Machine(target.architecture), demands or Demands()
        self.tasks = {run: self._task(run) for run in module.scheduled.runs}

    def _task(self, run: Run) -> Task:
        node, kernel, places = run.node, self.target.named_kernels[run.core, run.kernel], self.module.scheduled.places
        demand, share = self._demands(kernel, node, node.pin.core or run.core), run.share
        traffic = defaultdict[str, float](float)

        def move(value: Value, nbytes: float, is_read: bool) -> None:
            memory = places[value].buffer.memory if value in places else ARENA
            for channel in self._machine.route(memory, run.core, is_read):
                traffic[channel] += nbytes

        for value, nbytes in zip(node.inputs, demand.reads, strict=True):
            move(value, nbytes if value.is_constant else nbytes * share, is_read=True)
        for value in node.outputs:
            move(value, value.type.nbytes * share, is_read=False)
        cycles = demand.cycles * share + _CYCLES_PER_PARTIAL_RUN * (share < 1)
        has_threads = run.core == self._machine.cpu and self.target.threads > 1
        if has_threads and not run.scratch and run.is_worth_threads(self.target.alignment):
            return Task(self._machine.cpus, cycles / self.target.threads, traffic)
        return Task(kernel.cores(node), cycles, traffic)

    @cached_property
    def powered(self) -> dict[str, list[range]]:
        """The steps during which each gated part is on."""
        return {part.name: spans for part, spans in gated_parts(self.module, self.target)}

    def awaited(self, time: int) -> list[Run]:
        """The jobs that the program really waits for when it comes to a step."""
        step, earlier = self.steps[time], [self.caught_up[time]] if time in self.caught_up else []
        return earlier if isinstance(step, Run) or time in self.implied else [*earlier, step.run]
