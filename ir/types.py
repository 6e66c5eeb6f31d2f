"""Tensor types."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from alohac.ir.errors import IRError
from alohac.ir.storage import STORAGE, STORAGE_BY_NAME

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Ints: TypeAlias = tuple[int, ...]

DTYPES: dict[str, DType] = {
    "bool": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (4, 8)},
    **{name: storage.dtype for name, storage in STORAGE_BY_NAME.items()},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
BOOL, F32, F64 = (DTYPES[name] for name in ("bool", "f32", "f64"))
U8, I8, I16, I32, I64 = (DTYPES[name] for name in ("u8", "i8", "i16", "i32", "i64"))

# Generated code indexes with `int`.
MAX_TENSOR_BYTES = 2**31 - 1
MAX_RANK = 16


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dense row-major tensor. A change of layout is an explicit transpose in the graph."""

    shape: Ints
    dtype: DType = F32

    def __post_init__(self) -> None:
        if self.dtype not in DTYPE_NAMES:
            raise IRError(f"tensors of type {self.dtype} are not supported")
        if self.rank > MAX_RANK:
            raise IRError(f"a tensor has {self.rank} axes; the limit is {MAX_RANK}")
        if min(self.shape, default=0) < 0:
            raise IRError(f"{self} has a negative size")
        if self.nbytes > MAX_TENSOR_BYTES or (not self.size and math.prod(filter(None, self.shape)) > MAX_TENSOR_BYTES):
            raise IRError(f"{self} is too large; the limit for one tensor is 2 GiB")

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(array.shape, array.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Ints) -> "TensorType":
        return TensorType(shape, self.dtype)

    def __str__(self) -> str:
        return f"{DTYPE_NAMES[self.dtype]}[{','.join(map(str, self.shape))}]"


@lru_cache(maxsize=4096)
def dense_strides(shape: Ints) -> Ints:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Ints, to: Ints) -> Ints:
    """The strides with which a dense `shape` is read as `to`: 0 along each repeated axis."""
    shape = (1,) * (len(to) - len(shape)) + shape
    return tuple(stride * (size != 1) for size, stride in zip(shape, dense_strides(shape), strict=True))


def computed_as(dtype: DType) -> DType:
    return STORAGE[dtype].wider if dtype in STORAGE else dtype


def is_narrow_float(dtype: DType) -> bool:
    return dtype != computed_as(dtype) == F32


def widened(array: Array) -> Array:
    """In a type that has arithmetic."""
    return array.astype(computed_as(array.dtype), copy=False)


def unsigned(dtype: DType) -> DType:
    """Of the same size."""
    return DTYPES[f"u{8 * dtype.itemsize}"]


def code_type(dtype: DType) -> DType:
    """What C and files hold: the codes of a type that is only stored, and any other as it is."""
    return unsigned(dtype) if dtype in STORAGE else dtype


def integer_range(dtype: DType) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def ends_of(dtype: DType) -> tuple[float, float]:
    return (-math.inf, math.inf) if dtype.kind == "f" else (0, 1) if dtype == BOOL else integer_range(dtype)


def is_narrow(dtype: DType) -> bool:
    """Whether it is an integer type of 8 or 16 bits. Sums of these have 32."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def narrowed(array: Array) -> Array:
    """16-bit integers as bytes, if they all fit."""
    return array.astype(I8) if array.dtype == I16 and (array == array.astype(I8)).all() else array


def sum_type(dtype: DType) -> DType:
    return I32 if is_narrow(dtype) else dtype


def wrapped(array: Array, dtype: DType) -> Array:
    """Integer sums are taken in float64, which is exact and has a fast matrix product, and then wrap as in C."""
    return array.astype(dtype, copy=False) if dtype.kind == "f" else array.astype(I64).astype(dtype)


def trimmed(array: Array, axis: int, count: Array) -> Array:
    """Of an output that varies in length, the entries that are there."""
    return array[(slice(None),) * axis + (slice(int(count)),)]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def even_parts(size: int, count: int, multiple: int = 1) -> list[range]:
    """At most `count` ranges of nearly equal length that cover `range(size)`, each starting at a `multiple`."""
    units = ceil_div(size, multiple)
    count = min(count, units)
    starts = [units * part // count * multiple for part in range(count)]
    return list(map(range, starts, [*starts[1:], size]))
