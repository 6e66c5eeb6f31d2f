"""What the kernels of layers with weights share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.elementwise import same_as_result
from alohac.backends.kernels.epilogue import layer_limitation
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.products import Products
from alohac.ir.graph import Node
from alohac.ir.ops import Linear


@dataclass(frozen=True)
class LayerKernel(GeneratedKernel[Linear]):
    streams = True

    def limitation(self, node: Node) -> str | None:
        return layer_limitation(node)

    def overwritable(self, node: Node) -> Sequence[int]:
        """A residual is read only where the result is then written."""
        return [index for index in same_as_result(node) if index >= 3]

    @abstractmethod
    def panel_shape(self, node: Node, rows: range) -> tuple[int, int]:
        """The groups in which the weights are stored, and the channels that lie side by side."""

    def table_work(self, node: Node) -> Work:
        """Of the code that `declare_tables` writes."""
        return Work()

    def declare_tables(self, f: Function, products: Products) -> None:
        """Provides `weights` and `bias`, in reading order."""
        (groups, width), (filters, bias) = self.panel_shape(f.node, f.run.rows), (x.array for x in f.node.inputs[1:3])
        f.table("weights", products.panels(products.padded(filters.reshape(groups, len(filters) // groups, -1)), width))
        f.table("bias", products.padded(products.bias(bias, filters, self.op(f.node).zero_point).reshape(groups, -1)))
