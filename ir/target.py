"""What passes may ask of a target and of its kernels. `backends` implements both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from alohac.ir.architecture import Architecture, Core, Memory
from alohac.ir.graph import Node
from alohac.ir.module import Module
from alohac.ir.op import Op
from alohac.ir.schedule import Run


class Kernel(Protocol):
    """One way to compute some nodes on one core."""

    @property
    def name(self) -> str: ...

    @property
    def core(self) -> str: ...

    @property
    def memory(self) -> str | None:
        """The only memory that the kernel can reach, if it cannot reach all.

        The arena here includes the banks that stand in for it, but not the caller's inputs and outputs.
        """

    @property
    def alignment(self) -> int:
        """That its operands and results need, in bytes, beyond that of their elements."""

    @property
    def queue_depth(self) -> int:
        """How many runs can be in flight; 0 if a run is complete when it returns."""

    def cores(self, node: Node) -> Sequence[str]:
        """Those that a run keeps busy: its own, and any that it is chained with."""

    @property
    def parallel_outputs(self) -> int:
        """The output channels that it computes side by side, so that a split should keep them together."""

    def handles(self, op: Op) -> bool:
        """Whether the kernel is meant for this kind of operator, so that its refusal is worth showing."""

    def refusal(self, node: Node) -> str | None:
        """Why the kernel cannot compute `node`, or None if it can."""

    @property
    def streams(self) -> bool:
        """Whether it can run one row of an image at a time, on tensors in rings."""

    def scratch_bytes(self, node: Node, rows: range) -> int: ...

    def cycles(self, node: Node) -> float:
        """For all rows, with its operands at hand. A processor counts instructions, and a VLIW core packets."""

    def bytes_read(self, node: Node) -> Sequence[float]:
        """Of each operand, in one run of all rows."""

    def overwritable(self, node: Node) -> Sequence[int]:
        """The operands whose storage the result may take over."""


@dataclass(frozen=True)
class Pass:
    """Valid IR in, valid IR out."""

    name: str
    summary: str
    run: Callable[[Module, "Target"], Module]


@dataclass(frozen=True)
class FixedPointEngine:
    """What calibration must know of an accelerator."""

    takes: Callable[[Node], bool]  # a layer of the float graph
    saturates_sums: bool = False  # whether partial sums are held in the result's format
    gives_only_bytes: bool = False


class Target(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def architecture(self) -> Architecture: ...

    @property
    def kernels(self) -> Sequence[Kernel]:
        """In order of preference."""

    @property
    def named_kernels(self) -> Mapping[tuple[str, str], Kernel]:
        """By their core and their name."""

    @property
    def threads(self) -> int:
        """That share a large step on the CPU."""

    @property
    def lowering(self) -> Sequence[Pass]:
        """Passes that turn the simplified graph into what the target's cores accept."""

    @property
    def plain_cpu(self) -> "Target":
        """The CPU without accelerators, banks or threads, which runs the bodies of loops."""

    @property
    def splitting(self) -> Sequence[Pass]:
        """Passes that divide the fused graph's nodes before the mapper sees them."""

    @property
    def fixed_point_engine(self) -> FixedPointEngine | None: ...

    @property
    def runs_in_epochs(self) -> bool:
        """Whether jobs are only waited for all together."""

    @property
    def alignment(self) -> int:
        """Of every buffer, in bytes."""

    @property
    def banks(self) -> Sequence[Memory]:
        """The memories that are preferred to the arena, fastest first."""

    def reserved_bytes(self, memory: str) -> int:
        """The bytes at the start of `memory` that the target keeps for itself."""

    def switched(self, part: Core | Memory, on: bool) -> str:
        """The statement that gates a core or a bank, if the platform's API has one."""

    def at_operating_point(self, core: Core) -> str:
        """The statement that sets the core's operating point, if the platform's API has one."""


def choose_kernel(target: Target, node: Node) -> Kernel | None:
    return next((kernel for kernel in target.kernels if kernel.refusal(node) is None), None)


def kernel_of(target: Target, run: Run) -> Kernel | None:
    return target.named_kernels.get((run.core, run.kernel))
