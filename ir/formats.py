"""How integers stand for real numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, X, call, cast, clamp, integer
from alohac.ir.types import DTYPE_NAMES, DTYPES, F32, I32, Array, DType, integer_range

_TYPES = ("i8", "u8", "i16", "u16", "i32")


@dataclass(frozen=True)
class Format:
    """An integer q from `low` to `high` means (q - zero_point) * scale. Qm.n has the scale 2^-n and no offset."""

    type: str
    scale: float
    zero_point: int
    low: int
    high: int

    def __post_init__(self) -> None:
        require(self.type in _TYPES, f"a quantized type is one of {', '.join(_TYPES)}")
        require(1e-38 < self.scale < 1e38, f"the scale {self.scale} is not a positive, normal number")
        object.__setattr__(self, "scale", float(str(np.float32(self.scale))))
        lowest, highest = integer_range(self.dtype)
        require(lowest <= self.low <= self.zero_point <= self.high <= highest, "the zero point is out of range")

    @classmethod
    def whole(cls, dtype: DType, scale: float, zero_point: int = 0) -> "Format":
        """With every value of `dtype`."""
        return Format(DTYPE_NAMES[dtype], scale, zero_point, *integer_range(dtype))

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type]

    @property
    def real_range(self) -> tuple[float, float]:
        return (self.low - self.zero_point) * self.scale, (self.high - self.zero_point) * self.scale

    @property
    def magnitude(self) -> int:
        """The farthest that a value lies from the zero point."""
        return max(self.zero_point - self.low, self.high - self.zero_point)

    def stored_as(self, dtype: DType) -> "Format":
        """The same real numbers in another type, offset only as far as that needs."""
        lowest, highest = integer_range(dtype)
        offset = min(max(-self.zero_point, lowest - self.low), highest - self.high)
        moved = {name: getattr(self, name) + offset for name in ("zero_point", "low", "high")}
        return replace(self, type=DTYPE_NAMES[dtype], **moved)

    @property
    def quantizer(self) -> Expr:
        """As ONNX rounds: half to even. NaN gives zero."""
        steps = cast(clamp(call("round", X / self.scale), self.low - self.zero_point, self.high - self.zero_point), I32)
        shifted = steps + integer(self.zero_point) if self.zero_point else steps
        return shifted if self.dtype == I32 else cast(shifted, self.dtype)

    @property
    def dequantizer(self) -> Expr:
        return cast(cast(X, I32) - integer(self.zero_point) if self.zero_point else X, F32) * self.scale

    def quantize(self, real: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.quantizer.evaluate([real.astype(F32, copy=False)])

    def dequantize(self, integers: Array) -> Array:
        return self.dequantizer.evaluate([integers])

    def __str__(self) -> str:
        mantissa, exponent = math.frexp(np.float32(self.scale))
        if mantissa == 0.5 and self.zero_point == 0 and self.dtype.kind == "i":
            return q_notation(8 * self.dtype.itemsize, 1 - exponent)
        return f"{self.dtype.name} x{self.scale:.3g}" + (f" at {self.zero_point}" if self.zero_point else "")


def q_notation(bits: int, fraction_bits: int) -> str:
    """Qm.n, where m does not count the sign, and either may be negative."""
    return f"Q{bits - 1 - fraction_bits}.{fraction_bits}"
