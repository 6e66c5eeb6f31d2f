"""What the kernel generator knows of a processor."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from alohac.backends.kernel import FunctionKernel, OpT
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.tuning import Tuning
from alohac.ir.graph import Node
from alohac.ir.types import F32, DType, Ints

Probe: TypeAlias = tuple[str, str]  # a runtime header, and its function that says if the CPU has something


@dataclass(frozen=True)
class Dot:
    """A primitive that adds the products of `depth` narrow inputs to each lane of a sum."""

    primitive: str
    x: DType  # weights are signed, and no wider
    depth: int
    operand: str  # the C type that the loads give
    load_input: str
    load_weights: Mapping[int, str] = field(hash=False)  # by their bits
    load_aligned_input: str = ""  # a cheaper load of inputs that start at a multiple of their size
    load_unpacked: str = ""  # a cheaper load of weights that have been stored as operands
    weight_operand: str = ""  # if it differs
    by_lane: bool = False  # whether a step has a vector of weights for each input, instead of a group for each lane
    byte_order: tuple[int, ...] = ()  # of one step's 8-bit weights, if not that of the inputs
    instructions: int = 1
    load_instructions: int = 1
    registers: int = 1  # that an operand takes
    scalar_sums: int = 0  # if the sums are in general registers instead of lanes, how many fit
    unroll: int = 0  # the steps to a round of a loop that walks pinned pointers; 0 leaves the loop to the compiler
    probe: Probe | None = None


@dataclass(frozen=True)
class InstructionSet:
    """`header`, in `runtime_c/simd`, defines the primitives. The timings steer the choice of tiles."""

    name: str
    header: str
    lanes: int  # of 32 bits
    registers: int
    integer_registers: int = 0  # if integers have their own, those that pointers and counters leave
    single_issue: bool = False  # then the fewest instructions are fastest
    multiplies_per_cycle: float = 2
    loads_per_cycle: float = 2
    latency: int = 4  # of a multiply-accumulate, in cycles
    largest_tile: tuple[int, int] = (16, 12)  # pixels and vectors
    has_large_caches: bool = False  # and memory: then weights are prefetched, and may grow severalfold for speed
    packs_bytes: bool = False  # whether its header has the primitives of `x86_bytes.h`
    flags: tuple[str, ...] = ()  # that let gcc and clang use it
    probe: Probe | None = None
    dots: tuple[Dot, ...] = ()  # best first

    @property
    def shuffles(self) -> bool:
        """Whether short copies and transposes of floats are best done in vectors."""
        return self.lanes > 1 and not self.single_issue

    def compact(self) -> "InstructionSet":
        """For the least code: tiles of one pixel and at most two vectors, in rolled loops."""
        dots = tuple(replace(dot, unroll=min(dot.unroll, 1), load_unpacked="") for dot in self.dots)
        return replace(self, largest_tile=(1, 2), has_large_caches=False, dots=dots)

    def registers_for(self, dtype: DType) -> int:
        return self.registers if dtype == F32 else self.integer_registers or self.registers

    def dots_for(self, x: DType, weights: DType) -> list[Dot]:
        """The narrowest dot products that take such operands; those for which x must be converted only if all do."""
        wide_enough = [dot for dot in self.dots if dot.x.itemsize >= max(x.itemsize, weights.itemsize)]
        narrowest = [dot for dot in wide_enough if dot.x.itemsize == min(other.x.itemsize for other in wide_enough)]
        return [dot for dot in narrowest if dot.x == x] or narrowest


SCALAR = InstructionSet("scalar", "scalar.h", lanes=1, registers=32, integer_registers=11, single_issue=True)
SCALAR_ON_ARM = replace(SCALAR, name="scalar-arm")  # the same code, of which a Cortex-M4 needs fewer instructions


@dataclass(frozen=True)
class PricedKernel(FunctionKernel[OpT]):
    """A kernel whose cycles are its work at the instruction set's prices."""

    isa: InstructionSet | None = None

    @abstractmethod
    def work(self, node: Node) -> Work:
        """Of the function that `write` gives for all rows. It reads no weights."""

    def cycles(self, node: Node) -> float:
        return self.work(node).price(self.isa.name if self.isa else "")


@dataclass(frozen=True)
class GeneratedKernel(PricedKernel[OpT]):
    isa: InstructionSet = field()
    cache_bytes: int  # what stays close to the core while a layer runs
    tuning: Tuning = field(default_factory=Tuning)

    def options(self, node: Node) -> Sequence[Ints]:
        """The ways to compute all rows that are worth measuring, best first by the cost model."""
        return [()]

    def chosen(self, node: Node) -> Ints:
        return self.tuning.pick(self.name, node, self.options(node))
