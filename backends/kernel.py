"""The record that holds when a kernel applies, what it needs, and its C."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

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

    name: ClassVar[str]
    memory: ClassVar[str | None] = None
    streams: ClassVar[bool] = False
    queue_depth: ClassVar[int] = 0
    core: str

    @abstractmethod
    def handles(self, op: Op) -> bool: ...

    @abstractmethod
    def refusal(self, node: Node) -> str | None: ...

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return 0

    def overwritable(self, node: Node) -> Sequence[int]:
        return ()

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
        f = Function(unit, run)
        note = self.write(f)
        types = f"{run.node.inputs[0].type} to {run.node.output.type}"
        return [f.call(self.name, f"{types}: {note}" if note else types)]


def unless_float32(node: Node) -> str | None:
    others = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype != F32]
    return f"it computes in float32, not {others[0]}" if others else None
