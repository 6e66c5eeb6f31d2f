"""The record that holds when a kernel applies, what it needs, and its C."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function, Unit
from alohac.ir.graph import Node
from alohac.ir.op import Op
from alohac.ir.schedule import Run
from alohac.ir.types import F32

OpT = TypeVar("OpT", bound=Op)


@dataclass(frozen=True)
class Kernel(ABC):
    """Implements `ir.target.Kernel`, and emits its runs."""

    memory: ClassVar[str | None] = None
    alignment: ClassVar[int] = 1
    streams: ClassVar[bool] = False
    queue_depth: ClassVar[int] = 0  # the jobs of a queue run in order
    parallel_outputs: ClassVar[int] = 1
    core: str

    @property
    @abstractmethod
    def name(self) -> str: ...

    def cores(self, node: Node) -> Sequence[str]:
        return (self.core,)

    @abstractmethod
    def handles(self, op: Op) -> bool: ...

    @abstractmethod
    def refusal(self, node: Node) -> str | None: ...

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return 0

    def overwritable(self, node: Node) -> Sequence[int]:
        return ()

    def cycles(self, node: Node) -> float:
        """For all rows, with its operands at hand. A processor counts instructions, and a VLIW core packets."""
        return max(node.macs, node.output.type.size)

    def bytes_read(self, node: Node) -> Sequence[float]:
        return [value.type.nbytes for value in node.inputs]

    def weight_bits(self, node: Node) -> int | None:
        """Of each weight, if it is stored in a form of the kernel's own."""
        return None

    @abstractmethod
    def emit(self, run: Run, unit: Unit) -> list[str]:
        """The statements of `model_run` that start the run."""

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        """The statements that wait for an asynchronous run."""
        return []


@dataclass(frozen=True)
class FunctionKernel(Kernel, Generic[OpT]):
    """A kernel that writes one C function for a run of its `operator`."""

    operator: ClassVar[type[Op]]

    def handles(self, op: Op) -> bool:
        return isinstance(op, self.operator)

    def op(self, node: Node) -> OpT:
        return node.op  # type: ignore[return-value]

    def refusal(self, node: Node) -> str | None:
        if not self.handles(node.op):
            return f"it is not a {self.name}"
        for value in (*node.inputs, *node.outputs):
            if value.dtype not in C_TYPES:
                return f"C has no type for {value.dtype}"
        return self.limitation(node)

    def limitation(self, node: Node) -> str | None:
        """Why the kernel cannot compute this node of its operator."""
        return None

    @abstractmethod
    def write(self, f: Function) -> str:
        """Writes the function's body, and returns a note on how it works."""

    def emit(self, run: Run, unit: Unit) -> list[str]:
        name, arguments = self.defined(Function(unit, run))
        return [f"{name}({', '.join(arguments)});"]

    def defined(self, f: Function) -> tuple[str, list[str]]:
        """Writes the function, and returns its name and the run's arguments."""
        note = self.write(f)
        types = f"{f.node.inputs[0].type} to {f.node.output.type}"
        return f.define(self.name, f"{types}: {note}" if note else types)


@dataclass(frozen=True)
class RemoteKernel(Kernel):
    """A function of the generator that another core runs."""

    inner: FunctionKernel[Any]

    @property
    def name(self) -> str:
        return self.inner.name

    def handles(self, op: Op) -> bool:
        return self.inner.handles(op)

    def refusal(self, node: Node) -> str | None:
        return self.inner.refusal(node)

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return self.inner.scratch_bytes(node, rows)

    def cycles(self, node: Node) -> float:
        return self.inner.cycles(node)


def first_broken(rules: Mapping[str, object], subject: str) -> str | None:
    """`rules` says of each need whether it is met."""
    return next((f"{subject} needs {rule}" for rule, holds in rules.items() if not holds), None)


def unless_float32(node: Node) -> str | None:
    others = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype != F32]
    return f"it computes in float32, not {others[0]}" if others else None
