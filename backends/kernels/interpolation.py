"""The matrices of Winograd's method along one axis, derived from the points at which polynomials are evaluated.

A few results of a filter are `collect @ ((spread @ inputs) * (weigh @ taps))`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from alohac.ir.types import Array, ceil_div

# The points are 0, pairs of opposite sign, and infinity if their number is even. These are by the number of pairs.
_PAIRS = (), (1,), (1, 2), (0.5, 1, 2)
_WHOLE_TAPS = 3  # more would take transformed bytes beyond 16 bits
_WHOLE_GROWTH = 15  # of a weight along one axis, which is what 16 bits allow along two


@dataclass(frozen=True, eq=False)
class Transform:
    spread: Array  # [points, inputs]
    weigh: Array  # [points, taps]
    collect: Array  # [results, points]
    gain: int = 1  # whole numbers give so many times the results

    @property
    def side(self) -> int:
        return len(self.collect)

    @property
    def points(self) -> int:
        return len(self.spread)

    @property
    def span(self) -> int:
        return int(self.spread.shape[1])


@dataclass(frozen=True)
class _Point:
    spread: Array
    weigh: Array
    collect: Array
    divisor: float = 1


def _points(side: int, taps: int, pairs: tuple[tuple[float, ...], ...]) -> list[_Point]:
    """Lagrange's interpolation, transposed. A single tap needs none."""
    count = side + taps - 1
    if taps == 1:
        return [_Point(row, np.ones(1), row) for row in np.eye(side)]
    finite = [0, *(sign * size for size in pairs[(count - 1) // 2] for sign in (1, -1))]

    def polynomial(roots: list[float]) -> Array:
        return np.pad(np.atleast_1d(np.poly(roots))[::-1], (0, count - 1 - len(roots)))

    points = []
    for at in finite:
        others, powers = [other for other in finite if other != at], float(at) ** np.arange(count)
        points.append(_Point(polynomial(others), powers[:taps], powers[:side], math.prod(at - x for x in others)))
    if len(finite) < count:
        points.append(_Point(polynomial(finite), np.eye(taps)[-1], np.eye(side)[-1]))
    return points


def _weight_factor(point: _Point, gain: int) -> int:
    """As much of a point's whole factor as its weights have room for. The rest is left to `collect`."""
    factor, room = gain // int(point.divisor), int(_WHOLE_GROWTH // np.abs(point.weigh).sum())
    return next(part for part in range(room, 0, -1) if not factor % part) * (1 if factor > 0 else -1)


@lru_cache(maxsize=256)
def transform_of(side: int, taps: int, stride: int, is_whole: bool) -> Transform | None:
    """None if it needs more points than are accurate, or than keep numbers whole and small.

    Taps that lie a stride apart are a filter of their own, whose results add to those of the others.
    """
    phases = [range(first, taps, stride) for first in range(min(stride, taps))]
    longest, pairs = (_WHOLE_TAPS, _PAIRS[:-1]) if is_whole else (taps, _PAIRS)
    pieces = [
        phase[longest * number : longest * (number + 1)]
        for phase in phases
        for number in range(ceil_div(len(phase), longest))
    ]
    if side + len(pieces[0]) - 1 > 2 * len(pairs):
        return None
    placed = [(piece, point) for piece in pieces for point in _points(side, len(piece), pairs)]
    gain = math.lcm(*(int(point.divisor) for _, point in placed)) if is_whole else 1
    spread, weigh = np.zeros((len(placed), (side - 1) * stride + taps)), np.zeros((len(placed), taps))
    collect = np.zeros((side, len(placed)))
    for number, (piece, point) in enumerate(placed):
        factor = _weight_factor(point, gain) if is_whole else 1 / point.divisor
        spread[number, piece.start + stride * np.arange(len(point.spread))] = point.spread
        weigh[number, piece] = point.weigh * factor
        collect[:, number] = point.collect * (gain / point.divisor / factor if is_whole else 1)
    return Transform(spread, weigh, collect, gain)


@lru_cache(maxsize=1024)
def overhang(transform: Transform, outputs: int) -> tuple[int, Array]:
    """Where tiles reach beyond the results, some points only serve what nobody wants.

    Returns how far before the results the tiles best start, and which [tiles, points] are then needed.
    """
    side, choices = transform.side, []
    for before in range(-outputs % side + 1):
        is_wanted = np.pad(np.ones(outputs), (before, -outputs % side - before)).reshape(-1, side)
        choices.append((before, is_wanted @ abs(transform.collect) > 0))
    return min(choices, key=lambda choice: choice[1].sum())
