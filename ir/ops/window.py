"""The sliding-window geometry that convolutions and pools share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.errors import require
from alohac.ir.types import Array, Ints


@dataclass(frozen=True)
class Axis:
    """A window's travel along one spatial axis."""

    size: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.span) // self.stride + 1

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.before == 0 and self.outputs == self.size and self.is_contiguous

    @property
    def is_padded(self) -> bool:
        """Whether any window reaches beyond the input."""
        return self.before > 0 or self.position(self.outputs - 1, self.taps - 1) >= self.size

    @property
    def is_contiguous(self) -> bool:
        return self.stride == 1 or self.outputs == 1

    def position(self, output: int, tap: int) -> int:
        """The input index under a tap; outside `range(size)` in the padding."""
        return output * self.stride + tap * self.dilation - self.before

    def inputs_under(self, outputs: range) -> range:
        first, end = max(0, self.position(outputs[0], 0)), min(self.size, self.position(outputs[-1], self.taps - 1) + 1)
        return range(first, end) if first < end else range(0)

    def part(self, outputs: range) -> tuple[range, "Axis"]:
        """The inputs that some outputs need, and the window's travel over only those."""
        inputs, end = self.inputs_under(outputs), self.position(outputs[-1], self.taps - 1) + 1
        return inputs, replace(
            self, size=len(inputs), before=inputs.start - self.position(outputs[0], 0), after=end - inputs.stop
        )

    def taps_inside(self, output: int) -> range:
        """The taps that fall on the input, not on its padding."""
        start = self.position(output, 0)
        first = max(0, -(start // self.dilation))
        return range(first, max(first, min(self.taps, (self.size - 1 - start) // self.dilation + 1)))


def window_axes(sizes: Ints, taps: Ints, strides: Ints, dilations: Ints, pads: Ints) -> tuple[Axis, ...]:
    """Empty attributes mean their defaults; `pads` lists every axis' start, then every axis' end."""
    rank = len(sizes)
    require(1 <= rank <= 3, f"takes 1 to 3 spatial axes, not {rank}")
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    require(
        len(taps) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank,
        f"kernel, strides, dilations and pads must describe {rank} spatial axes",
    )
    require(min(*taps, *strides, *dilations) >= 1, "kernel sizes, strides and dilations must be positive")
    require(min(pads) >= 0, "pads must not be negative")
    axes = tuple(map(Axis, sizes, taps, strides, dilations, pads[:rank], pads[rank:]))
    require(all(axis.outputs >= 1 for axis in axes), f"the window is larger than the padded input {list(sizes)}")
    return axes


def tap_views(x: Array, axes: Sequence[Axis], fill: float) -> Iterator[Array]:
    """For each tap in row-major order, what it sees of channels-last `x` at every output position."""
    if any(axis.before or axis.after for axis in axes):
        shape = (len(x), *(axis.before + axis.size + axis.after for axis in axes), x.shape[-1])
        padded = np.full(shape, fill, x.dtype)
        padded[:, *(slice(axis.before, axis.before + axis.size) for axis in axes)] = x
        x = padded
    reaches = [
        [
            slice(start, start + (axis.outputs - 1) * axis.stride + 1, axis.stride)
            for start in range(0, axis.span, axis.dilation)
        ]
        for axis in axes
    ]
    return (x[:, *reach] for reach in itertools.product(*reaches))
