"""How a model uses the XY memories: tensors in X, tiles of other tensors in Y, and weights in the DCCM.

The two operands of a product thus never share a bank, which would halve its speed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from alohac.backends.accelerated import memory_sizes
from alohac.ir.architecture import Architecture
from alohac.ir.errors import InputError
from alohac.ir.ops.window import Axis
from alohac.ir.types import ceil_div, round_up

XCCM, YCCM, DCCM = "xccm", "yccm", "dccm"
SECTIONS = {YCCM: ".Ydata", DCCM: ".Zdata"}
_LEAST_BYTES = 1024
_WINDOW_WITHOUT_XY = 32 * 1024  # for the states of recurrent layers
_CALL_BYTES = 400  # that could be copied in the time of one more call


@dataclass(frozen=True)
class Banks:
    """Their sizes. A core without XY memory reads everything where it lies."""

    has_xy: bool
    x: int = 0
    y: int = _WINDOW_WITHOUT_XY
    dccm: int = 2**31

    @classmethod
    def of(cls, architecture: Architecture) -> "Banks":
        if not any(map(architecture.memory, (XCCM, YCCM, DCCM))):
            return cls(False)
        sizes, linked = (
            memory_sizes(architecture, XCCM, YCCM, DCCM, linked=XCCM),
            architecture.linked_memories(read_only=False),
        )
        if min(sizes) < _LEAST_BYTES or {memory.name for memory in linked} & {XCCM, YCCM, DCCM} != {XCCM}:
            raise InputError(f"each XY memory needs {_LEAST_BYTES} bytes, and of the three only {XCCM} has a section")
        return cls(True, *sizes)

    @property
    def weight_window(self) -> int:
        """Where the weights are too many, half of the DCCM keeps some, and the others pass through the rest."""
        return self.dccm // 16 * 8

    @property
    def longest_sum(self) -> int:
        """The inputs of one 16-bit result that fit the windows, beside that result or its bias."""
        return min(self.y, self.weight_window) // 2 - 4 if self.has_xy else 2**30


@dataclass(frozen=True)
class Tile:
    channels: int
    rows: int
    columns: int
    input_bytes: int  # in the window; 0 if the tensor is used where it lies
    output_bytes: int


def _sizes(whole: int) -> list[int]:
    """Those that divide it into a few equal parts, or into ever more."""
    counts = {*range(1, 9), *(round(1.4**power) for power in range(math.ceil(math.log(whole, 1.4)))), whole}
    return sorted({ceil_div(whole, count) for count in counts}, reverse=True)


@dataclass(frozen=True)
class Tiler:
    axes: tuple[Axis, ...]
    inputs: int
    outputs: int
    by_channel: bool
    element_bytes: int
    reaches_input: bool  # whether the kernel can use it where it lies
    reaches_output: bool

    def _tiles(self, most_channels: int) -> Iterator[Tile]:
        down, across = self.axes
        for channels in (size for size in _sizes(self.outputs) if size <= most_channels):
            for rows in _sizes(down.outputs):
                for columns in _sizes(across.outputs):
                    is_whole = (rows, columns) == (down.outputs, across.outputs)
                    read = [
                        a.size if is_whole else min(a.size, (n - 1) * a.stride + a.taps)
                        for a, n in ((down, rows), (across, columns))
                    ]
                    input_bytes = (channels if self.by_channel else self.inputs) * math.prod(read) * self.element_bytes
                    yield Tile(
                        channels,
                        rows,
                        columns,
                        0 if is_whole and self.reaches_input else round_up(input_bytes, 4),
                        0 if is_whole and self.reaches_output else channels * rows * columns * self.element_bytes,
                    )

    def _cost(self, tile: Tile) -> int:
        slices = ceil_div(self.outputs, tile.channels)
        parts = ceil_div(self.axes[0].outputs, tile.rows) * ceil_div(self.axes[1].outputs, tile.columns)
        loads = parts * slices if self.by_channel or parts > 1 else 1
        return loads * tile.input_bytes + parts * slices * (tile.output_bytes + _CALL_BYTES)

    def best(self, window: int, most_channels: int) -> Tile:
        """The tile that copies least."""
        return min((t for t in self._tiles(most_channels) if t.input_bytes + t.output_bytes <= window), key=self._cost)
