"""What the lowerings of control flow, sequences and varying lengths need of the importer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

import onnx

from alohac.ir.graph import Node, Value
from alohac.ir.lengths import LengthBuilder
from alohac.ir.onnx_import.lowering import Item, OnnxNode


class Context(LengthBuilder, ABC):
    max_rounds: int

    @abstractmethod
    def subgraph(self, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
        """Lowers an attribute of the current node. Its tensors come back in types that have arithmetic."""

    @contextmanager
    def recording(self, nodes: list[Node]) -> Iterator[None]:
        """New nodes go to `nodes` meanwhile."""
        outer, self.nodes = self.nodes, nodes
        try:
            yield
        finally:
            self.nodes = outer


Structural: TypeAlias = Callable[[OnnxNode, Context], Value | Sequence[Item]]
StructuralT = TypeVar("StructuralT", bound=Structural)

STRUCTURAL: dict[str, Structural] = {}
OVER_LENGTHS: dict[str, Structural] = {}  # which take over when an input varies in length, or is computed from a length


def registers(registry: dict[str, Structural], *op_types: str) -> Callable[[StructuralT], StructuralT]:
    def register(lowering: StructuralT) -> StructuralT:
        registry.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register
