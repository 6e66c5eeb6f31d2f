"""The softmax kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernel import unless_float32
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import blocks_of, each_vector, vector_counts
from alohac.ir.graph import Node
from alohac.ir.ops import Softmax
from alohac.ir.types import F32, ceil_div

_CHUNK = 512  # vectors that are summed before they join the total, which bounds its rounding error


@dataclass(frozen=True)
class SoftmaxKernel(GeneratedKernel[Softmax]):
    name = "softmax"
    operator = Softmax

    def limitation(self, node: Node) -> str | None:
        return unless_float32(node)

    def overwritable(self, node: Node) -> Sequence[int]:
        return [0]

    def _shares_vectors(self, rows: int, length: int) -> bool:
        return rows > 1 and 2 * length <= self.isa.lanes

    def work(self, node: Node) -> Work:
        size, length, lanes = node.output.type.size, node.output.shape[-1], self.isa.lanes
        work, rows = Work(call=1), size // length
        if self._shares_vectors(rows, length):
            return work.add(size, scalar=10).add(ceil_div(size, lanes), exp=1, float_load=1, float_store=1, round=1)
        for count, partial in vector_counts(length, lanes):
            work.add(rows * count, float_load=3, float_store=2, float_select=1, float_op=3, exp=1, partial=5 * partial)
            work.loop(3 * rows, count)
        return work.add(rows, scalar=4 * lanes)

    def write(self, f: Function) -> str:
        x, vectors = f.node.inputs[0], Vectors(f.unit, self.isa)
        f.reads("x", x)
        f.writes("y", f.node.output)
        length = x.shape[-1]
        rows = x.type.size // length
        if self._shares_vectors(rows, length):
            _short_rows(f, vectors, rows, length)
            return "rows share vectors for their exponentials"
        with f.shared_loop("row", range(rows), scoped=False) as row:
            _one_row(f, vectors, row * length, length)
        return ""


def _one_row(f: Function, vectors: Vectors, start: Index, length: int) -> None:
    lanes = vectors.lanes

    def only(value: str, count: int, others: str) -> str:
        return value if count == lanes else f"vf32_keep_first({value}, {count}, {others})"

    f.line("vf32 largest = vf32_splat(-INFINITY), total = vf32_splat(0.0f);")
    for index, count in each_vector(f, "i", length, lanes):
        f.line(f"largest = vf32_max(largest, {only(vectors.load(F32, 'x', start + index, count), count, 'largest')});")
    f.line("largest = vf32_splat(vf32_largest(largest));")
    for run in blocks_of(length, _CHUNK * lanes):
        with f.loop("first", run.starts) as first:
            f.line("vf32 part = vf32_splat(0.0f), power;")
            for index, count in each_vector(f, "i", run.width, lanes):
                at = start + first + index
                exponent = only(f"vf32_sub({vectors.load(F32, 'x', at, count)}, largest)", count, "vf32_splat(0.0f)")
                f.line(f"power = vf32_exp({exponent});")
                f.line(vectors.store(F32, "y", at, "power", count))
                f.line(f"part = vf32_add(part, {only('power', count, 'vf32_splat(0.0f)')});")
            f.line("total = vf32_add(total, part);")
    f.line("const vf32 scale = vf32_splat(1.0f / vf32_sum(total));")
    for index, count in each_vector(f, "i", length, lanes):
        scaled = f"vf32_mul({vectors.load(F32, 'y', start + index, count)}, scale)"
        f.line(vectors.store(F32, "y", start + index, scaled, count))


def _short_rows(f: Function, vectors: Vectors, rows: int, length: int) -> None:
    with f.loop("row", range(rows)) as row:
        columns = [row * length + column for column in range(length)]
        f.line(f"float largest = x[{columns[0]}];")
        f.row([f"largest = x[{at}] > largest ? x[{at}] : largest;" for at in columns[1:]])
        f.row([f"y[{at}] = x[{at}] - largest;" for at in columns])
    for index, count in each_vector(f, "i", rows * length, vectors.lanes):
        f.line(vectors.store(F32, "y", index, f"vf32_exp({vectors.load(F32, 'y', index, count)})", count))
    with f.loop("row", range(rows)) as row:
        f.line(f"const float scale = 1.0f / ({' + '.join(f'y[{at}]' for at in columns)});")
        f.row([f"y[{at}] *= scale;" for at in columns])
