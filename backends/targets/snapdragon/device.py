"""What the DSP and the GPU have in common: code of their own, and one memory that they share with the CPU."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import RemoteKernel
from alohac.backends.kernels.dialects import Vectors
from alohac.ir.expr import X
from alohac.ir.graph import Node
from alohac.ir.ops import Linear, Map
from alohac.ir.types import Array, DType, round_up


class DeviceUnit(Unit):
    """The functions of one device. Their tables follow the tensors in the shared memory."""

    def __init__(self, host: Unit, memory: str) -> None:
        super().__init__(f"{host.name}_{memory}", host.module, host.alignment)
        self._host = host
        self._memory = memory
        self.weights_start = round_up(host.module.scheduled.memory_sizes().get(memory, 0), host.alignment)

    @classmethod
    def of(cls, host: Unit, memory: str) -> "DeviceUnit":
        if not host.collected[memory]:
            host.collected[memory].append(cls(host, memory))
        unit: DeviceUnit = host.collected[memory][0]
        return unit

    @property
    def nbytes(self) -> int:
        return self.weights_start + self._host.staged_bytes[self._memory]

    def table(self, stem: str, array: Array, note: str, reads: int = 1) -> str:
        offset = self.weights_start + self._host.stage(self._memory, array, note)
        return f"AT({C_TYPES[array.dtype]}, {self._memory}_memory, {offset})"


@dataclass(frozen=True)
class DeviceKernel(RemoteKernel):
    memory: ClassVar[str]

    @abstractmethod
    def type_refusal(self, dtypes: set[DType]) -> str | None: ...

    def refusal(self, node: Node) -> str | None:
        op, dtypes = node.op, [value.dtype for value in (*node.inputs, *node.outputs)]
        expr, operands = (
            (op.expr, dtypes)
            if isinstance(op, Map)
            else (op.then, dtypes[2:])
            if isinstance(op, Linear)
            else (X, dtypes)
        )
        used = {*dtypes, *(term.infer(operands) for term in expr.walk())}
        return self.type_refusal(used) or Vectors.refusal(expr, operands) or super().refusal(node)
