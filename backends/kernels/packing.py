"""Layers whose float weights are computed: they put those in reading order first, and then run as any other."""

import math
from dataclasses import dataclass

from alohac.backends.emit.code import ZERO
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import ConvKernel
from alohac.backends.kernels.copying import copy_work, write_copy
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.depthwise import DepthwiseKernel, is_depthwise
from alohac.backends.kernels.epilogue import shape_limitation
from alohac.backends.kernels.layer import LayerKernel
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.products import Products
from alohac.ir.graph import Node
from alohac.ir.ops.movement import Copy
from alohac.ir.types import F32, round_up


@dataclass(frozen=True)
class _Packing(LayerKernel):
    streams = False

    def limitation(self, node: Node) -> str | None:
        return shape_limitation(node) if node.inputs[0].dtype == F32 else "its integer weights are computed"

    def _padded_outputs(self, node: Node) -> int:
        groups, _ = self.panel_shape(node, node.rows)
        return groups * round_up(node.output.shape[-1] // groups, self.isa.lanes)

    def _copies(self, node: Node) -> list[Copy]:
        """Of the bias to the start of scratch, and of the weights to the panels after it."""
        (groups, width), outputs = self.panel_shape(node, node.rows), self._padded_outputs(node)
        channels, padded, depth = (
            node.output.shape[-1] // groups,
            outputs // groups,
            math.prod(node.inputs[1].shape[1:]),
        )
        copies = [Copy(2, (groups, channels), (channels, 1), (padded, 1))]
        for run in blocks_of(channels, width):
            shape, first = (groups, len(run.starts), depth, run.width), run.starts.start * depth
            read = channels * depth, width * depth, 1, depth
            written = padded * depth, width * depth, round_up(run.width, self.isa.lanes), 1
            copies.append(Copy(1, shape, read, written, first, outputs + first))
        return copies

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return self._padded_outputs(node) * (1 + math.prod(node.inputs[1].shape[1:])) * F32.itemsize

    def table_work(self, node: Node) -> Work:
        work = Work()
        for copy in self._copies(node):
            work.add(1, copy_work(copy, F32, self.isa))
        return work

    def declare_tables(self, f: Function, products: Products) -> None:
        packed, outputs = f.scratch("packed", F32), self._padded_outputs(f.node)
        if outputs != f.node.output.shape[-1]:
            f.line(f"memset({packed}, 0, {self.scratch_bytes(f.node, f.run.rows)});")
        for copy in self._copies(f.node):
            source = f.reads("filters" if copy.operand == 1 else "offsets", f.node.inputs[copy.operand])
            write_copy(f, self.isa, F32, copy, (source, ZERO), (packed, ZERO))
        f.line(f"const float *bias = {packed}, *weights = &{packed}[{outputs}];")


@dataclass(frozen=True)
class PackingConvKernel(_Packing, ConvKernel):
    name = "packing_conv"


@dataclass(frozen=True)
class PackingDepthwiseKernel(_Packing, DepthwiseKernel):
    name = "packing_depthwise"

    def limitation(self, node: Node) -> str | None:
        return super().limitation(node) if is_depthwise(node) else "it is not depthwise"
