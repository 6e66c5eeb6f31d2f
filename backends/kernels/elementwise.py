"""The elementwise kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import dialect_for, lanes_for
from alohac.backends.kernels.isa import PricedKernel
from alohac.backends.kernels.loops import collapsed, each_vector, nest, vector_counts
from alohac.ir.builder import replaced
from alohac.ir.graph import Node
from alohac.ir.ops import Map
from alohac.ir.types import broadcast_strides


def same_as_result(node: Node) -> list[int]:
    return [index for index, value in enumerate(node.inputs) if value.type == node.output.type]


@dataclass(frozen=True)
class MapKernel(PricedKernel[Map]):
    name = "map"
    streams = True
    operator = Map

    def limitation(self, node: Node) -> str | None:
        dtypes = [value.dtype for value in node.inputs]
        unknown = {term.infer(dtypes) for term in self.op(node).expr.walk()}.difference(C_TYPES)
        return f"C has no type for {unknown.pop()}" if unknown else None

    def overwritable(self, node: Node) -> Sequence[int]:
        return same_as_result(node)

    def work(self, node: Node) -> Work:
        result, expr, dtypes = node.output, self.op(node).expr, tuple(value.dtype for value in node.inputs)
        strides = [broadcast_strides(value.shape, result.shape) for value in (*node.inputs, result)]
        *outer, inner = collapsed(result.shape, strides)
        work, lanes, runs = Work(call=1), lanes_for(self.isa, expr, dtypes), math.prod(d.size for d in outer)
        for count, partial in vector_counts(inner.size, lanes):
            work.add(runs * count, formula_work(expr, dtypes, lanes)).loop(runs, count)
            work.store(runs * count, result.dtype, partial)
            for dtype, step in zip(dtypes, inner.strides, strict=False):
                work.load(runs * count, dtype, partial and bool(step))
        return work

    def write(self, f: Function) -> str:
        inputs, result, expr = f.node.inputs, f.node.output, self.op(f.node).expr
        dtypes = [value.dtype for value in inputs]
        dialect = dialect_for(f.unit, self.isa, expr, dtypes)
        pointers = [
            f.reads(f"x{i}", x, f.first_of_run(x) if x.shape == result.shape else 0) for i, x in enumerate(inputs)
        ]
        y = f.writes("y", result, f.first_of_run(result))
        strides = [broadcast_strides(value.shape, result.shape) for value in (*inputs, result)]
        *outer, inner = collapsed(replaced(result.shape, 1, 1) if f.run.is_partial else result.shape, strides)
        with nest(f, outer, len(strides)) as starts:
            for index, count in each_vector(f, "i", inner.size, dialect.lanes, shared=True):
                operands = [
                    dialect.read(dtype, pointer, start + index * step, count, step)
                    for dtype, pointer, start, step in zip(dtypes, pointers, starts, inner.strides, strict=False)
                ]
                value = dialect.apply(expr, operands, dtypes)
                f.line(dialect.store(result.dtype, y, starts[-1] + index, value, count))
        return ""
