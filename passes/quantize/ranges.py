"""Chooses a tensor's format: the one with the least squared error on what calibration saw."""

import math

import numpy as np

from alohac.ir.formats import Format
from alohac.ir.types import I8, U8, Array
from alohac.passes.quantize.scheme import Scheme
from alohac.passes.quantize.statistics import Histogram

_CLIPPINGS = np.geomspace(1, 0.1, 25)  # of each end of the range
_HEADROOM = 2  # of a 16-bit format, for samples beyond those seen; its steps are too fine to matter
_MIN_LEVELS = 16
_SMALLEST_RANGE = 1e-20


def _error(histogram: Histogram, candidates: list[Format]) -> list[float]:
    values, counts = histogram.bins()
    errors = []
    for candidate in candidates:
        clipped = values - np.clip(values, *candidate.real_range)
        rounding = np.minimum(candidate.scale**2 / 12, values**2)
        errors.append(float(counts @ np.where(clipped != 0, np.maximum(clipped**2, rounding), rounding)))
    return errors


def symmetric(peak: float, bits: int, power_of_two: bool, signed: bool = True) -> Format:
    """The finest format of `bits` bits that reaches `peak`."""
    high = 2 ** (bits - 1) - 1
    scale = max(peak, _SMALLEST_RANGE) / (high + power_of_two)
    scale = 2.0 ** math.ceil(math.log2(scale)) if power_of_two else scale
    return Format("i8" if bits <= 8 else "i16", scale, 0, (-high - 1) * signed, high)


def _affine(low: float, high: float) -> Format:
    scale = max(high - low, _SMALLEST_RANGE) / 255
    return Format.whole(I8, scale, round(-low / scale) - 128)


def _lossless(levels: Array | None) -> Format | None:
    """For data that was 8-bit before it became float, as pixels and many sensors' readings were."""
    if levels is None or len(levels) < _MIN_LEVELS:
        return None
    steps = np.rint(levels / np.diff(levels).min(), dtype=np.float64)
    span = steps[-1] - steps[0]
    scale = (float(levels[-1]) - float(levels[0])) / span
    if span > 255 or scale < _SMALLEST_RANGE or np.abs(levels / scale - steps).max() > 1e-3:
        return None
    # Spare steps go to both ends, but not below a zero that nothing went under.
    return Format.whole(I8, scale, int(-128 - steps[0] + (255 - span) // 2 * (steps[0] < 0)))


def probability_format(bits: int, power_of_two: bool) -> Format:
    return Format.whole(I8, 1 / 256, -128) if bits == 8 and not power_of_two else symmetric(1, bits, True)


def least_error_format(histogram: Histogram, bits: int, scheme: Scheme, signed: bool, clips: bool) -> Format:
    """Without `signed`, a symmetric format leaves out the negative numbers. Without `clips`, it covers all."""
    low, high = histogram.low, histogram.high
    if low == high:
        high = 1.0  # nothing is known of a tensor that was always zero
    peak = max(-low, high)
    if bits > 8:
        return symmetric(peak * _HEADROOM, bits, scheme.power_of_two, signed)
    if scheme.power_of_two:
        candidates = [symmetric(peak / 2**finer, bits, True, signed) for finer in range(5)]
        if scheme.unsigned and not signed:
            candidates = [Format.whole(U8, candidate.scale / 2) for candidate in candidates]
    elif exact := _lossless(histogram.levels):
        return exact
    else:
        lows, highs = (np.unique(end * _CLIPPINGS)[:: 1 if end < 0 else -1] for end in (low, high))
        candidates = [_affine(float(a), float(b)) for a in lows for b in highs]
    return candidates[int(np.argmin(_error(histogram, candidates))) if clips else 0]
