"""Products with so few rows or columns that lanes are better spent along each sum, as when a decoder attends."""

import math
from dataclasses import dataclass
from functools import partial

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.matmul import MatMulKernel, each_product, finish
from alohac.backends.kernels.matrix import Matrix, Sum
from alohac.backends.kernels.reduce import Reduction
from alohac.ir.graph import Node
from alohac.ir.types import F32, ceil_div

_FEW = 2


@dataclass(frozen=True)
class DotsKernel(MatMulKernel):
    name = "dots"

    def limitation(self, node: Node) -> str | None:
        op, (rows, depth, columns) = self.op(node), self.op(node).sizes[-3:]
        is_contiguous = op.left_strides[-1] == op.right_strides[-2] == 1 and node.inputs[0].dtype == F32
        is_thin = min(rows, columns) <= _FEW and depth >= 2 * self.isa.lanes > 2
        return super().limitation(node) if is_contiguous and is_thin else "it is not a few long sums of floats"

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return 0

    def work(self, node: Node) -> Work:
        op, lanes = self.op(node), self.isa.lanes
        one = Work(scalar=2 * lanes).add(1, formula_work(op.then, tuple(x.dtype for x in node.inputs[1:]), lanes))
        one.add(ceil_div(op.sizes[-2], lanes), float_load=2, float_op=2).store(1, node.output.dtype, partial=True)
        return Work(call=1).add(math.prod(op.product_shape), one)

    def write(self, f: Function) -> str:
        op, vectors, (rows, depth, columns) = self.op(f.node), Vectors(f.unit, self.isa), self.op(f.node).sizes[-3:]

        def term(left: Matrix, right: Matrix, k: Index, count: int | None) -> str:
            loads = (vectors.load(F32, factor.pointer, factor.start + k, count) for factor in (left, right))
            return f"vf32_mul({', '.join(loads)})"

        for left, right, *rest in each_product(f, op):
            with f.shared_loop("row", range(rows), False) as row, f.shared_loop("column", range(columns)) as column:
                terms = partial(term, left.part(row, ZERO), right.part(ZERO, column))
                total = Reduction(f, vectors, "sum", F32, depth, terms).along_lanes("total", ZERO)
                finish(f, vectors, op, Sum(f"vf32_splat({total})", row, 0, 1), column, rest)
        return f"sums of {depth}, along the lanes"
