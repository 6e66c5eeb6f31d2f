"""What passes may ask of a target and of its kernels. `backends` implements both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from alohac.ir.graph import Node
from alohac.ir.module import Module
from alohac.ir.op import Op


class Kernel(Protocol):
    """One way to compute some nodes on one core."""

    @property
    def name(self) -> str: ...

    @property
    def core(self) -> str: ...

    @property
    def memory(self) -> str | None:
        """The only memory that the kernel can reach, if it cannot reach all."""

    @property
    def queue_depth(self) -> int:
        """How many runs can be in flight; 0 if a run is complete when it returns."""

    def handles(self, op: Op) -> bool:
        """Whether the kernel is meant for this kind of operator, so that its refusal is worth showing."""

    def refusal(self, node: Node) -> str | None:
        """Why the kernel cannot compute `node`, or None if it can."""

    @property
    def streams(self) -> bool:
        """Whether it can run one row of an image at a time, on tensors in rings."""

    def scratch_bytes(self, node: Node, rows: range) -> int: ...

    def overwritable(self, node: Node) -> Sequence[int]:
        """The operands whose storage the result may take over."""


@dataclass(frozen=True)
class Pass:
    """Valid IR in, valid IR out."""

    name: str
    summary: str
    run: Callable[[Module, "Target"], Module]


class Target(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kernels(self) -> Sequence[Kernel]:
        """In order of preference."""

    @property
    def lowering(self) -> Sequence[Pass]:
        """Passes that turn the simplified graph into what the target's cores accept."""

    @property
    def on_engine(self) -> Callable[[Node], bool] | None:
        """If the target has a fixed-point engine, whether that will take a layer."""

    @property
    def alignment(self) -> int:
        """Of every buffer, in bytes."""

    @property
    def banks(self) -> dict[str, int]:
        """The sizes of the memories that a CPU prefers to the arena, fastest first."""

    def reserved_bytes(self, memory: str) -> int:
        """The bytes at the start of `memory` that the target keeps for itself."""


def choose_kernel(target: Target, node: Node) -> Kernel | None:
    return next((kernel for kernel in target.kernels if kernel.refusal(node) is None), None)


def kernel_named(target: Target, name: str) -> Kernel | None:
    return next((kernel for kernel in target.kernels if kernel.name == name), None)
