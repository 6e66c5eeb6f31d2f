"""The scalar functions of elementwise expressions: type rule and NumPy meaning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from alohac.ir.errors import require
from alohac.ir.storage import E8M0, STORAGE
from alohac.ir.types import BOOL, DTYPE_NAMES, DTYPES, F32, I32, I64, Array, DType, computed_as

FLOATS, INTEGERS, NUMBERS, ANY = "f", "iu", "fiu", "fiub"
BITS_AS = "bits_as_"  # before a type's name: the same bits, in that type
_ERF_REACH, _ERF_STEPS = 4, 4096  # where erf is 1 in float32, and its table's entries for each unit
_CACHED = 2**13  # elements whose temporaries stay in the cache


@dataclass(frozen=True)
class Function:
    arity: int
    kinds: str  # NumPy kinds of the arguments, which all have one type
    evaluate: Callable[..., Array]
    result: DType | None = None  # the arguments' type if None
    conditions: int = 0  # leading bool arguments
    only: DType | None = None  # the one type that it takes

    def infer(self, name: str, arguments: Sequence[DType]) -> DType:
        require(len(arguments) == self.arity, f"{name} takes {self.arity} arguments")
        conditions, values = arguments[: self.conditions], arguments[self.conditions :]
        expected = values[0] if self.only is None else self.only
        if set(conditions) - {BOOL} or set(values) != {expected} or not self.takes(expected):
            require(False, f"{name} does not take ({', '.join(DTYPE_NAMES[dtype] for dtype in arguments)})")
        return values[0] if self.result is None else self.result

    def takes(self, dtype: DType) -> bool:
        return dtype.kind in self.kinds and dtype not in STORAGE


class _Conversion(Function):
    def takes(self, dtype: DType) -> bool:
        assert self.result is not None
        is_plain = dtype not in STORAGE and self.result not in STORAGE
        return is_plain or (
            computed_as(dtype) == computed_as(self.result) in (dtype, self.result) and self.result != E8M0
        )


class _Reinterpretation(Function):
    def takes(self, dtype: DType) -> bool:
        assert self.result is not None
        return _width(dtype) == _width(self.result)


def _width(dtype: DType) -> int:
    return STORAGE[dtype].bits if dtype in STORAGE else 8 * dtype.itemsize


def _divide(a: Array, b: Array) -> Array:
    """Integers divide toward zero, as in C; a zero divisor gives zero."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _shift(left: bool, x: Array, count: Array) -> Array:
    """A count that is negative, or the type's width or more, shifts every bit out."""
    width = 8 * x.dtype.itemsize
    inside = (count >= 0) & (count < width)
    emptied = x >> (width - 1) if x.dtype.kind == "i" and not left else np.zeros((), x.dtype)
    return np.where(inside, (np.left_shift if left else np.right_shift)(x, np.where(inside, count, 0)), emptied)


def _if_less(a: Array, b: Array, then: Array, otherwise: Array) -> Array:
    return np.asarray(np.where(a < b, then, otherwise))


@cache
def _erf_table() -> Array:
    return np.array([math.erf(step / _ERF_STEPS) for step in range(_ERF_REACH * _ERF_STEPS + 1)])


def _erf(x: Array) -> Array:
    """NumPy has none. For float32, the nearest entry of a table and two terms of a Taylor series are within 1e-11."""
    if x.dtype != F32:
        return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)
    flat, result = x.reshape(-1), np.empty(x.size, F32)
    for first in range(0, x.size, _CACHED):
        part = flat[first : first + _CACHED]
        size = np.minimum(np.abs(part), _ERF_REACH, dtype=np.float64)
        steps = np.rint(np.fmin(size, _ERF_REACH) * _ERF_STEPS)  # NaN stays in `size`
        near = steps / _ERF_STEPS
        rest = size - near
        change = np.exp(-near * near) * (2 / math.sqrt(math.pi)) * rest * (1 - near * rest)
        result[first : first + _CACHED] = np.copysign(_erf_table()[steps.astype(np.intp)] + change, part)
    return result.reshape(x.shape)


def _cast(dtype: DType, x: Array) -> Array:
    """Floats truncate and saturate on the way to an integer, and NaN gives zero; integers wrap."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    low, high = x <= float(limits.min), x >= float(limits.max)
    inside = np.where(low | high | np.isnan(x), 0, x).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))


# NumPy and C have these under the same names.
LIBRARY_FUNCTIONS = (
    *("sqrt", "exp", "expm1", "log", "log1p", "floor", "ceil"),
    *(
        f"{inverse}{name}{hyperbolic}"
        for inverse in ("", "a")
        for name in ("sin", "cos", "tan")
        for hyperbolic in ("", "h")
    ),
)

FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBERS, np.add),
    "sub": Function(2, NUMBERS, np.subtract),
    "mul": Function(2, NUMBERS, np.multiply),
    "div": Function(2, NUMBERS, _divide),
    "rem": Function(2, NUMBERS, np.fmod),  # with the dividend's sign; of integers, zero for a zero divisor
    "min": Function(2, NUMBERS, np.minimum),
    "max": Function(2, NUMBERS, np.maximum),
    "neg": Function(1, NUMBERS, np.negative),
    "abs": Function(1, NUMBERS, np.abs),
    "mul_high": Function(2, NUMBERS, lambda a, b: (a.astype(I64) * b >> 32).astype(I32), only=I32),
    "shift_left": Function(2, NUMBERS, lambda a, count: a << (count & 31), only=I32),
    "shift_right": Function(2, NUMBERS, lambda a, count: a >> (count & 31), only=I32),
    "pow": Function(2, FLOATS, np.power),
    **{name: Function(1, FLOATS, getattr(np, name)) for name in LIBRARY_FUNCTIONS},
    "bit_and": Function(2, INTEGERS, np.bitwise_and),
    "bit_or": Function(2, INTEGERS, np.bitwise_or),
    "bit_xor": Function(2, INTEGERS, np.bitwise_xor),
    "bit_left": Function(2, INTEGERS, partial(_shift, True)),
    "bit_right": Function(2, INTEGERS, partial(_shift, False)),
    "sigmoid": Function(1, FLOATS, lambda x: 1 / (1 + np.exp(-x))),
    "erf": Function(1, FLOATS, _erf),
    "round": Function(1, FLOATS, np.rint),
    "if_less": Function(4, NUMBERS, _if_less),
    "less": Function(2, NUMBERS, np.less, BOOL),
    "less_equal": Function(2, NUMBERS, np.less_equal, BOOL),
    "equal": Function(2, ANY, np.equal, BOOL),
    "and": Function(2, "b", np.logical_and),
    "or": Function(2, "b", np.logical_or),
    "not": Function(1, "b", np.logical_not),
    "where": Function(3, ANY, np.where, conditions=1),
    **{name: _Conversion(1, ANY, partial(_cast, dtype), dtype) for name, dtype in DTYPES.items()},
    **{
        BITS_AS + name: _Reinterpretation(1, ANY, partial(np.ndarray.view, dtype=dtype), dtype)
        for name, dtype in DTYPES.items()
        if dtype != BOOL
    },
}
