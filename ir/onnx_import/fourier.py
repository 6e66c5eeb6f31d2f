"""The discrete Fourier transform, factorised into small dense layers with twiddle factors between them.

Signals are [rows, parts, length], with one part if they are real, and else two: the real and the imaginary.
"""

import math

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.expr import Operand, X, Y, Z
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.shapes import flipped, pick
from alohac.ir.ops import Pad
from alohac.ir.types import I64, Array, TensorType

_MAX_RADIX = 32  # a complex layer of this length has 16 KiB of weights
_MAX_PRIME = 64  # a larger factor costs more as one layer than as a convolution


def with_length(b: Builder, x: Value, axis: int, length: int) -> Value:
    """Cut, or filled up with zeros."""
    if length <= x.shape[axis]:
        return b.take(x, axis, 0, length)
    none = (0,) * x.type.rank
    return b.apply(Pad(none, replaced(none, axis, length - x.shape[axis])), x)


def _roots(exponents: Array, length: int, sign: int) -> Array:
    """Powers of a root of unity. Those on the axes are exact, so that a bin that must be real is."""
    roots = np.exp(sign * 2j * np.pi * (exponents % length) / length)
    return np.asarray(np.where(4 * exponents % length, roots, roots.round()))


def _rotated(b: Builder, x: Value, factors: Array) -> Value:
    """x [..., parts, length] times complex factors [..., length]."""
    if x.shape[-2] == 1:
        return b.map(X * Y, x, constant(np.stack([factors.real, factors.imag], -2), x.dtype))
    cosines, sines = factors.real[..., None, :], np.stack([-factors.imag, factors.imag], -2)
    tables = constant(cosines, x.dtype), constant(sines, x.dtype)
    return b.map(X * Z + Y * Operand(3), x, flipped(b, x, x.type.rank - 2), *tables)


def _layer(b: Builder, x: Value, bins: int, sign: int, interleaves: bool) -> Value:
    """The first bins of x [..., parts, length], as [..., 2, bins], or as [..., bins, 2] if it `interleaves`."""
    *rows, parts, length = x.shape
    roots = _roots(np.outer(np.arange(length), np.arange(bins)), length, sign)
    by_part = np.concatenate([roots, 1j * roots][:parts])
    matrix = np.stack([by_part.real, by_part.imag], 2 if interleaves else 1)
    flat = b.reshape(x, (math.prod(rows), parts * length))
    return b.reshape(
        matrix_product(b, flat, constant(matrix.reshape(len(matrix), -1), x.dtype)), (*rows, *matrix.shape[1:])
    )


def _radix(length: int) -> int | None:
    """The length of the first layer, or None if a prime factor is too large. Layers of equal length cost least."""
    rest = length
    for factor in range(2, _MAX_PRIME):
        while rest % factor == 0:
            rest //= factor
    if rest > 1:
        return None
    layers = next(count for count in range(1, 32) if _MAX_RADIX**count >= length)
    divisors = [size for size in range(2, _MAX_PRIME) if length % size == 0]
    return min(divisors, key=lambda size: abs(math.log(size**layers / length) - 0.01), default=1)


def _scrambled(b: Builder, x: Value, sign: int) -> tuple[Value, Array]:
    """Bins as [rows, bins, 2], and the frequency of each. Of a real signal, only one of two conjugates is certain."""
    rows, parts, length = x.shape
    radix = _radix(length) or length
    bins, rest = radix if parts == 2 else radix // 2 + 1, length // radix
    if rest == 1:
        return _layer(b, x, bins, sign, interleaves=True), np.arange(bins)
    x = _layer(b, b.move_axis(b.reshape(x, (rows, parts, radix, rest)), 3, 1), bins, sign, interleaves=False)
    x = _rotated(b, x, _roots(np.outer(np.arange(rest), np.arange(bins)), length, sign))
    x, frequencies = _scrambled(b, b.reshape(b.transpose(x, (0, 3, 2, 1)), (rows * bins, 2, rest)), sign)
    return b.reshape(x, (rows, bins * rest, 2)), np.add.outer(np.arange(bins), radix * frequencies).reshape(-1)


def _by_convolution(b: Builder, x: Value, bins: int, sign: int) -> Value:
    """Bluestein's algorithm: a transform of any length is a convolution with a chirp, which may have any longer one."""
    length = x.shape[-1]
    padded = 1 << (length + bins - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    x = with_length(b, _rotated(b, x, chirp), 2, padded)
    response = np.concatenate([chirp[:bins], np.zeros(padded + 1 - length - bins), chirp[:0:-1]]).conj()
    x = _rotated(b, b.move_axis(transformed(b, x, padded, -1), 2, 1), np.fft.fft(response) / padded)
    return b.move_axis(_rotated(b, b.move_axis(transformed(b, x, bins, 1), 2, 1), chirp[:bins]), 1, 2)


def transformed(b: Builder, x: Value, bins: int, sign: int) -> Value:
    """The first `bins` as [rows, bins, 2], with `sign` in the exponent, and not normalised."""
    length = x.shape[-1]
    TensorType((length, 8), I64)  # refuses absurd lengths before their tables are made
    if _radix(length) is None:
        return _by_convolution(b, x, bins, sign)
    y, frequencies = _scrambled(b, x, sign)
    source, is_mirrored = np.empty(length, I64), np.ones(length, bool)
    source[-frequencies] = np.arange(len(frequencies))
    source[frequencies], is_mirrored[frequencies] = np.arange(len(frequencies)), False
    y = pick(b, y, 1, source[:bins])
    if not is_mirrored[:bins].any():
        return y
    return b.map(X * Y, y, constant(np.where(is_mirrored[:bins, None], [1, -1], 1), x.dtype))
