"""The loops that convolutions, dense layers and pools share: they sweep a register tile over the result.

A tile is some pixels of one row by some channels. Which taps fall on padding is settled at compile time along
a row, and at run time from row to row, so nothing is ever padded or copied.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.loops import Blocks, blocks_of
from alohac.ir.graph import Value
from alohac.ir.ops.window import Axis


@dataclass(frozen=True)
class Geometry:
    images: int
    vertical: Axis
    horizontal: Axis
    inputs: int  # channels
    outputs: int
    planar: bool = False
    first_pixel: int = 0  # where x and the result start, if this is part of a layer

    @classmethod
    def of(cls, x: Value, result: Value, axes: tuple[Axis, ...], rows: range, planar: bool = False) -> "Geometry":
        """A layer that treats each pixel alone becomes one long row, so that no tile is cut at a border.

        The planes of a volume are images, so the window must not span them.
        """
        inputs, outputs = x.shape[1 if planar else -1], result.shape[-1]
        if all(axis.is_pointwise for axis in axes) and not planar:
            width = axes[-1].size if axes else 1
            return cls(1, Axis(), Axis(len(rows) * width), inputs, outputs, first_pixel=rows.start * width)
        planes, vertical, horizontal = (Axis(), Axis(), *axes)[-3:]
        return cls(x.shape[0] * planes.size, vertical, horizontal, inputs, outputs, planar)

    @property
    def column_stride(self) -> int:
        return 1 if self.planar else self.inputs

    @property
    def row_stride(self) -> int:
        return self.horizontal.size * self.column_stride

    @property
    def channel_stride(self) -> int:
        return self.vertical.size * self.horizontal.size if self.planar else 1

    @property
    def is_padded(self) -> bool:
        return self.vertical.is_padded or self.horizontal.is_padded

    @property
    def taps(self) -> int:
        return self.vertical.taps * self.horizontal.taps

    @property
    def rows(self) -> int:
        """Of the result, through all images."""
        return self.images * self.vertical.outputs

    @property
    def window_rows(self) -> int:
        """The rows of windows that fall on the input, summed over `rows`."""
        return self.images * sum(len(run.starts) * len(run.inside[0]) for run in columns_of(self.vertical, 1))


@dataclass(frozen=True)
class Columns:
    """Tiles along a row that meet the padding in the same way. `inside` is each pixel's taps on the input."""

    starts: range
    inside: tuple[range, ...]

    def tap_runs(self) -> list[tuple[range, list[int]]]:
        """Adjacent taps that the same pixels use, with those pixels."""

        def users(tap: int) -> list[int]:
            return [pixel for pixel, taps in enumerate(self.inside) if tap in taps]

        groups = itertools.groupby(range(max(taps.stop for taps in self.inside)), users)
        runs = [(list(taps), pixels) for pixels, taps in groups if pixels]
        return [(range(taps[0], taps[-1] + 1), pixels) for taps, pixels in runs]


@lru_cache(maxsize=4096)
def columns_of(axis: Axis, pixels: int) -> Sequence[Columns]:
    runs: list[Columns] = []
    start, whole = 0, range(axis.taps)
    last_whole = (axis.size + axis.before - axis.span) // axis.stride  # the last output that is clear of the end
    while start < axis.outputs:
        inside = tuple(axis.taps_inside(output) for output in range(start, min(start + pixels, axis.outputs)))
        clear = inside == (whole,) * pixels
        count = (min(last_whole + 1, axis.outputs) - start) // pixels if clear else 1
        first = runs.pop().starts.start if runs and runs[-1].inside == inside else start
        start += count * pixels
        runs.append(Columns(range(first, start, pixels), inside))
    return runs


@dataclass(frozen=True)
class Tile:
    """One position of the tile. Its code is being written inside the loops that `column` and `channel` count."""

    columns: Columns
    blocks: Blocks
    group: Index
    row: Index  # counted through all images
    column: Index
    channel: Index  # within the group

    @property
    def pixels(self) -> range:
        return range(len(self.columns.inside))


class Sweep:
    def __init__(self, f: Function, geometry: Geometry, groups: int = 1) -> None:
        self._f = f
        self.geometry = geometry
        self._groups = groups
        self._x = f.reads("x", f.node.inputs[0], geometry.first_pixel * geometry.inputs)
        self._origin = self._top = self.output_row = ZERO
        self._taps: tuple[str, str] | None = None
        self._has_rows = geometry.rows > 1
        self._ring = f.ring(f.node.inputs[0]) if self._has_rows or geometry.vertical.size > 1 else 0
        # The result and the extras start at the run's first row, so that they may lie in rings.
        self.first_result = f.first_of_run(f.node.output)

    def tiles(
        self,
        pixels: int,
        channels: int,
        begin_block: Callable[[Index, Index, int], None] | None = None,
        end_pixels: Callable[[Tile], None] | None = None,
    ) -> Iterator[Tile]:
        """With `begin_block`, channels are outermost, and it is given each block's group, first channel and width.

        Without, `end_pixels` is given the last tile of some pixels when all their channels are done.
        """
        f, geometry = self._f, self.geometry
        channel_runs = blocks_of(geometry.outputs // self._groups, channels)
        column_runs = columns_of(geometry.horizontal, pixels)
        with f.loop("group", range(self._groups), scoped=False) as group:
            for outer in channel_runs if begin_block else [None]:
                with ExitStack() as loops:
                    fixed = outer and loops.enter_context(f.shared_loop("channel", outer.starts))
                    if begin_block and outer and fixed:
                        begin_block(group, fixed, outer.width)
                    row = loops.enter_context(self._rows())
                    for columns in column_runs:
                        with f.shared_loop("column", columns.starts, scoped=bool(outer)) as column:
                            if outer and fixed:
                                yield Tile(columns, outer, group, row, column, fixed)
                                continue
                            for blocks in channel_runs:
                                with f.shared_loop("channel", blocks.starts) as channel:
                                    yield (tile := Tile(columns, blocks, group, row, column, channel))
                            if end_pixels:
                                end_pixels(tile)

    @contextmanager
    def _rows(self) -> Iterator[Index]:
        f, geometry, axis = self._f, self.geometry, self.geometry.vertical
        with ExitStack() as loops:
            row = self.output_row = self._origin = ZERO
            if self._has_rows and len(f.run.rows) == 1:
                self.output_row = Index.of(f.integer("row", f.run.rows.start))
            elif self._has_rows:
                first, end = f.integer("first_row", f.run.rows.start), f.integer("end_row", f.run.rows.stop)
                self.output_row = loops.enter_context(f.shared_loop("row", f.run.rows, bounds=(first, end)))
                row = self.output_row + Index.of(first) * -1 if f.run.is_partial else self.output_row
            if geometry.images > 1:
                self.output_row = Index.of(f"row % {axis.outputs}")
                self._origin = Index.of(f"row / {axis.outputs}") * (
                    axis.size * geometry.horizontal.size * geometry.inputs
                )
            self._top = self.output_row * axis.stride + -axis.before
            self._taps = self._vertical_taps()
            if self._ring:
                # Whole rounds are added to keep rows above the image, which are never read, from being negative.
                rows = [self._top + (tap * axis.dilation + axis.before * self._ring) for tap in range(axis.taps)]
                slots = [f"&{self._x}[(unsigned)({row}) % {self._ring} * {geometry.row_stride}]" for row in rows]
                f.line(f"const {C_TYPES[f.node.inputs[0].dtype]} *const rows[] = {{{', '.join(slots)}}};")
            yield row

    def _vertical_taps(self) -> tuple[str, str] | None:
        """The first and the end tap of this row that fall on the input, or None if all do in every row."""
        f, axis = self._f, self.geometry.vertical
        overhang = axis.position(axis.outputs - 1, axis.taps - 1) >= axis.size
        if not (axis.before or overhang):
            return None
        f.line(f"const int top = {self._top};")
        self._top = Index.of("top")

        def taps_before(position: int) -> str:
            distance = Index.of("top") * -1 + (position + axis.dilation - 1)
            return str(distance) if axis.dilation == 1 else f"({distance}) / {axis.dilation}"

        if axis.before:
            f.line(f"const int first_tap = top < 0 ? {taps_before(0)} : 0;")
        if overhang:
            f.line(f"const int end_tap = top > {axis.size - axis.span} ? {taps_before(axis.size)} : {axis.taps};")
        return "first_tap" if axis.before else "0", "end_tap" if overhang else str(axis.taps)

    def window_rows(self, tile: Tile, first_input: Index, unrolled: bool = False) -> Iterator[Index]:
        """Yields inside the loop over the window's rows, with `in` pointing at the tile's first column in each."""
        f, geometry, axis = self._f, self.geometry, self.geometry.vertical
        start = first_input + tile.column * (geometry.horizontal.stride * geometry.column_stride)
        c_type, apart = C_TYPES[f.node.inputs[0].dtype], axis.dilation * geometry.row_stride

        def row(tap: Index) -> str:
            if self._ring:
                return address(f"rows[{tap}]", start)
            return address(self._x, self._origin + self._top * geometry.row_stride + start + tap * apart)

        if not any(tile.columns.inside):
            f.row(
                [
                    f"(void){name};"
                    for name in (*(self._taps or ()), *["rows"] * bool(self._ring))
                    if name.isidentifier()
                ]
            )
        elif not unrolled:
            first, end = self._taps or ("0", str(axis.taps))
            loops = self._taps or axis.taps > 1
            with f.block(f"for (int ky = {first}; ky < {end}; ky++)") if loops else nullcontext():
                f.line(f"const {c_type} *in = {row(tap := Index.of('ky') if loops else ZERO)};")
                yield tap
        else:
            f.line(f"const {c_type} *in = {row(ZERO)};")
            for number in range(axis.taps):
                advance = f"in = {row(Index(offset=number))};" if self._ring else f"in += {apart};"
                f.row([advance] * (number > 0) + ["ALOHAC_PIN(in);"])
                guards = [f"first_tap <= {number}"] * (axis.position(0, number) < 0)
                guards += [f"end_tap > {number}"] * (axis.position(axis.outputs - 1, number) >= axis.size)
                with f.block(f"if ({' && '.join(guards)})" if guards else ""):
                    yield Index(offset=number)

    def under(self, pixel: int, tap: Index) -> Index:
        """The index from `in` of what a pixel of the tile sees under a horizontal tap."""
        axis = self.geometry.horizontal
        return (tap * axis.dilation + axis.position(pixel, 0)) * self.geometry.column_stride

    def channel_of(self, tile: Tile) -> Index:
        return tile.group * (self.geometry.outputs // self._groups) + tile.channel

    def result_index(self, tile: Tile) -> Index:
        geometry = self.geometry
        return (tile.row * geometry.horizontal.outputs + tile.column) * geometry.outputs + self.channel_of(tile)
