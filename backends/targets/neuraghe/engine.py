"""The convolution engine: its sizes, its limits, and how it wants its weights."""

import bisect
from dataclasses import dataclass

import numpy as np

from alohac.backends.accelerated import engine_parameters, memory_sizes
from alohac.ir.architecture import Architecture
from alohac.ir.errors import InputError
from alohac.ir.types import I16, Array

DDR = "ddr"
KERNEL_SIZES = (3, 5)
STRIDES = (1, 2, 4)
MAX_SHIFT = 16
QUEUE_SLOTS = 15
_ROW_SLACK = 12
_SLOT_WORDS, _BIAS_WORD = 32, 27
_MEMORIES = (DDR, "engine_input", "engine_output", "engine_weights")


@dataclass(frozen=True)
class Engine:
    core: str
    rows: int
    columns: int
    ddr_bytes: int
    input_bytes: int
    output_bytes: int
    weight_bytes: int

    @classmethod
    def of(cls, architecture: Architecture) -> "Engine":
        core = next((core for core in architecture.accelerators if core.supports("conv", 16)), None)
        if core is None:
            raise InputError("the architecture has no accelerator with a 16-bit conv, which neuraghe needs")
        sizes = engine_parameters(core, "rows", "columns") + memory_sizes(architecture, *_MEMORIES)
        engine = cls(core.name, *sizes)
        if engine.widest_row < 2 * _ROW_SLACK:
            raise InputError(f"the memories of core {core.name!r} are too small for a single job")
        return engine

    @property
    def widest_row(self) -> int:
        """Of an input, that leaves room for the columns that fitting it to a job adds."""
        columns = range(_ROW_SLACK, 2**16)
        fitting = bisect.bisect(
            columns,
            False,
            key=lambda width: not all(self.interleaved_groups(taps, max(STRIDES), width) for taps in KERNEL_SIZES),
        )
        return fitting - 1

    def inputs_per_pass(self, taps: int) -> int:
        return self.columns * (3 if taps == 3 else 1)

    def interleaved_groups(self, taps: int, stride: int, width: int) -> int:
        """The most groups of outputs (`maxog`) that the local memories hold twice over; 0 if none fits."""
        double = 2 * I16.itemsize
        if self.inputs_per_pass(taps) * taps * width * double > self.input_bytes:
            return 0
        by_weights = self.weight_bytes // (self.rows * self.columns * _SLOT_WORDS * double)
        return min(by_weights, self.output_bytes // (self.rows * stride * width * double))

    def packed(self, weights: Array, bias: Array, interleaved: int) -> Array:
        """Weights [out, taps, taps, in] as slots: [set][input group][row][column][group in the set][word]."""
        outputs, taps, _, inputs = weights.shape
        groups, per_pass = outputs // self.rows, self.inputs_per_pass(taps)
        split = weights.reshape(groups, self.rows, taps * taps, inputs // per_pass, -1, self.columns)
        words = split.transpose(3, 1, 5, 0, 4, 2).reshape(inputs // per_pass, self.rows, self.columns, groups, -1)
        slots = np.zeros((*words.shape[:-1], _SLOT_WORDS), I16)
        slots[..., : words.shape[-1]] = words
        slots[..., _BIAS_WORD] = bias.reshape(groups, self.rows).T[:, None]
        sets = [slots[..., first : first + interleaved, :] for first in range(0, groups, interleaved)]
        return np.concatenate([part.reshape(-1) for part in sets])
