"""The coarse model that both mappers solve: each layer has a few options, each with a time and an energy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.ir.architecture import Architecture, group_of
from alohac.ir.graph import Node, Value
from alohac.ir.schedule import ARENA
from alohac.ir.target import Kernel
from alohac.passes.mapping.layers import Layers, Plan
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.record import Choice
from alohac.passes.mapping.workload import Demands, signature

_COPIED_BYTES_PER_CYCLE = 4  # by the CPU, between the caller's tensors and an accelerator's memory


@dataclass(frozen=True)
class Option:
    choice: Choice
    units: int  # of its group, that it occupies
    seconds: float
    joules: float

    @property
    def group(self) -> str:
        return self.choice.core


@dataclass(frozen=True)
class Problem:
    """Views are left out: their readers follow what they show. The caller's tensors start and end with the CPU."""

    options: dict[int, Sequence[Option]]  # by layer, in an order of execution
    sources: dict[int, Sequence[int]]
    units: dict[str, int]
    handover: dict[str, float]  # from the end of a layer in a group until another group can go on
    idle_watts: float

    def delay(self, source: str, reader: str) -> float:
        return 0 if source == reader else self.handover[source]

    def makespan(self, picks: dict[int, Option]) -> float:
        """Each layer in turn takes the units that are free first."""
        free, ends = {group: [0.0] * count for group, count in self.units.items()}, dict[int, float]()
        for layer, pick in picks.items():
            ready = [ends[source] + self.delay(picks[source].group, pick.group) for source in self.sources[layer]]
            units = free[pick.group] = sorted(free[pick.group])
            ends[layer] = max([units[pick.units - 1], *ready]) + pick.seconds
            units[: pick.units] = [ends[layer]] * pick.units
        return max(ends.values(), default=0)


@dataclass(frozen=True)
class _Phase:
    """The parts of a layer that run side by side, in terms that hold for every chip of the target."""

    kernel: Kernel
    parts: int
    chain: int
    longest: float
    cycles: float
    moves: Sequence[tuple[int, float, bool]]  # the size of the whole tensor, or 0 for weights; bytes; whether read


class CoarseModel:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.demands = Demands()
        self._sources: dict[int, list[int]] = {}
        self._port_bytes = defaultdict[int, int](int)
        self._kinds: dict[int, int] = {}  # the first layer that costs the same
        self._phases: dict[tuple[int, Choice], list[_Phase]] = {}
        self._choices: dict[tuple[int, tuple[int, ...]], list[Choice]] = {}
        first: dict[tuple[object, ...], int] = {}
        behind: dict[Value, list[int]] = {}
        for layer, node in enumerate(layers.nodes):
            sources = list(dict.fromkeys(source for x in node.inputs for source in behind.get(x, ())))
            if is_real := "" not in layers.values(layer):
                self._sources[layer], self._kinds[layer] = sources, first.setdefault(signature(node), layer)
                self._port_bytes[layer] = sum(
                    x.type.nbytes for x in node.inputs if not (x.is_constant or behind.get(x))
                )
            behind |= dict.fromkeys(node.outputs, [layer] if is_real else sources)
        self._last = {layer for port in layers.graph.outputs for layer in behind.get(port.value, ())}
        for layer in self._last:
            self._port_bytes[layer] += layers.nodes[layer].output.type.nbytes

    def _phases_of(self, whole: Node, plan: Plan) -> list[_Phase]:
        by_kernel = defaultdict[tuple[str, str], list[tuple[Node, Kernel]]](list)
        for node, kernel in plan.nodes:
            if kernel:
                by_kernel[node.pin.core, kernel.name].append((node, kernel))
        sizes = [max((x.type.nbytes for x in whole.inputs if not x.is_constant), default=1), whole.output.type.nbytes]
        phases = []
        for (group, _), parts in by_kernel.items():
            demands, moved = [self.demands(kernel, node, group) for node, kernel in parts], [0.0, 0.0]
            for (node, _), demand in zip(parts, demands, strict=True):
                for value, nbytes in zip(node.inputs, demand.reads, strict=True):
                    moved[value.is_constant] += nbytes
            written = sum(node.output.type.nbytes for node, _ in parts)
            moves = (sizes[0], moved[0], True), (0, moved[1], True), (sizes[1], written, False)
            (node, kernel), cycles = parts[0], [demand.cycles for demand in demands]
            phases.append(_Phase(kernel, len(parts), len(kernel.cores(node)), max(cycles), sum(cycles), moves))
        return phases

    def _option(self, layer: int, choice: Choice, chip: "_Chip") -> Option | None:
        if (layer, choice) not in self._phases:
            plan = self.layers.plan(layer, choice)
            self._phases[layer, choice] = self._phases_of(self.layers.nodes[layer], plan) if plan else []
        if not (phases := self._phases[layer, choice]):
            return None
        seconds, joules = map(sum, zip(*map(chip.cost, phases), strict=True))
        return Option(choice, min(chip.units[choice.core], phases[0].parts * phases[0].chain), seconds, joules)

    def problem(self, architecture: Architecture) -> Problem:
        """`architecture` is the target's, or that with fewer or slower parts."""
        chip, of_kind, options = _Chip(architecture, self.layers.cpu), {}, dict[int, Sequence[Option]]()
        cpu = chip.machine.processors[chip.machine.cpu]
        for layer, kind in self._kinds.items():
            if kind == layer:
                if (key := (layer, tuple(chip.units.values()))) not in self._choices:
                    self._choices[key] = list(self.layers.choices(layer, chip.units))
                of_kind[kind] = [found for choice in self._choices[key] if (found := self._option(layer, choice, chip))]
            options[layer] = of_kind[kind]
            if nbytes := self._port_bytes[layer]:
                with_copies = []
                for option in of_kind[kind]:
                    phases = self._phases[kind, option.choice]
                    copying = nbytes / _COPIED_BYTES_PER_CYCLE / cpu.speed if phases and phases[0].kernel.memory else 0
                    extra = copying + chip.handover[option.group] * (layer in self._last)
                    joules = option.joules + copying * cpu.working_watts
                    with_copies.append(Option(option.choice, option.units, option.seconds + extra, joules))
                options[layer] = with_copies
        return Problem(options, dict(self._sources), chip.units, chip.handover, cpu.idle_watts + chip.bank_watts)


class _Chip:
    def __init__(self, architecture: Architecture, cpu: str) -> None:
        self.machine, groups = Machine(architecture), architecture.groups()
        self._cpu = cpu
        self.units = {group: 1 if group == cpu else len(cores) for group, cores in groups.items()}
        self._first = {group: cores[0].name for group, cores in groups.items()}
        self.handover = {group: self.machine.processors[name].wait for group, name in self._first.items()}
        self._banks = [bank for bank in architecture.linked_memories(read_only=False) if not bank.local_to]
        self.bank_watts = sum(bank.idle_power or 0 for bank in self._banks[:2])  # one is read and one written

    def cost(self, phase: _Phase) -> tuple[float, float]:
        """A tensor is taken to lie in a bank if it fits one, and operand and result in different ones."""
        group = group_of(phase.kernel.core)
        core, machine, traffic = self._first[group], self.machine, defaultdict[str, float](float)
        processor = machine.processors[core]
        for size, nbytes, is_read in phase.moves:
            banks = self._banks if is_read else self._banks[::-1]
            memory = next((bank.name for bank in banks if 0 < size <= bank.size), ARENA)
            for channel in machine.route(memory, core, is_read):
                traffic[channel] += nbytes
        side_by_side = max(1, self.units[group] // phase.chain)
        waves, speed = math.ceil(phase.parts / side_by_side), processor.speed
        computing = waves * phase.longest / speed / (len(machine.cpus) if group == self._cpu else 1)
        seconds = max(computing, *(nbytes / machine.channels[name].bandwidth for name, nbytes in traffic.items()))
        seconds += phase.parts * processor.dispatch + waves * processor.wait * (phase.kernel.queue_depth == 1)
        joules = phase.chain * phase.cycles / speed * processor.working_watts
        joules += sum(nbytes * machine.channels[name].joules_per_byte for name, nbytes in traffic.items())
        if group != self._cpu:
            joules += phase.chain * min(phase.parts, side_by_side) * seconds * processor.idle_watts
        return seconds, joules
