"""What calibration learns from samples, in memory that does not grow with their number."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from alohac.ir.graph import Graph, Node, Value
from alohac.ir.interpreter import evaluate_node, interpret_graph
from alohac.ir.ops import Dense, Linear, Recurrent
from alohac.ir.types import F32, Array, ceil_div
from alohac.passes.quantize.placement import Placement, table_of
from alohac.passes.quantize.rounding import Moments

_DROPPED_BITS = 18  # of a float, which leaves 32 bins to each power of two
_MAX_BLOCK = 1152  # columns of one covariance
_MAX_POSITIONS = 256  # that one sample adds to a layer's moments
_MAX_TABLE = 2**22  # elements of an embedding that its range is taken from
_PENDING_POSITIONS = 512  # gathered for one matrix product


class Histogram:
    """Bins follow the bits of a float, so they fit any range without knowing it first."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.is_finite = True
        self.levels: Array | None = np.zeros(1, F32)  # the distinct values and zero, while a byte could count them
        self._counts = np.zeros(2 ** (32 - _DROPPED_BITS), F32)

    def add(self, array: Array) -> None:
        low, high = float(array.min()), float(array.max())
        self.is_finite &= bool(np.isfinite(high - low))
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self.levels is not None:
            levels = np.union1d(self.levels, array)
            self.levels = levels if len(levels) <= 256 else None
        self._counts += np.bincount(array.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=len(self._counts))

    def bins(self) -> tuple[Array, Array]:
        """The middle and the count of each bin that is not empty."""
        used = np.flatnonzero(self._counts).astype(np.uint32)
        middles = (used << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(F32).astype(np.float64)
        return np.clip(middles, self.low, self.high), self._counts[used].astype(np.float64)


class _MomentSums:
    def __init__(self) -> None:
        self._count = 0
        self._pending: list[Array] = []
        self._origin: Array | None = None  # near the mean, so that float32 products do not cancel
        self._sums: Array = np.zeros(())
        self._products: list[Array] = []

    def add(self, patches: Array) -> None:
        """[groups, positions, inputs]"""
        self._pending.append(patches)
        if sum(part.shape[1] for part in self._pending) >= _PENDING_POSITIONS:
            self._flush()

    def _flush(self) -> None:
        rows = np.concatenate(self._pending, axis=1)
        self._pending.clear()
        if self._origin is None:
            self._origin = rows.mean(axis=1, keepdims=True)
        rows -= self._origin
        self._count += rows.shape[1]
        self._sums = self._sums + rows.sum(axis=1, dtype=np.float64)
        products = [block.transpose(0, 2, 1) @ block for block in self._blocks(rows)]
        self._products = list(map(np.add, self._products, products)) if self._products else products

    @staticmethod
    def _blocks(rows: Array) -> list[Array]:
        return np.array_split(rows, ceil_div(rows.shape[-1], _MAX_BLOCK), axis=-1)

    def moments(self) -> Moments:
        if self._pending:
            self._flush()
        assert self._origin is not None
        shifts, covariances = self._sums / self._count, []
        for product, shift in zip(self._products, self._blocks(shifts), strict=True):
            covariance = product / self._count - shift[:, :, None] * shift[:, None]
            # Few positions show correlations that are not there, so those shrink toward zero.
            size = covariance.shape[1]
            trust = self._count / (self._count + size / 4)
            covariances.append((covariance * (trust + (1 - trust) * np.eye(size))).astype(F32))
        return Moments(self._origin[:, 0] + shifts, covariances)


def _sum_inputs(node: Node, operands: Sequence[Array]) -> list[Array]:
    """The patches of each part of a layer's weights: one part, or a recurrent layer's two."""
    op, x = node.op, operands[0]
    if isinstance(op, Linear):
        return [op.patches(x, operands[1].shape)]
    assert isinstance(op, Recurrent)
    states = evaluate_node(Node(replace(op, sequence=True), node.inputs, node.label), operands)[-1]
    return [part.reshape(1, -1, part.shape[-1]) for part in (x, states)]


class Statistics:
    def __init__(
        self, graph: Graph, placement: Placement, samples: Iterable[Sequence[Array]], extra: Sequence[Value]
    ) -> None:
        self.histograms = {value: Histogram() for value in (*placement.tensors, *extra)}
        for value, histogram in self.histograms.items():
            if table := table_of(value):  # whose other rows later samples may use
                histogram.add(table.array[:: ceil_div(table.type.size, _MAX_TABLE)])
        # Layers that read one tensor alike, as attention's three do, share their moments.
        alike = {node: (node.inputs[0], node.op) if isinstance(node.op, Dense) else node for node in placement.layers}
        leaders = {key: node for node, key in reversed(alike.items())}
        sums: dict[Node, list[_MomentSums]] = {node: [] for node in leaders.values()}
        self.unbounded_states: set[Node] = set()  # recurrent layers that are given states beyond their format
        self.channel_peaks: dict[Value, Array] = {}  # of each layer's input
        random = np.random.default_rng(0)

        def see_value(value: Value, array: Array) -> None:
            if value in self.histograms:
                self.histograms[value].add(array)

        def see_node(node: Node, operands: Sequence[Array]) -> None:
            if node in sums:
                peaks = np.abs(operands[0]).reshape(-1, operands[0].shape[-1]).max(axis=0)
                self.channel_peaks[node.inputs[0]] = np.maximum(self.channel_peaks.get(node.inputs[0], 0), peaks)
                if isinstance(node.op, Recurrent) and np.abs(operands[3]).max() > 1:
                    self.unbounded_states.add(node)
                parts = _sum_inputs(node, operands)
                sums[node] = sums[node] or [_MomentSums() for _ in parts]
                for total, patches in zip(sums[node], parts, strict=True):
                    total.add(patches[:, random.permutation(patches.shape[1])[:_MAX_POSITIONS]])

        with np.errstate(all="ignore"):
            for sample in samples:
                interpret_graph(graph, sample, see_value, see_node)
            moments = {key: [total.moments() for total in sums.pop(node)] for key, node in leaders.items()}
        self.moments = {node: moments[key] for node, key in alike.items()}
