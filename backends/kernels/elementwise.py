"""The elementwise kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernel import FunctionKernel
from alohac.backends.kernels.dialects import dialect_for
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import collapsed, each_vector, nest
from alohac.ir.builder import replaced
from alohac.ir.graph import Node
from alohac.ir.ops import Map
from alohac.ir.types import broadcast_strides


@dataclass(frozen=True)
class MapKernel(FunctionKernel[Map]):
    name = "map"
    streams = True
    operator = Map
    isa: InstructionSet | None

    def limitation(self, node: Node) -> str | None:
        dtypes = [value.dtype for value in node.inputs]
        unknown = {term.infer(dtypes) for term in self.op(node).expr.walk()}.difference(C_TYPES)
        return f"C has no type for {unknown.pop()}" if unknown else None

    def overwritable(self, node: Node) -> Sequence[int]:
        return [index for index, value in enumerate(node.inputs) if value.type == node.output.type]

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
                    dialect.load(dtype, pointer, start + index, count)
                    if step
                    else dialect.splat(dtype, f"{pointer}[{start}]")
                    for dtype, pointer, start, step in zip(dtypes, pointers, starts, inner.strides, strict=False)
                ]
                value = dialect.apply(expr, operands, dtypes)
                f.line(dialect.store(result.dtype, y, starts[-1] + index, value, count))
        return ""
