"""Element types that are only stored. They convert to and from one wider type, which does the arithmetic."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Storage:
    """An element takes one byte or two, with its code in the low bits."""

    dtype: np.dtype[np.generic]
    wider: np.dtype[np.generic]
    bits: int
    mantissa: int = 0
    specials: str = ""  # which codes are not numbers, as `narrow_floats.h` names them

    @property
    def limits(self) -> tuple[float, float]:
        info: Any = ml_dtypes.finfo if self.wider.kind == "f" else ml_dtypes.iinfo
        return float(info(self.dtype).min), float(info(self.dtype).max)

    @property
    def step(self) -> float:
        """The largest distance between neighbours, relative to the larger."""
        return 2.0**-self.mantissa


def _float(kind: type, bits: int, mantissa: int, specials: str) -> Storage:
    return Storage(np.dtype(kind), np.dtype(np.float32), bits, mantissa, specials)


STORAGE_BY_NAME = {
    "f16": _float(np.float16, 16, 10, "IEEE"),
    "bf16": _float(ml_dtypes.bfloat16, 16, 7, "IEEE"),
    "f8e4m3fn": _float(ml_dtypes.float8_e4m3fn, 8, 3, "FN"),
    "f8e4m3fnuz": _float(ml_dtypes.float8_e4m3fnuz, 8, 3, "FNUZ"),
    "f8e5m2": _float(ml_dtypes.float8_e5m2, 8, 2, "IEEE"),
    "f8e5m2fnuz": _float(ml_dtypes.float8_e5m2fnuz, 8, 2, "FNUZ"),
    "f8e8m0": _float(ml_dtypes.float8_e8m0fnu, 8, 0, ""),
    "f6e2m3": _float(ml_dtypes.float6_e2m3fn, 6, 3, "FINITE"),
    "f6e3m2": _float(ml_dtypes.float6_e3m2fn, 6, 2, "FINITE"),
    "f4e2m1": _float(ml_dtypes.float4_e2m1fn, 4, 1, "FINITE"),
    **{f"i{bits}": Storage(np.dtype(f"int{bits}"), np.dtype(np.int8), bits) for bits in (4, 2)},
    **{f"u{bits}": Storage(np.dtype(f"uint{bits}"), np.dtype(np.uint8), bits) for bits in (4, 2)},
}
STORAGE = {storage.dtype: storage for storage in STORAGE_BY_NAME.values()}
E8M0 = STORAGE_BY_NAME["f8e8m0"].dtype  # which has several roundings, and so is made from its bits
