"""An architecture file as speeds and powers, with what is assumed where it is silent."""

import math
from collections import defaultdict
from dataclasses import dataclass

from alohac.ir.architecture import Architecture, Core

MAIN_MEMORY = "main memory"
_ASSUMED_HERTZ = 100e6
_ASSUMED_JOULES_PER_CYCLE = 100e-12
_ASSUMED_IDLE_SHARE = 0.2


@dataclass(frozen=True)
class Processor:
    """A core at its operating point."""

    hertz: float
    speed: float  # of what `Kernel.cycles` counts, each second
    idle_watts: float
    working_watts: float  # on top of that
    dispatch: float
    wait: float

    @classmethod
    def of(cls, core: Core) -> "Processor":
        """Idle power goes with the square of the voltage, and the rest also with the clock."""
        point, top = core.operating_point, max(core.operating_points, key=lambda p: p.frequency, default=None)
        hertz = point.frequency if point else core.max_frequency or _ASSUMED_HERTZ
        top_hertz = top.frequency if top else hertz
        squared = (point.voltage / top.voltage) ** 2 if point and top and point.voltage and top.voltage else 1
        most = top_hertz * _ASSUMED_JOULES_PER_CYCLE if core.max_power is None else core.max_power
        idle = most * _ASSUMED_IDLE_SHARE if core.idle_power is None else min(core.idle_power, most)
        working = (most - idle) * squared * hertz / top_hertz
        speed = hertz * core.instructions_per_cycle
        return cls(hertz, speed, idle * squared, working, core.dispatch_time or 0, core.wait_time or 0)


@dataclass(frozen=True)
class Channel:
    """A memory or a link, which all that use it share."""

    bandwidth: float
    joules_per_byte: float = 0


class Machine:
    def __init__(self, architecture: Architecture) -> None:
        self.cpu = architecture.cpu.name
        self.cpus = [core.name for core in architecture.cores if core.kind == "cpu"]
        self.processors = {core.name: Processor.of(core) for core in architecture.cores}
        self.channels = {
            MAIN_MEMORY: Channel(architecture.to_mem_bandwidth or math.inf, architecture.to_mem_energy_per_byte or 0)
        }
        for memory in architecture.memories:
            if memory.bandwidth or memory.energy_per_byte is not None:
                self.channels[memory.name] = Channel(memory.bandwidth or math.inf, memory.energy_per_byte or 0)
        links = defaultdict[str, float](float)
        for core in architecture.accelerators:
            for link in architecture.connections:
                for direction, end in (("to", link.dest_id), ("from", link.source_id)):
                    links[f"link {direction} {core.name}"] += link.bandwidth * (end == core.id)
        self.channels |= {name: Channel(bandwidth) for name, bandwidth in links.items() if bandwidth}

    def route(self, memory: str, core: str, is_read: bool) -> list[str]:
        """The channels between a memory and a core."""
        link = f"link {'to' if is_read else 'from'} {core}"
        return [memory if memory in self.channels else MAIN_MEMORY, *[link] * (link in self.channels)]
