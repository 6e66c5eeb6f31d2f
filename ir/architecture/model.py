"""The architecture description of ALOHA's deliverable D1.1, with named memories and engine parameters added."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from alohac.ir.architecture.units import Bytes, BytesPerSecond, Hertz, OperationsPerSecond, Watts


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


class Core(_Record):
    name: str = Field(min_length=1)
    id: int
    kind: Literal["cpu", "accelerator"] = "cpu"
    local_memory_size: Bytes | None = None
    """An accelerator's own memory, or a CPU's first-level data cache."""
    cache_size: Bytes | None = None
    """A CPU's largest private cache."""
    operators: list[SupportedOperator] = []
    """What an accelerator may be given. A CPU runs every operator."""
    max_frequency: Hertz | None = None
    max_power: Watts | None = None
    gating_available: bool = False
    parameters: dict[str, PositiveInt] = {}
    """Sizes that are particular to one kind of engine."""

    def supports(self, operator: str, width: int) -> bool:
        modes = [mode for entry in self.operators if entry.name.lower() == operator for mode in entry.modes]
        return any(mode.activation_width == mode.data_width == width for mode in modes)


class Memory(_Record):
    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")
    size: Bytes
    bandwidth: BytesPerSecond | None = None
    gating_available: bool = False
    section: str | None = Field(None, pattern=r"^[.A-Za-z_][.A-Za-z0-9_]*$")
    """The linker section through which a CPU's tensors, or its weights, are put here."""
    read_only: bool = False
    """Whether it takes weights instead of tensors."""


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
    cores: list[Core] = Field(min_length=1)
    memories: list[Memory] = []
    connections: list[Connection] = []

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
        if all(core.kind != "cpu" for core in self.cores):
            raise ValueError("one core must be of kind cpu")
        return self

    @property
    def cpu(self) -> Core:
        """The core that runs the generated program."""
        return next(core for core in self.cores if core.kind == "cpu")

    def linked_memories(self, read_only: bool) -> list[Memory]:
        """Those with a section, fastest first, or else as they are listed."""
        chosen = [memory for memory in self.memories if memory.section and memory.read_only == read_only]
        return sorted(chosen, key=lambda memory: -(memory.bandwidth or 0))

    def memory(self, name: str) -> Memory | None:
        return next((memory for memory in self.memories if memory.name == name), None)
