"""Normalisations, which finish each row while it is in the cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from alohac.backends.emit.code import Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.elementwise import same_as_result
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import collapsed, each_vector, nest, vector_counts
from alohac.backends.kernels.reduce import Reduction
from alohac.ir.expr import Call, Expr, Operand
from alohac.ir.graph import Node
from alohac.ir.ops.rowwise import Rowwise
from alohac.ir.types import F32, broadcast_strides


def _hoisted(expr: Expr, count: int, varying: set[Expr]) -> tuple[list[Expr], Expr]:
    """The largest terms that do not vary along a row, and the rest, to which they are operands from `count` on."""
    fixed: dict[Expr, Expr] = {}

    def rest(term: Expr) -> Expr:
        if not isinstance(term, Call):
            return term
        if varying.isdisjoint(term.walk()) and term.infer([F32] * count) == F32:
            return fixed.setdefault(term, Operand(count + len(fixed)))
        return Call(term.function, tuple(map(rest, term.arguments)))

    remainder = rest(expr)
    return list(fixed), remainder


def _varying(node: Node) -> set[Expr]:
    return {Operand(index) for index, value in enumerate(node.inputs) if max(value.shape[-1:], default=1) > 1}


@dataclass(frozen=True)
class RowwiseKernel(GeneratedKernel[Rowwise]):
    name = "rowwise"
    operator = Rowwise

    def limitation(self, node: Node) -> str | None:
        op = self.op(node)
        dtypes = [F32] * (len(node.inputs) + len(op.terms))
        return next(filter(None, (Vectors.refusal(expr, dtypes) for expr in (*op.terms, op.expr))), None)

    def overwritable(self, node: Node) -> Sequence[int]:
        return same_as_result(node)

    def work(self, node: Node) -> Work:
        op, lanes, length, row = self.op(node), self.isa.lanes, node.output.shape[-1], Work()
        for known, expr in enumerate((*op.terms, op.expr), len(node.inputs)):
            fixed, rest = _hoisted(expr, known, _varying(node))
            dtypes = (F32,) * (known + len(fixed))
            for term in fixed:
                row.add(1, formula_work(term, dtypes, lanes))
            for count, is_partial in vector_counts(length, lanes):
                row.add(count, formula_work(rest, dtypes, lanes), float_op=1).loop(1, count)
                row.load(count * len(_varying(node).intersection(rest.walk())), F32, is_partial)
        row.add(len(op.terms), scalar=2 * lanes)
        return Work(call=1).add(math.prod(node.output.shape[:-1]), row)

    def write(self, f: Function) -> str:
        op, result, vectors = self.op(f.node), f.node.output, Vectors(f.unit, self.isa)
        strides = [broadcast_strides(value.shape, result.shape) for value in (*f.node.inputs, result)]
        pointers, length = [f.reads(f"x{i}", x) for i, x in enumerate(f.node.inputs)], result.shape[-1]
        f.writes("y", result)
        with nest(f, collapsed(result.shape[:-1], [own[:-1] for own in strides]), len(strides), "row") as starts:
            totals: list[str] = []

            def value(expr: Expr, more: Sequence[str], index: Index, count: int | None) -> str:
                operands = [
                    vectors.read(F32, pointer, start + index * own[-1], count, own[-1])
                    for pointer, start, own in zip(pointers, starts, strides, strict=False)
                ]
                operands += [*totals, *more]
                return vectors.apply(expr, operands, [F32] * len(operands))

            for number, expr in enumerate((*op.terms, op.expr)):
                fixed, rest = _hoisted(expr, len(pointers) + number, _varying(f.node))
                names = [f"fixed{number}_{position}" for position in range(len(fixed))]
                f.row([f"const vf32 {n} = {value(t, (), Index(), None)};" for n, t in zip(names, fixed, strict=True)])
                if number == len(op.terms):
                    for index, count in each_vector(f, "i", length, vectors.lanes):
                        f.line(
                            vectors.store(
                                result.dtype, "y", starts[-1] + index, value(rest, names, index, count), count
                            )
                        )
                    continue
                reduction = Reduction(f, vectors, op.kinds[number], F32, length, partial(value, rest, names))
                total = reduction.along_lanes(f"part{number}_", Index())
                if any(Operand(len(pointers) + number) in later.walk() for later in (*op.terms, op.expr)):
                    f.line(f"const vf32 total{number} = vf32_splat({total});")
                else:
                    f.line(f"(void)({total});")
                totals.append(f"total{number}")
        return f"after the {' and the '.join(op.kinds)} of each row"
