"""A dense layer after a ReLU. One sample waits for its weights, so those of the inputs that are zero go unread."""

from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import ConvKernel
from alohac.backends.kernels.epilogue import accumulator
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.matrix import product_step
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.results import store_result
from alohac.backends.kernels.tiling import even_width
from alohac.ir.expr import Call, Expr, Literal
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Linear, Map, Movement, Pool
from alohac.ir.types import F32, ceil_div, round_up

_GROUP = 64  # inputs, as in nonzeros.h


def _is_relu(expr: Expr) -> bool:
    match expr:
        case Call("max", arguments):
            return Literal(0.0) in arguments
        case Call("min", arguments):
            return any(map(_is_relu, arguments))
    return False


def _has_many_zeros(value: Value) -> bool:
    while node := value.producer:
        if isinstance(node.op, Linear | Map):
            return _is_relu(node.op.then if isinstance(node.op, Linear) else node.op.expr)
        if not (isinstance(node.op, Movement) or (isinstance(node.op, Pool) and node.op.kind == "max")):
            break
        value = node.inputs[0]
    return False


@dataclass(frozen=True)
class SparseKernel(ConvKernel):
    name = "sparse"
    streams = False

    def limitation(self, node: Node) -> str | None:
        (x, weights), results = node.inputs[:2], node.output.type.size
        is_one_row = x.type.size == x.shape[-1] and weights.type.size == results * x.type.size and x.dtype == F32
        if not (is_one_row and x.type.size == weights.shape[-1] >= _GROUP and _has_many_zeros(x)):
            return "it is not one long row of floats from a ReLU"
        is_finite = weights.is_constant and np.isfinite(weights.array).all()
        return super().limitation(node) or (None if is_finite else "a zero times one of its weights is not zero")

    def panel_shape(self, node: Node, rows: range) -> tuple[int, int]:
        vectors = ceil_div(node.output.type.size, self.isa.lanes)
        return 1, even_width(vectors, self.isa.registers - 2) * self.isa.lanes

    def write(self, f: Function) -> str:
        products, depth = Products(self.isa, F32, F32).writing_to(f.unit), f.node.inputs[0].type.size
        x, (_, block) = f.reads("x", f.node.inputs[0]), self.panel_shape(f.node, f.run.rows)
        f.include("nonzeros.h")
        self.declare_tables(f, products)
        for run in blocks_of(f.node.output.type.size, block):
            vectors, width = run.vectors(products.lanes), round_up(run.width, products.lanes)
            with f.shared_loop("channel", run.starts) as channel:
                starts = [products.dialect.load(F32, "bias", channel + offset) for offset, _ in vectors]
                f.row([f"vf32 {accumulator(0, vector)} = {start};" for vector, start in enumerate(starts)])
                for group in blocks_of(depth, _GROUP):
                    with f.loop("first", group.starts, scoped=False) as first:
                        marks = f"nonzero_bits({address(x, first)}, {group.width})"
                        with f.block(f"for (uint64_t left = {marks}; left; left &= left - 1)"):
                            f.line(f"const int k = {first + Index.of('lowest_bit(left)')};")
                            f.line(products.declare_weights("w", "weights", channel * depth + Index.of("k") * width))
                            loads = [products.load_weights("w", ZERO, offset) for offset, _ in vectors]
                            product_step(f, products, {0: products.splat_input(x, Index.of("k"))}, loads)
                for vector, (offset, count) in enumerate(vectors):
                    store_result(f, products.dialect, accumulator(0, vector), channel + offset, channel + offset, count)
        return f"the inputs that are not zero, by {min(block, f.node.output.type.size)} channels"
