"""The reduction kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from alohac.backends.emit.code import Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Dialect, dialect_for, lanes_for
from alohac.backends.kernels.isa import InstructionSet, PricedKernel
from alohac.backends.kernels.loops import blocks_of, vector_counts
from alohac.ir.expr import Expr, Literal, X, Y, call
from alohac.ir.graph import Node
from alohac.ir.ops import Reduce
from alohac.ir.ops.reduce import ReduceKind
from alohac.ir.types import F32, DType, ceil_div, integer_range

_CHAINS = 4  # independent totals, which hide the latency of an addition
_CHUNK = 256  # terms that a float sum takes before it joins the total, which bounds its rounding error

_COMBINATIONS: dict[ReduceKind, Expr] = {
    "sum": X + Y,
    "mean": X + Y,
    "prod": X * Y,
    "max": call("max", X, Y),
    "min": call("min", X, Y),
    "peak": call("max", X, Y),
}
_ACROSS_LANES: dict[ReduceKind, str] = {
    "sum": "vf32_sum({})",
    "mean": "vf32_sum({})",
    "max": "vf32_largest({})",
    "peak": "vf32_largest({})",
    "min": "-vf32_largest(vf32_neg({}))",
}


def _term(kind: ReduceKind) -> Expr:
    return call("abs", X) if kind == "peak" else X


def identity(kind: ReduceKind, dtype: DType) -> float:
    if kind not in ("max", "min"):
        return int(kind == "prod")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else integer_range(dtype)
    return low if kind == "max" else high


@dataclass(frozen=True)
class ReduceKernel(PricedKernel[Reduce]):
    name = "reduce"
    streams = True
    operator = Reduce

    def limitation(self, node: Node) -> str | None:
        dtype = node.output.dtype
        if dtype.kind == "b" or (dtype.kind != "f" and self.op(node).kind == "mean"):
            return f"it cannot take the {self.op(node).kind} of {dtype}"
        return None

    def _step(self, node: Node) -> tuple[InstructionSet | None, Expr]:
        """The instruction set, if the layout lets it help, and what takes a term into a total."""
        op = self.op(node)
        vectors = op.extents(node.inputs[0].shape)[2] > 1 or (op.kind in _ACROSS_LANES and node.output.dtype == F32)
        return self.isa if vectors else None, _COMBINATIONS[op.kind].substitute([X, _term(op.kind)])

    def work(self, node: Node) -> Work:
        op, x, dtype, (isa, step) = self.op(node), node.inputs[0], node.output.dtype, self._step(node)
        (outer, length, inner), lanes = op.extents(x.shape), lanes_for(isa, step, (dtype, dtype))
        work, chains = Work(call=1), ceil_div(inner, _CHAINS * lanes)
        if inner == 1 and lanes > 1:
            length = ceil_div(length, lanes)
            work.add(outer, scalar=2 * lanes).loop(outer, length // _CHAINS)
        else:
            work.loop(outer * chains, length)
        for count, partial in vector_counts(inner, lanes):
            work.add(outer * count * length, formula_work(step, (dtype, dtype), lanes))
            work.load(outer * count * length, x.dtype, partial and inner > 1)
            work.add(outer * count, divide=op.kind == "mean").store(outer * count, dtype, partial)
        return work

    def write(self, f: Function) -> str:
        op, x = self.op(f.node), f.node.inputs[0]
        outer, length, inner = op.extents(x.shape)
        dtype = f.node.output.dtype
        dialect = dialect_for(f.unit, *self._step(f.node), [dtype])
        f.reads("x", x, f.first_of_run(x))
        length = length * len(f.run.rows) // len(f.node.rows)
        f.writes("y", f.node.output)

        def term(index: Index, count: int | None) -> str:
            return dialect.apply(_term(op.kind), [dialect.load(x.dtype, "x", index, count)], [dtype])

        reduction = Reduction(f, dialect, op.kind, dtype, length, term)
        with f.loop("outer", range(outer), scoped=False) as index:
            if inner == 1 and dialect.lanes > 1:
                f.line(f"y[{index}] = {reduction.along_lanes('total', index * length)};")
            else:
                reduction.down_columns(index, inner)
        return op.kind


@dataclass(frozen=True)
class Reduction:
    f: Function
    dialect: Dialect
    kind: ReduceKind
    dtype: DType
    length: int
    load: Callable[[Index, int | None], str]  # so many terms, or a whole vector, from an index on

    def _combined(self, a: str, b: str) -> str:
        return self.dialect.apply(_COMBINATIONS[self.kind], [a, b], [self.dtype] * 2)

    @property
    def _identity(self) -> str:
        return self.dialect.literal(identity(self.kind, self.dtype), self.dtype)

    def _finished(self, total: str) -> str:
        finish = X / Literal(self.length, self.dtype) if self.kind == "mean" else X
        return self.dialect.apply(finish, [total], [self.dtype])

    def _totals(
        self, stem: str, chains: int, steps: int, term: Callable[[Index, int], str], level: int = 0
    ) -> list[str]:
        """Declares a total for each chain, and folds `term(step, chain)` into it for every step."""
        f, totals = self.f, [f"{stem}{chain}" for chain in range(chains)]
        f.row([f"{self.dialect.type(self.dtype)} {total} = {self._identity};" for total in totals])
        chunk = 1
        while self.kind in ("sum", "mean") and self.dtype.kind == "f" and steps > chunk * _CHUNK * 2:
            chunk *= _CHUNK
        for run in blocks_of(steps, chunk):
            with f.loop(f"i{level}", run.starts, scoped=chunk > 1) as first:
                if chunk == 1:
                    terms = [term(first, chain) for chain in range(chains)]
                else:

                    def later(step: Index, chain: int, first: Index = first) -> str:
                        return term(first + step, chain)

                    terms = self._totals(f"{stem}_part", chains, run.width, later, level + 1)
                f.row([f"{a} = {self._combined(a, b)};" for a, b in zip(totals, terms, strict=True)])
        return totals

    def down_columns(self, outer: Index, inner: int) -> None:
        """Each lane reduces a column of its own."""
        for run in blocks_of(inner, _CHAINS * self.dialect.lanes):
            with self.f.loop("column", run.starts) as column:
                self._columns(outer, inner, column, run.vectors(self.dialect.lanes))

    def _columns(self, outer: Index, inner: int, column: Index, vectors: list[tuple[int, int]]) -> None:
        def term(step: Index, chain: int) -> str:
            offset, count = vectors[chain]
            return self.load((outer * self.length + step) * inner + column + offset, count)

        for total, (offset, count) in zip(self._totals("total", len(vectors), self.length, term), vectors, strict=True):
            at, result = outer * inner + column + offset, self._finished(total)
            if self.f.run.rows.start:
                result = self._combined(result, self.dialect.load(self.dtype, "y", at, count))
            self.f.line(self.dialect.store(self.dtype, "y", at, result, count))

    def along_lanes(self, stem: str, start: Index) -> str:
        """The lanes share one contiguous run, and are combined by the float expression that is returned."""
        lanes = self.dialect.lanes
        width = _CHAINS * lanes
        steps, terms = self.length // width, []
        if steps:
            terms = self._totals(
                stem, _CHAINS, steps, lambda i, chain: self.load(start + i * width + chain * lanes, None)
            )
        for offset in range(steps * width, self.length, lanes):
            count = min(lanes, self.length - offset)
            loaded = self.load(start + offset, count)
            terms.append(loaded if count == lanes else f"vf32_keep_first({loaded}, {count}, {self._identity})")
        return _ACROSS_LANES[self.kind].format(self._finished(reduce(self._combined, terms)))
