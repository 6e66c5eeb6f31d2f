"""Rounds a layer's weights to integers whose sums cannot overflow."""

import itertools
from dataclasses import dataclass

import numpy as np

from alohac.ir.formats import Format
from alohac.ir.types import I8, I16, Array, DType

MAX_SUM = 2**31 - 1
_CLIPPINGS = np.linspace(1, 0.4, 13)  # of the largest weight
_MU = 31
_DAMPING = 0.01
_PIECE = 2**22  # weights that are worked on at a time, in float64
_BATCH = 64  # columns whose errors reach the later ones in one matrix product


@dataclass(frozen=True)
class Grid:
    """What weights are rounded to: a step for each output channel, or Qm.n's one power of two."""

    bits: int
    power_of_two: bool = False
    companded: bool = False  # then its 255 levels are those of `_companded`

    @property
    def highest(self) -> int:
        return 32767 if self.companded else (1 << self.bits - 1) - 1

    @property
    def dtype(self) -> DType:
        return I16 if self.highest > 127 else I8

    def nearest(self, steps: Array) -> Array:
        if self.companded:
            return _companded(steps)
        return np.asarray(np.clip(np.rint(steps), -self.highest - (self.bits == 4), self.highest))


def _companded(steps: Array) -> Array:
    """The mu-law of telephony. Most weights are small, and channels of small weights keep their precision."""
    codes = np.rint(np.log1p(_MU * np.minimum(np.abs(steps) / 32767, 1)) * (127 / np.log1p(_MU)))
    return np.asarray(np.sign(steps) * np.rint(np.expm1(codes * (np.log1p(_MU) / 127)) * (32767 / _MU)))


@dataclass(frozen=True)
class Moments:
    """Of the inputs of a layer's sums. Long sums keep only blocks on the diagonal of their covariance."""

    means: Array  # [groups, inputs]
    covariances: list[Array]  # each [groups, block, block]

    @property
    def variances(self) -> Array:
        return np.concatenate([np.diagonal(block, axis1=1, axis2=2) for block in self.covariances], axis=1)

    def mean_sums(self, weights: Array) -> Array:
        """For each output. Unlike a matrix product, `einsum` makes no float64 copy of the weights."""
        grouped = weights.reshape(len(self.means), -1, self.means.shape[1])
        return np.asarray(np.einsum("goi,gi->go", grouped, self.means, dtype=np.float64).reshape(-1))


def largest_sums(integers: Array, x: Format) -> Array:
    """For each output channel, the largest size that any input can give its sum."""
    rows = integers.reshape(len(integers), -1)
    positive, negative = (np.abs(pick(rows, 0).sum(axis=1, dtype=np.float64)) for pick in (np.maximum, np.minimum))
    above, below = x.high - x.zero_point, x.zero_point - x.low
    return np.asarray(np.maximum(positive * above + negative * below, positive * below + negative * above))


def data_bits(rows: Array, weight_bits: int) -> int:
    """The bits of a 16-bit input that leave room in a 32-bit sum for the weights' bits, or for as many again."""
    magnitudes = np.abs(rows.reshape(len(rows), -1))
    shared = 33 - np.log2(max(1.0, magnitudes.sum(axis=1).max() / max(magnitudes.max(), 1e-30)))
    return int(min(16, max(shared - weight_bits, shared / 2 + 1)))


def _pieces(weights: Array) -> list[slice]:
    """Of the last axis."""
    width = max(1, _PIECE * weights.shape[-1] // weights.size)
    return [slice(first, first + width) for first in range(0, weights.shape[-1], width)]


def _least_error_steps(weights: Array, grid: Grid, importance: Array) -> Array:
    """[groups, outputs, 1]. Clipping the largest weights makes the steps of all the others finer."""
    peaks = np.maximum(weights.max(axis=2), -weights.min(axis=2))[..., None].astype(np.float64)
    peaks = np.maximum(peaks, max(peaks.max() * 2.0**-24, 1e-20))  # an unused channel still needs a step
    candidates: list[Array]
    if grid.power_of_two:
        covering = np.full_like(peaks, 2.0 ** np.ceil(np.log2(peaks.max() / grid.highest)))
        candidates = [covering / 2**finer for finer in range(1 if grid.bits == 16 else 5)]
    else:
        candidates = [peaks * clipping / grid.highest for clipping in _CLIPPINGS[: None if grid.bits == 4 else 1]]
    if len(candidates) == 1:
        return candidates[0]
    errors = np.zeros((len(candidates), *peaks.shape))
    for piece, (total, s) in itertools.product(_pieces(weights), zip(errors, candidates, strict=True)):
        part = weights[..., piece]
        total += ((grid.nearest(part / s) * s - part) ** 2 * importance[..., piece]).sum(axis=2, keepdims=True)
    if grid.power_of_two:
        return candidates[int(errors.sum(axis=(1, 2, 3)).argmin())]
    return np.asarray(np.take_along_axis(np.array(candidates), errors.argmin(axis=0)[None], axis=0)[0])


def _compensated(steps: Array, covariance: Array, grid: Grid) -> Array:
    """Rounds column by column, and lets the columns that are left make up for each error, as GPTQ does."""
    size, variances = covariance.shape[1], np.diagonal(covariance, axis1=1, axis2=2)
    order = np.argsort(-variances.mean(axis=0), kind="stable")  # the columns that matter most get the most help
    damping = _DAMPING * variances.mean(axis=1) + 1e-30
    damped = covariance[:, order][:, :, order] / damping[:, None, None] + np.eye(size)
    factor = np.linalg.cholesky(np.linalg.inv(damped)).transpose(0, 2, 1)
    factor = factor / np.diagonal(factor, axis1=1, axis2=2)[:, :, None]
    columns = np.ascontiguousarray(steps.transpose(0, 2, 1)[:, order])
    for first in range(0, size, _BATCH):
        end = min(first + _BATCH, size)
        errors = np.empty_like(columns[:, first:end])
        for index in range(first, end):
            done = index - first
            wanted = columns[:, index] - (factor[:, None, first:index, index] @ errors[:, :done])[:, 0]
            columns[:, index] = grid.nearest(wanted)
            errors[:, done] = wanted - columns[:, index]
        columns[:, end:] -= factor[:, first:end, end:].transpose(0, 2, 1) @ errors
    return np.asarray(columns[:, np.argsort(order)].transpose(0, 2, 1))


def _with_balanced_rows(errors: Array) -> Array:
    """The steps of -1, 0 or 1 that bring the sum of each row of rounding errors within a half, at the least cost."""
    excess = np.rint(errors.sum(axis=-1, keepdims=True))
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), axis=-1, kind="stable"), axis=-1)
    return np.asarray(-np.sign(excess) * (ranks < np.abs(excess)))


def balanced_rounding(steps: Array) -> Array:
    """Rounds [outputs, *taps, inputs] without data, so that the errors cancel over each kernel and each output.

    Neighbouring pixels are alike and activations have a mean, so those sums of errors do the most harm.
    """
    kernels = steps.reshape(len(steps), -1, steps.shape[-1]).transpose(0, 2, 1)
    whole = np.rint(kernels)
    whole += _with_balanced_rows(whole - kernels)
    errors = whole - kernels
    flips = _with_balanced_rows(errors.sum(axis=-1))[..., None]
    whole += flips * (np.arange(kernels.shape[-1]) == (errors * -flips).argmax(axis=-1)[..., None])
    return np.asarray(whole.transpose(0, 2, 1).reshape(steps.shape))


def _rounded(weights: Array, steps: Array, grid: Grid, moments: Moments | None) -> Array:
    integers, first = np.empty(weights.shape, grid.dtype), 0
    for piece in () if moments else _pieces(weights):
        integers[..., piece] = grid.nearest(weights[..., piece] / steps)
    for covariance in moments.covariances if moments else ():
        block = slice(first, first := first + covariance.shape[1])
        integers[..., block] = _compensated(weights[..., block] / steps, covariance, grid)
    return integers


def round_weights(weights: Array, grid: Grid, x: Format | None, moments: Moments | None = None) -> tuple[Array, Array]:
    """Integers like `weights` [outputs, ...], and each output's step. With `x`, the sums fit 32 bits."""
    grouped = weights.reshape(len(moments.means) if moments else 1, -1, weights[0].size)
    variances = moments.variances[:, None] if moments else np.ones(grouped.shape[-1])
    steps = _least_error_steps(grouped, grid, variances + _DAMPING * variances.mean() + 1e-30)
    for helpers in (None, moments):  # the cheap rounding finds the steps, and then the good one rarely changes them
        while True:
            integers = _rounded(grouped, steps, grid, helpers)
            excess = largest_sums(integers.reshape(len(weights), -1), x) / MAX_SUM if x else np.zeros(1)
            if excess.max() <= 1:
                break
            steps = steps * (2 if grid.power_of_two else np.where(excess > 1, excess * 1.03, 1).reshape(steps.shape))
    return integers.reshape(weights.shape), steps.reshape(-1)
