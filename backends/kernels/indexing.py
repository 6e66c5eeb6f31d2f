"""Kernels that write, order and accumulate along an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import Code, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Scalars
from alohac.backends.kernels.isa import PricedKernel
from alohac.ir.expr import Expr, Literal, X, Y, call
from alohac.ir.graph import Node
from alohac.ir.ops.cumulate import Cumulate
from alohac.ir.ops.scatter import Scatter
from alohac.ir.ops.sort import Sort
from alohac.ir.types import BOOL, DType, Ints

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _extents(shape: Ints, axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _combination(name: str, dtype: DType) -> Expr:
    if name == "logsum":  # equal operands may be infinite, and then have no difference
        apart = call("if_less", X, Y, Y, X) + call("log1p", call("exp", call("neg", call("abs", X - Y))))
        return call("where", call("equal", X, Y), X + Literal(math.log(2), dtype), apart)
    function = {"sum": "add", "prod": "mul"}.get(name, name)
    return call(_ON_BOOLS[function] if dtype == BOOL else function, X, Y)


def _combined(f: Function, name: str, a: str, b: str) -> str:
    dtype = f.node.output.dtype
    return Scalars(f.unit).apply(_combination(name, dtype), [a, b], [dtype] * 2)


@dataclass(frozen=True)
class ScatterKernel(PricedKernel[Scatter]):
    name = "scatter"
    operator = Scatter

    def overwritable(self, node: Node) -> Sequence[int]:
        return [0]

    def work(self, node: Node) -> Work:
        """The copy of x is counted, though the memory plan may save it."""
        op, (x, indices, updates) = self.op(node), node.inputs
        slices = math.prod(x.shape[: op.axis]) * indices.type.size
        each = {"byte": x.dtype.itemsize} if op.combine == "none" else {"scalar": 4}
        return Work(call=1, memcpy=1, byte=x.type.nbytes).add(slices, scalar=10).add(updates.type.size, each)

    def write(self, f: Function) -> str:
        op, (x, indices, updates) = self.op(f.node), f.node.inputs
        (outers, extent, inner), count = _extents(x.shape, op.axis), indices.type.size
        f.reads("x", x)
        f.reads("indices", indices)
        f.reads("updates", updates)
        with f.block(f"if ({f.writes('y', f.node.output)} != x)"):
            f.line(f"memcpy(y, x, {x.type.size} * sizeof *y);")
        with f.loop("outer", range(outers), scoped=False) as outer, f.loop("i", range(count), scoped=False) as index:
            f.line(f"int{max(32, 8 * indices.dtype.itemsize)}_t at = indices[{index}];")
            f.line(f"at += at < 0 ? {extent} : 0;")
            source, target = (outer * count + index) * inner, (outer * extent + Index.of("at")) * inner
            with f.block(f"if (at >= 0 && at < {extent})"):
                if op.combine == "none":
                    f.line(f"memcpy({address('y', target)}, {address('updates', source)}, {inner} * sizeof *y);")
                else:
                    with f.loop("k", range(inner), scoped=False) as k:
                        entry = f"y[{target + k}]"
                        f.line(f"{entry} = {_combined(f, op.combine, entry, f'updates[{source + k}]')};")
        return f"along axis {op.axis}"


@dataclass(frozen=True)
class CumulateKernel(PricedKernel[Cumulate]):
    name = "cumulate"
    operator = Cumulate

    def overwritable(self, node: Node) -> Sequence[int]:
        return [0]

    def work(self, node: Node) -> Work:
        dtype = node.output.dtype
        step = formula_work(_combination(self.op(node).kind, dtype), (dtype, dtype), 1)
        return Work(call=1).add(node.output.type.size, step, scalar=3, round=1)

    def write(self, f: Function) -> str:
        op, x = self.op(f.node), f.node.inputs[0]
        outers, extent, inner = _extents(x.shape, op.axis)
        f.reads("x", x)
        f.writes("y", f.node.output)
        with f.loop("outer", range(outers), scoped=False) as outer:
            start = outer * (extent * inner)
            with f.loop("i", range(inner), scoped=False) as index:
                f.line(f"y[{start + index}] = x[{start + index}];")
            if extent > 1:
                with f.loop("i", range(inner, extent * inner), scoped=False) as index:
                    at = start + index
                    f.line(f"y[{at}] = {_combined(f, op.kind, f'y[{at + -inner}]', f'x[{at}]')};")
        return f"{op.kind} along axis {op.axis}"


def _precedes(op: Sort, dtype: DType, a: str, b: str) -> str:
    """Whether the element `a` comes strictly before `b`."""
    low, high = (b, a) if op.descending else (a, b)
    return f"!({high} <= {low}) && !isnan({low})" if dtype.kind == "f" else f"{low} < {high}"


def _define_sift(f: Function, op: Sort, dtype: DType) -> str:
    """A function that sinks `index` from the place `at` of a heap, whose root is the last in order."""
    row, order, sift = f"const {C_TYPES[dtype]} *row", Code(), Code()
    order.line(f"return i < j ? {_precedes(op, dtype, 'row[j]', 'row[i]')}")
    order.line(f"             : !({_precedes(op, dtype, 'row[i]', 'row[j]')});")
    follows = f.unit.define_helper("follows", "bool", f"{row}, int32_t i, int32_t j", "\n".join(order.lines))
    with sift.block("for (int child = 2 * at + 1; child < size; at = child, child = 2 * at + 1)"):
        sift.line(f"child += child + 1 < size && {follows}(row, heap[child + 1], heap[child]);")
        with sift.block(f"if ({follows}(row, index, heap[child]))"):
            sift.line("break;")
        sift.line("heap[at] = heap[child];")
    sift.line("heap[at] = index;")
    parameters = f"{row}, int32_t *heap, int size, int at, int32_t index"
    return f.unit.define_helper("sift", "void", parameters, "\n".join(sift.lines))


@dataclass(frozen=True)
class SortKernel(PricedKernel[Sort]):
    name = "sort"
    operator = Sort

    def work(self, node: Node) -> Work:
        """Of elements in random order, about count * ln(length / count) enter the heap."""
        count, x = self.op(node).count, node.inputs[0]
        sifts = node.output.type.size * (2 + math.log(x.shape[-1] / count))
        return Work(call=1).add(x.type.size, scalar=4, round=1).add(sifts * math.log2(count), scalar=20)

    def write(self, f: Function) -> str:
        op, x = self.op(f.node), f.node.inputs[0]
        length = x.shape[-1]
        f.reads("x", x)
        f.writes("y", f.node.output)
        with f.shared_loop("outer", range(x.type.size // length), scoped=False) as outer:
            f.line(f"const {C_TYPES[x.dtype]} *row = {address('x', outer * length)};")
            (self._scan if op.count == 1 else self._heap)(f, op, outer, length)
        return f"the {op.count} {'largest' if op.descending else 'smallest'}"

    def _scan(self, f: Function, op: Sort, outer: Index, length: int) -> None:
        dtype = f.node.inputs[0].dtype
        f.row([f"{C_TYPES[dtype]} best = row[0];", "int32_t at = 0;"])
        with f.block(f"for (int i = 1; i < {length}; i++)"), f.block(f"if ({_precedes(op, dtype, 'row[i]', 'best')})"):
            f.row(["best = row[i];", "at = i;"])
        f.line(f"y[{outer}] = at;")

    def _heap(self, f: Function, op: Sort, outer: Index, length: int) -> None:
        """The result holds the best so far as a heap, which is sorted in place at the end."""
        dtype, count = f.node.inputs[0].dtype, op.count
        sift = _define_sift(f, op, dtype)
        f.line(f"int32_t *heap = {address('y', outer * count)};")
        with f.block(f"for (int i = {count - 1}; i >= 0; i--)"):
            f.line(f"{sift}(row, heap, {count}, i, i);")
        if length > count:
            with (
                f.loop("i", range(count, length), scoped=False) as index,
                f.block(f"if ({_precedes(op, dtype, f'row[{index}]', 'row[heap[0]]')})"),
            ):
                f.line(f"{sift}(row, heap, {count}, 0, {index});")
        with f.block(f"for (int size = {count - 1}; size > 0; size--)"):
            f.row(["const int32_t leaf = heap[size];", "heap[size] = heap[0];", f"{sift}(row, heap, size, 0, leaf);"])
