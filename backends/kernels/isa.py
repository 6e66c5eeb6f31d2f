"""What the kernel generator knows of a processor."""

from dataclasses import dataclass
from typing import TypeAlias

from alohac.backends.kernel import FunctionKernel, OpT
from alohac.ir.types import DType

Probe: TypeAlias = tuple[str, str]  # a runtime header, and its function that says if the CPU has something


@dataclass(frozen=True)
class Dot:
    """A primitive that adds, in each 32-bit lane, the products of as many narrow integers as the lane holds."""

    primitive: str
    x: DType  # weights are signed, and no wider
    instructions: int = 1
    registers: int = 1  # that an operand takes
    probe: Probe | None = None

    @property
    def depth(self) -> int:
        return 4 // self.x.itemsize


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
    probe: Probe | None = None
    dots: tuple[Dot, ...] = ()  # narrowest first

    def dot_for(self, x: DType, weights: DType) -> Dot | None:
        """The dot product that takes such operands, perhaps after x is converted."""
        return next((dot for dot in self.dots if dot.x.itemsize >= max(x.itemsize, weights.itemsize)), None)


SCALAR = InstructionSet("scalar", "scalar.h", lanes=1, registers=32, multiplies_per_cycle=1, loads_per_cycle=1)


@dataclass(frozen=True)
class GeneratedKernel(FunctionKernel[OpT]):
    isa: InstructionSet
    cache_bytes: int  # what stays close to the core while a layer runs
