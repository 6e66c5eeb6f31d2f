"""A target, ready to compile for: what passes ask of it, and what it adds to a project."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel
from alohac.backends.kernels.control import LoopKernel
from alohac.backends.kernels.cpu import cpu_kernels
from alohac.backends.kernels.fit import fit_layers
from alohac.backends.kernels.isa import GeneratedKernel, InstructionSet
from alohac.backends.kernels.selection import NonZeroKernel, SuppressKernel
from alohac.backends.kernels.tuning import Tuning
from alohac.backends.toolchain import Toolchain
from alohac.ir.architecture import Architecture, Core, Memory
from alohac.ir.errors import InputError
from alohac.ir.schedule import ARENA, Run
from alohac.ir.target import FixedPointEngine, Pass
from alohac.ir.types import I8, U8, DType
from alohac.passes.pipeline import graph_pass
from alohac.passes.quantize.integerize import integerize
from alohac.passes.quantize.scheme import SCHEMES, Scheme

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
    memory_bytes: Mapping[str, int] = field(default_factory=dict)  # of the static arrays that `declarations` defines
    runtime: Sequence[str] = ()  # further files of the runtime
    files: Mapping[str, str] = field(default_factory=dict)  # generated, by their path in the project
    emulator: Sequence[str] = ()  # the paths of the sources that stand in for the vendor's library
    counters: Mapping[str, str] = field(default_factory=dict)  # by kind of core, the emulator's symbol
    make: str = ""  # for the Makefile, after its variables and its first rule
    cmake: str = ""

    def __add__(self, other: "Platform") -> "Platform":
        def joined(first: Any, second: Any) -> Any:
            if isinstance(first, str):
                return "\n".join(filter(None, (first, second)))
            return {**first, **second} if isinstance(first, Mapping) else [*first, *second]

        return Platform(**{name: joined(mine, getattr(other, name)) for name, mine in vars(self).items()})


def integer_passes(isa: InstructionSet, byte_types: Sequence[DType] = ()) -> list[Pass]:
    """Where nothing asks for one type of byte, a tensor takes the type in which it needs no zero point."""
    byte_types = byte_types or list(dict.fromkeys(dot.x for dot in isa.dots if dot.x.itemsize == 1)) or [I8, U8]
    return [
        graph_pass("integerize", "compute in integers between the conversions", partial(integerize, byte_types)),
        graph_pass("fit-layers", "reshape, convert and pad layers for the instruction set", partial(fit_layers, isa)),
    ]


def styled(isa: InstructionSet, style: KernelStyle) -> InstructionSet | None:
    return None if style == "reference" else isa.compact() if style == "compact" else isa


class Backend:
    """A CPU. A platform with accelerators puts its own kernels and passes in front."""

    schemes: Mapping[str, Scheme] = SCHEMES  # what --precision takes, the default first
    builds_natively = False  # by default, although it has a toolchain
    state_bytes = 0  # at the start of the arena
    takes_blob = False  # whether the caller gives the weights at run time
    pending_outputs = 0  # whose addresses `submit` keeps, where frames overlap
    threads = 1  # that share a large step on the CPU, through OpenMP
    links_openmp = False  # also where the project is built for this machine
    runs_in_epochs = False
    gates_unused_parts = True  # unless each is only powered while a model has it open
    fixed_point_engine: FixedPointEngine | None = None
    splitting: Sequence[Pass] = ()
    estimate_basis = "Unvalidated: nothing measured on this chip has been compared with it."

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
        self.banks = architecture.linked_memories(read_only=False)
        self.alignment = max(8, 4 * isa.lanes)
        self._style = style
        cpu = architecture.cpu
        self.kernels: list[Kernel] = [
            *cpu_kernels(cpu, styled(isa, style)),
            NonZeroKernel(cpu.name, isa),
            SuppressKernel(cpu.name, isa),
            LoopKernel(cpu.name, lambda: self.plain_cpu),
        ]
        self.lowering = integer_passes(isa)

    @cached_property
    def plain_cpu(self) -> "Backend":
        plain = Backend(self.name, self.architecture.with_cores(()), self.isa, self._style)
        plain.banks = []
        return plain

    def use_tuning(self, tuning: Tuning) -> None:
        self.kernels = [replace(k, tuning=tuning) if isinstance(k, GeneratedKernel) else k for k in self.kernels]

    def use_threads(self, count: int) -> None:
        if count > 1 and self.toolchain and self.toolchain.board:
            raise InputError(f"--threads needs an operating system with OpenMP, which {self.name} does not have")
        self.threads, self.links_openmp = count, count > 1

    @property
    def frames_offset(self) -> int:
        return self.state_bytes + _POINTER_BYTES * self.takes_blob

    def reserved_bytes(self, memory: str) -> int:
        """The platform's state, the address of a blob, and two counts and the outputs of a frame in flight."""
        frames = _POINTER_BYTES * (1 + self.pending_outputs) if self.pending_outputs else 0
        return self.frames_offset + frames if memory == ARENA else 0

    @cached_property
    def named_kernels(self) -> Mapping[tuple[str, str], Kernel]:
        return {(kernel.core, kernel.name): kernel for kernel in reversed(self.kernels)}

    def kernel(self, run: Run) -> Kernel:
        return self.named_kernels[run.core, run.kernel]

    def is_accelerated(self, run: Run) -> bool:
        return any(core.name == run.core for core in self.architecture.accelerators)

    def why_on_cpu(self, run: Run) -> str | None:
        """Why a layer that no accelerator, or a lesser one, runs is not on the one that is meant for it."""
        return None

    def switched(self, part: Core | Memory, on: bool) -> str:
        return ""

    def at_operating_point(self, core: Core) -> str:
        return ""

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
    presets: Mapping[str, Path] = field(default_factory=dict)  # the architecture files that `--arch` takes by name


def platform_target(
    name: str, summary: str, default: Path, create: Callable[[str, Architecture, KernelStyle], Backend]
) -> TargetEntry:
    """Every architecture file beside the default one is a preset."""
    return TargetEntry(
        name, summary, default, create, {path.stem: path for path in sorted(default.parent.glob("*.yaml"))}
    )


def cpu_target(
    name: str, summary: str, architecture: Path, isa: InstructionSet, toolchain: Toolchain | None = None
) -> TargetEntry:
    return TargetEntry(
        name, summary, architecture, lambda name, chip, style: Backend(name, chip, isa, style, toolchain)
    )
