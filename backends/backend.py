"""A target, ready to compile for: what passes ask of it, and what it adds to a project."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel
from alohac.backends.kernels.cpu import cpu_kernels
from alohac.backends.kernels.fit import fit_layers
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.toolchain import Toolchain
from alohac.ir.architecture import Architecture
from alohac.ir.graph import Node
from alohac.ir.schedule import ARENA
from alohac.ir.target import Pass
from alohac.ir.types import I8, U8
from alohac.passes.pipeline import graph_pass
from alohac.passes.quantize.integerize import integerize
from alohac.passes.quantize.scheme import SCHEMES

_POINTER_BYTES = 8

KernelStyle: TypeAlias = Literal["fast", "compact", "reference"]


@dataclass(frozen=True)
class Platform:
    """The C and the build rules that a target adds. Statements may use `arena`, and return nonzero on failure."""

    headers: Sequence[str] = ()  # of the runtime, for model.c
    declarations: str = ""
    init: Sequence[str] = ()
    run_prologue: Sequence[str] = ()
    deinit: Sequence[str] = ()
    generated_headers: dict[str, str] = field(default_factory=dict)
    emulator: Sequence[str] = ()  # runtime sources that stand in for the vendor's library
    emulator_header: str = ""
    counters: dict[str, str] = field(default_factory=dict)  # of the emulator, as C expressions


class Backend:
    """A CPU. A platform with accelerators puts its own kernels and passes in front."""

    precisions: Sequence[str] = tuple(SCHEMES)
    builds_natively = False  # by default, although it has a toolchain
    state_bytes = 0  # at the start of the arena
    takes_blob = False  # whether the caller gives the weights at run time
    on_engine: Callable[[Node], bool] | None = None

    def __init__(
        self,
        name: str,
        architecture: Architecture,
        isa: InstructionSet,
        style: KernelStyle,
        toolchain: Toolchain | None = None,
    ) -> None:
        """Without a `toolchain`, the project builds for the machine that builds it."""
        self.toolchain = toolchain
        self.name = name
        self.architecture = architecture
        self.isa = isa
        self.banks = {memory.name: memory.size for memory in architecture.linked_memories(read_only=False)}
        self.alignment = max(8, 4 * isa.lanes)
        self.kernels: list[Kernel] = cpu_kernels(
            architecture.cpu, None if style == "reference" else isa.compact() if style == "compact" else isa
        )
        # Where no dot product asks for unsigned bytes, a tensor takes the type in which it needs no zero point.
        byte_types = list(dict.fromkeys(dot.x for dot in isa.dots if dot.x.itemsize == 1)) or [I8, U8]
        self.lowering: list[Pass] = [
            graph_pass("integerize", "compute in integers between the conversions", partial(integerize, byte_types)),
            graph_pass("fit-layers", "convert and pad inputs for the dot products", partial(fit_layers, isa)),
        ]

    def reserved_bytes(self, memory: str) -> int:
        """The platform's state comes first, and then the address of a blob."""
        return self.state_bytes + _POINTER_BYTES * self.takes_blob if memory == ARENA else 0

    def kernel(self, name: str) -> Kernel:
        return next(kernel for kernel in self.kernels if kernel.name == name)

    def why_on_cpu(self, node: Node) -> str | None:
        """Why an accelerator that is meant for such nodes does not run this one."""
        return None

    def platform(self, unit: Unit) -> Platform:
        """Called once, after every step has been emitted."""
        probes = [probe for probe in (self.isa.probe, *unit.probes) if probe]
        headers = list(dict.fromkeys(header for header, _ in probes))
        return Platform(headers=headers, init=[f"if (!{function}()) return 1;" for _, function in probes])


@dataclass(frozen=True)
class TargetEntry:
    """A name that `--target` takes. `create` gets that name, the architecture, and the style of kernels."""

    name: str
    summary: str
    architecture: Path
    create: Callable[[str, Architecture, KernelStyle], Backend]


def cpu_target(
    name: str, summary: str, architecture: Path, isa: InstructionSet, toolchain: Toolchain | None = None
) -> TargetEntry:
    return TargetEntry(
        name, summary, architecture, lambda name, chip, style: Backend(name, chip, isa, style, toolchain)
    )
