"""The loops of one strided copy."""

import math
from typing import TypeAlias

from alohac.backends.emit.code import Code, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import Dimension, blocks_of, collapsed, each_vector, nest
from alohac.ir.ops.movement import Copy
from alohac.ir.types import F32, DType, ceil_div

Position: TypeAlias = tuple[str, Index]  # a pointer, and an index from it

_INLINE_BYTES = 16
_TILE = 16  # elements on a side of a transposed tile
_SQUARE = 4  # on a side of what `transpose_square` moves
_PLANE_RUN = 64
_MAX_VECTORS = 64  # in a run that is moved without the C library


def memcpy_work(nbytes: int) -> Work:
    """A short one becomes a few loads and stores, of single bytes if its length is odd."""
    pieces = nbytes if nbytes % 2 else nbytes / 4
    return Work(scalar=2 + pieces, round=1) if nbytes <= _INLINE_BYTES else Work(memcpy=1, byte=nbytes)


def _dimensions(copy: Copy) -> tuple[list[Dimension], Dimension | None, Dimension]:
    """The outer ones, that along which a transposed source is contiguous, and the innermost."""
    *outer, inner = collapsed(copy.shape, [copy.source_strides, copy.target_strides])
    across = next((d for d in outer if d.strides[0] == 1), None) if inner.strides != (1, 1) else None
    if across:
        outer.remove(across)
    return outer, across, inner


def _has_fast_floats(isa: InstructionSet | None, dtype: DType) -> bool:
    return bool(isa and isa.shuffles and dtype == F32)


def _is_in_squares(isa: InstructionSet | None, dtype: DType, across: Dimension, inner: Dimension) -> bool:
    return _has_fast_floats(isa, dtype) and inner.strides[1] == 1 and min(across.size, inner.size) >= _SQUARE


def _interleaves(isa: InstructionSet | None, across: Dimension, inner: Dimension) -> bool:
    """Whether a few long planes become the channels of pixels."""
    is_dense = (across.strides[1], inner.strides[1]) == (inner.size, 1)
    return bool(isa and isa.shuffles and is_dense and inner.size <= _SQUARE and across.size >= _PLANE_RUN)


def _is_in_vectors(isa: InstructionSet, dtype: DType, inner: Dimension) -> bool:
    is_short = isa.lanes <= inner.size <= _MAX_VECTORS * isa.lanes
    return _has_fast_floats(isa, dtype) and inner.strides == (1, 1) and is_short


def copy_work(copy: Copy, dtype: DType, isa: InstructionSet | None) -> Work:
    (_, across, inner), size, work = _dimensions(copy), math.prod(copy.shape), Work()
    if isa and _is_in_vectors(isa, dtype, inner):
        return work.add(size // inner.size * ceil_div(inner.size, isa.lanes), float_load=1, float_store=1, round=1)
    if inner.strides == (1, 1):
        return work.add(size // inner.size, memcpy_work(inner.size * dtype.itemsize))
    if across and _is_in_squares(isa, dtype, across, inner):
        return work.add(size / _SQUARE, float_load=1, float_op=2, float_store=1, round=1 / _SQUARE)
    work.add(size, scalar=2).loop(size // inner.size, inner.size)
    return work


def write_copy(
    f: Function, isa: InstructionSet | None, dtype: DType, copy: Copy, source: Position, target: Position
) -> None:
    (x, x_start), (y, y_start), (outer, across, inner) = source, target, _dimensions(copy)
    in_squares = across and _is_in_squares(isa, dtype, across, inner)
    in_planes = across and not in_squares and _interleaves(isa, across, inner)
    if across and not (in_squares or in_planes) and inner.size <= _TILE:
        (*outer, _), across = collapsed(copy.shape, [copy.source_strides, copy.target_strides]), None
    with nest(f, outer, 2, "c") as (read, written):
        source, target = (x, x_start + read + copy.source_offset), (y, y_start + written + copy.target_offset)
        if across and in_squares:
            _squares(f, across, inner, source, target)
        elif across and in_planes:
            _planes(f, dtype, across, inner, source, target)
        elif inner.strides != (1, 1):
            _elements(f, across or Dimension(1, (0, 0)), inner, source, target)
        elif isa and _is_in_vectors(isa, dtype, inner):
            f.include(isa.header)
            for index, count in each_vector(f, "j", inner.size, isa.lanes):
                index += count - isa.lanes  # the last vector overlaps the one before
                f.line(f"vf32_store({address(y, target[1] + index)}, vf32_load({address(x, source[1] + index)}));")
        else:
            f.line(f"memcpy({address(*target)}, {address(*source)}, {inner.size} * sizeof *{y});")


def _elements(f: Function, across: Dimension, inner: Dimension, source: Position, target: Position) -> None:
    """A transpose reads down columns. Taking a few at a time keeps their cache lines until they are used up."""
    for run in blocks_of(inner.size, _TILE if across.size > 1 else inner.size):
        with (
            f.shared_loop("first", run.starts, scoped=False) as first,
            f.loop("j", range(across.size), scoped=False) as j,
            f.loop("k", range(run.width), scoped=False) as k,
        ):
            read, written = (j * a + (first + k) * b for a, b in zip(across.strides, inner.strides, strict=True))
            f.line(f"{target[0]}[{target[1] + written}] = {source[0]}[{source[1] + read}];")


def _planes(f: Function, dtype: DType, across: Dimension, inner: Dimension, source: Position, target: Position) -> None:
    """Compilers turn a fixed count between pointers that cannot overlap into shuffles. The last run overlaps."""
    body, c_type = Code(), C_TYPES[dtype]
    with body.loop("i", range(_PLANE_RUN)) as i:
        body.row([f"to[{i * inner.size + k}] = from[{i + k * inner.strides[0]}];" for k in range(inner.size)])
    parameters = f"{c_type} *restrict to, const {c_type} *restrict from"
    helper = f.unit.define_helper("interleave", "void", parameters, "\n".join(body.lines))
    for first, count in each_vector(f, "first", across.size, _PLANE_RUN, shared=True):
        first += count - _PLANE_RUN
        f.line(
            f"{helper}({address(target[0], target[1] + first * inner.size)}, {address(source[0], source[1] + first)});"
        )


def _squares(f: Function, across: Dimension, inner: Dimension, source: Position, target: Position) -> None:
    """As `_elements`. Where a size is not a multiple, the last square overlaps the one before."""
    f.include("transpose.h")
    for run in blocks_of(inner.size, _TILE):
        with f.shared_loop("first", run.starts, scoped=False) as first:
            for j, rows in each_vector(f, "j", across.size, _SQUARE):
                for k, columns in each_vector(f, "k", run.width, _SQUARE):
                    down, along = j + (rows - _SQUARE), first + k + (columns - _SQUARE)
                    read, written = (down * a + along * b for a, b in zip(across.strides, inner.strides, strict=True))
                    to, origin = address(target[0], target[1] + written), address(source[0], source[1] + read)
                    f.line(f"transpose_square({to}, {across.strides[1]}, {origin}, {inner.strides[0]});")
