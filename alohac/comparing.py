"""How two streams of tensors differ."""

import math
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.golden import finite_peak
from alohac.ir.types import Array, widened


@dataclass
class Difference:
    largest: float = 0.0
    peak: float = 0.0
    same_top: int = 0

    def add(self, got: Array, expected: Array) -> None:
        got, expected = widened(got), widened(expected)
        if got.shape != expected.shape:  # of an output that varies in length
            self.largest = math.inf
        if got.shape != expected.shape or not got.size:
            return
        wide = expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            equal = (got == expected) | ((got != got) & (expected != expected))
            errors = np.where(equal, 0, np.nan_to_num(np.abs(got - wide), nan=np.inf, posinf=np.inf))
        # Two 64-bit integers can differ and still be the same float.
        self.largest = max(self.largest, float(errors.max()), float(got.dtype.kind != "f" and not equal.all()))
        self.peak = max(self.peak, finite_peak(wide))
        self.same_top += bool(got.argmax() == expected.argmax())

    @property
    def relative(self) -> float:
        return self.largest / max(self.peak, 1e-30)
