"""What the kernel generator knows of a processor."""

from dataclasses import dataclass

from alohac.backends.kernel import FunctionKernel, OpT


@dataclass(frozen=True)
class InstructionSet:
    """`header`, in `runtime_c/simd`, defines the primitives. The timings steer the choice of tiles."""

    name: str
    header: str
    lanes: int  # of 32 bits
    registers: int
    multiplies_per_cycle: float = 2
    loads_per_cycle: float = 2
    latency: int = 4  # of a multiply-accumulate, in cycles
    flags: tuple[str, ...] = ()  # that let gcc and clang use it
    probe: tuple[str, str] | None = None  # a runtime header, and its function that says if the CPU has it


SCALAR = InstructionSet("scalar", "scalar.h", lanes=1, registers=32, multiplies_per_cycle=1, loads_per_cycle=1)


@dataclass(frozen=True)
class GeneratedKernel(FunctionKernel[OpT]):
    isa: InstructionSet
    cache_bytes: int  # what stays close to the core while a layer runs
