"""The architecture description of ALOHA's deliverable D1.1, with named memories and engine parameters added."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from alohac.ir.architecture.units import (
    Bytes,
    BytesPerSecond,
    Hertz,
    Joules,
    OperationsPerSecond,
    Seconds,
    Volts,
    Watts,
)
from alohac.ir.errors import InputError

MAX_COUNT = 64


def group_of(name: str) -> str:
    """Numbered cores, or memories, are a group."""
    return name.rstrip("0123456789") or name


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)


class OperatorMode(_Record):
    activation_width: PositiveInt
    """Bits of an activation."""
    data_width: PositiveInt
    """Bits of a weight."""
    performance: OperationsPerSecond | None = None
    """A multiply-accumulate counts as two operations."""


class SupportedOperator(_Record):
    name: str
    """Such as conv, pool, relu or fc; fused operators are joined with +."""
    modes: list[OperatorMode] = Field(min_length=1)


class OperatingPoint(_Record):
    frequency: Hertz = Field(ge=1e6)
    voltage: Volts | None = None

    @property
    def megahertz(self) -> int:
        return round(self.frequency / 1e6)

    @property
    def millivolts(self) -> int:
        return round(1000 * (self.voltage or 0))


class Core(_Record):
    name: str = Field(min_length=1)
    id: int
    count: int = Field(1, ge=1, le=MAX_COUNT)
    """Stands for so many equal cores, whose names end in 0, 1 and so on, and whose ids count up."""
    kind: Literal["cpu", "accelerator"] = "cpu"
    local_memory_size: Bytes | None = None
    """An accelerator's own memory, or a CPU's first-level data cache."""
    cache_size: Bytes | None = None
    """A CPU's largest private cache."""
    operators: list[SupportedOperator] = []
    """What an accelerator may be given. A CPU runs every operator."""
    max_frequency: Hertz | None = None
    instructions_per_cycle: float = Field(1, ge=0.01, le=10_000)
    """That a processor sustains, for estimates."""
    max_power: Watts | None = None
    """While it works at its fastest operating point."""
    idle_power: Watts | None = None
    """While it is switched on at that point, but has no work."""
    dispatch_time: Seconds | None = None
    """That the CPU takes to start a job here."""
    wait_time: Seconds | None = None
    """From the end of a job until a waiting CPU goes on."""
    gating_available: bool = False
    """Whether generated code may switch it off while it is idle."""
    operating_points: list[OperatingPoint] = []
    """Generated code sets the fastest that max_frequency allows."""
    parameters: dict[str, PositiveInt] = {}
    """Sizes that are particular to one kind of engine."""

    @model_validator(mode="after")
    def _check_operating_points(self) -> Self:
        if self.operating_points and not self.operating_point:
            raise ValueError("every operating point is above max_frequency")
        return self

    @property
    def operating_point(self) -> OperatingPoint | None:
        allowed = [p for p in self.operating_points if not self.max_frequency or p.frequency <= self.max_frequency]
        return max(allowed, key=lambda point: point.frequency, default=None)

    def is_named(self, name: str) -> bool:
        """By its own name, or that of its numbered group."""
        return name.lower() in (self.name.lower(), group_of(self.name).lower())

    def copies(self) -> list[Self]:
        numbered = [{"name": f"{self.name}{i}", "id": self.id + i, "count": 1} for i in range(self.count)]
        return [self.model_copy(update=fields) for fields in numbered] if self.count > 1 else [self]

    def supports(self, operator: str, width: int) -> bool:
        modes = [mode for entry in self.operators if entry.name.lower() == operator for mode in entry.modes]
        return any(mode.activation_width == mode.data_width == width for mode in modes)


class Memory(_Record):
    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")
    count: int = Field(1, ge=1, le=MAX_COUNT)
    """Stands for so many equal memories. Name, section and local_to each end in 0, 1 and so on."""
    size: Bytes
    bandwidth: BytesPerSecond | None = None
    energy_per_byte: Joules | None = None
    """Of a read or a write. Without this and a bandwidth, it counts as a part of the main memory."""
    idle_power: Watts | None = None
    gating_available: bool = False
    """Whether generated code may switch it off, which loses all that it holds, while no tensor is in it."""
    local_to: str | None = None
    """The core that it lies beside. It takes only tensors that this core alone reads."""
    section: str | None = Field(None, pattern=r"^[.A-Za-z_][.A-Za-z0-9_]*$")
    """The linker section through which a CPU's tensors, or its weights, are put here."""
    read_only: bool = False
    """Whether it takes weights instead of tensors."""

    def copies(self) -> list[Self]:
        stems = {key: stem for key in ("name", "section", "local_to") if (stem := getattr(self, key))}
        numbered = [{key: f"{stem}{i}" for key, stem in stems.items()} | {"count": 1} for i in range(self.count)]
        return [self.model_copy(update=fields) for fields in numbered] if self.count > 1 else [self]


class Connection(_Record):
    name: str
    id: int
    bandwidth: BytesPerSecond
    source_id: int = Field(alias="sourceID")
    """The id of a core."""
    dest_id: int = Field(alias="destID")
    """The id of a core."""


class Architecture(_Record):
    """A chip, as alohac sees it."""

    format: Literal[1] = 1
    """The version of this file format."""
    name: str
    version: str = ""
    peak_performance: OperationsPerSecond | None = None
    peak_power: Watts | None = None
    global_memory_size: Bytes | None = None
    """The RAM that the arena must fit."""
    kernel_memory_size: Bytes | None = None
    """The memory that the weights must fit."""
    to_mem_bandwidth: BytesPerSecond | None = None
    """Of the main memory, which holds the arena and the weights."""
    to_mem_energy_per_byte: Joules | None = None
    cores: list[Core] = Field(min_length=1)
    memories: list[Memory] = []
    connections: list[Connection] = []

    @field_validator("cores", "memories")
    @classmethod
    def _expand_counts(cls, entries: list[Core] | list[Memory]) -> list[Core | Memory]:
        return [copy for entry in entries for copy in entry.copies()]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        ids = [core.id for core in self.cores]
        for what, keys in (
            ("cores have the id", ids),
            ("cores have the name", [core.name for core in self.cores]),
            ("memories have the name", ["arena", *(memory.name for memory in self.memories)]),
            ("memories have the section", [memory.section for memory in self.memories if memory.section]),
        ):
            if repeated := [key for key, count in Counter(keys).items() if count > 1]:
                raise ValueError(f"two {what} {repeated[0]!r}")
        for connection in self.connections:
            for end in {connection.source_id, connection.dest_id}.difference(ids):
                raise ValueError(f"connection {connection.name!r} ends at core {end}, which does not exist")
        for memory in self.memories:
            if memory.local_to and all(core.name != memory.local_to for core in self.cores):
                raise ValueError(f"memory {memory.name!r} is local to {memory.local_to!r}, which is no core")
        if all(core.kind != "cpu" for core in self.cores):
            raise ValueError("one core must be of kind cpu")
        return self

    @property
    def cpu(self) -> Core:
        """The core that runs the generated program."""
        return next(core for core in self.cores if core.kind == "cpu")

    @property
    def accelerators(self) -> list[Core]:
        return [core for core in self.cores if core.kind == "accelerator"]

    def groups(self) -> dict[str, list[Core]]:
        groups = defaultdict(list)
        for core in self.cores:
            groups[group_of(core.name)].append(core)
        return dict(groups)

    def with_cores(self, names: Collection[str]) -> Self:
        """Only those, and a CPU for the rest of the work."""
        for name in names:
            if not any(core.is_named(name) for core in self.cores):
                known = ", ".join(core.name for core in self.cores)
                raise InputError(f"--cores names {name!r}, but the cores of {self.name!r} are {known}")
        chosen = [core for core in self.cores if any(map(core.is_named, names))]
        return self.model_copy(update={"cores": [self.cpu] * all(core.kind != "cpu" for core in chosen) + chosen})

    def linked_memories(self, read_only: bool) -> list[Memory]:
        """Those with a section, fastest first, or else as they are listed."""
        chosen = [memory for memory in self.memories if memory.section and memory.read_only == read_only]
        return sorted(chosen, key=lambda memory: -(memory.bandwidth or 0))

    def memory(self, name: str) -> Memory | None:
        return next((memory for memory in self.memories if memory.name == name), None)
