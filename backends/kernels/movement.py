"""Kernels that move data: strided copies and look-ups."""

import math
from dataclasses import dataclass, replace

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.syntax import number
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.copying import copy_work, memcpy_work, write_copy
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.isa import PricedKernel
from alohac.backends.kernels.loops import Dimension, collapsed
from alohac.ir.builder import replaced
from alohac.ir.graph import Node
from alohac.ir.ops import Gather, Movement
from alohac.ir.ops.movement import Copy
from alohac.ir.verify import copies_are_in_place

_LONG_ROW = 256


@dataclass(frozen=True)
class CopyKernel(PricedKernel[Movement]):
    name = "copy"
    streams = True
    operator = Movement

    def work(self, node: Node) -> Work:
        """An operand that the memory plan later puts in its place is still counted."""
        op, result, work = self.op(node), node.output, Work(call=1)
        copies, itemsize = op.copies(node.input_types, result.type), result.dtype.itemsize
        if op.background is not None:
            gaps = _long_rows(copies)
            filled = result.type.size - (gaps[0].size * gaps[1].size if gaps else 0)
            work.add(gaps[0].size + 1 if gaps else 1, memcpy=1)
            # Compilers turn a loop that stores zeros into a memset.
            work.add(filled, {"scalar": 3} if op.background and itemsize > 1 else {"byte": itemsize / 2})
        for copy in copies:
            work.add(1, copy_work(copy, result.dtype, self.isa))
        return work

    def write(self, f: Function) -> str:
        node, op, result = f.node, self.op(f.node), f.node.output
        copies, size = op.copies(node.input_types, result.type), result.type.size
        in_place, first_source = copies_are_in_place(node, f.unit.module.scheduled.places), 0
        if f.run.is_partial:  # one row of a pad
            (copy,), size, rows = copies, size // result.shape[1], node.input_rows(0, f.run.rows)
            copies = [replace(copy, shape=replaced(copy.shape, 1, 1), target_offset=copy.target_offset % size)] * bool(
                rows
            )
            first_source = rows.start * copy.source_strides[1] if rows else 0
        sources = [f.reads(f"x{index}", value, first_source) for index, value in enumerate(node.inputs)]
        f.writes("y", result, f.first_of_run(result))
        if op.background is not None:
            _fill(f, op.background, copies, size)
        for copy, skipped in zip(copies, in_place, strict=False):
            if not skipped or op.background is not None:
                write_copy(f, self.isa, result.dtype, copy, (sources[copy.operand], ZERO), ("y", ZERO))
        return op.name


def _long_rows(copies: list[Copy]) -> list[Dimension]:
    """The two dimensions of a pad's interior, if it is long contiguous rows."""
    rows = [dimension for copy in copies for dimension in collapsed(copy.shape, [copy.target_strides])]
    return rows if len(rows) == 2 and rows[1].size >= _LONG_ROW and rows[1].strides == (1,) else []


def _fill(f: Function, value: float, copies: list[Copy], size: int) -> None:
    """Where a pad's rows are long, only the gaps between them are filled."""
    dtype = f.node.output.dtype

    def fill(start: Index, count: int) -> None:
        if count and dtype.itemsize == 1:
            f.line(f"memset({address('y', start)}, {int(value)}, {count});")
        elif count:
            with f.loop("i", range(count), scoped=False) as index:
                f.line(f"y[{start + index}] = {number(value, dtype)};")

    if not (rows := _long_rows(copies)):
        return fill(ZERO, size)
    first, (apart,), length = copies[0].target_offset, rows[0].strides, rows[1].size
    fill(ZERO, first)
    with f.loop("row", range(rows[0].size - 1), scoped=False) as row:
        fill(row * apart + (first + length), apart - length)
    end = first + (rows[0].size - 1) * apart + length
    return fill(Index(offset=end), size - end)


@dataclass(frozen=True)
class GatherKernel(PricedKernel[Gather]):
    name = "gather"
    operator = Gather

    def work(self, node: Node) -> Work:
        (x, indices), axis = node.inputs, self.op(node).axis
        slices = math.prod(x.shape[:axis]) * indices.type.size
        return Work(call=1).add(slices, memcpy_work(math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize), scalar=8)

    def write(self, f: Function) -> str:
        (x, indices), axis = f.node.inputs, self.op(f.node).axis
        extent, count, inner = x.shape[axis], indices.type.size, math.prod(x.shape[axis + 1 :])
        f.reads("x", x)
        f.reads("indices", indices)
        f.writes("y", f.node.output)
        with (
            f.loop("outer", range(math.prod(x.shape[:axis])), scoped=False) as outer,
            f.loop("i", range(count), scoped=False) as index,
        ):
            f.line(f"int{max(32, 8 * indices.dtype.itemsize)}_t at = indices[{index}];")
            f.line(f"at = at >= {extent} ? {extent - 1} : at >= 0 ? at : at >= {-extent} ? at + {extent} : 0;")
            source, target = (outer * extent + Index.of("at")) * inner, (outer * count + index) * inner
            f.line(f"memcpy({address('y', target)}, {address('x', source)}, {inner} * sizeof *y);")
        return f"along axis {axis}"
