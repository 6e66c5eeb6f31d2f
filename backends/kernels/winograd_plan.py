"""Chooses the tiles and batches of Winograd's method from a model of its cycles."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from alohac.backends.kernels.combinations import operations_of
from alohac.backends.kernels.costs import Work, kind_of
from alohac.backends.kernels.interpolation import Transform, overhang, transform_of
from alohac.backends.kernels.matrix import product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.sweep import Geometry, columns_of
from alohac.backends.kernels.tiling import even_width, matrix_cycles, matrix_tile
from alohac.ir.ops.window import Axis
from alohac.ir.types import F32, Array, Ints, ceil_div, round_up

SHARED_VECTORS = 4
_SIDES = range(2, 7)
_MOST_TAPS = 16
_MOST_LIVE_VECTORS = 96  # between the two passes of a transform, on the stack
_BATCHES = 8, 14, 16, 24, 28, 32, 48, 64  # the most tiles that are transformed together
_MOST_NEEDED, _LEAST_TRIMMED_STEPS = 0.94, 32  # for trimming to repay its code and its table
_SHORTLIST = 4  # shapes of tile whose batches are compared
_MEMORY_BYTES_PER_CYCLE = 10  # for weights that no cache of the core holds
_CACHE_BYTES_PER_CYCLE = 48
_OPERATION_CYCLES, _MOVE_CYCLES = 0.35, 1.4  # of a transform: for its arithmetic, and for each of its points
_DIRECT_OVERHEAD = 1.12  # for loops and loads, which `matrix_cycles` counts too
_LAST_BLOCK = 1.04
_WORD = 4


def transform_cycles(operations: int, moves: int) -> float:
    return operations * _OPERATION_CYCLES + moves * _MOVE_CYCLES


def with_fetching(multiplying: float, passes: int, weight_bytes: int, cache_bytes: int) -> float:
    """The cycles of so many passes over the weights, each of which multiplies for so long."""
    fetching = weight_bytes / (_MEMORY_BYTES_PER_CYCLE if weight_bytes > cache_bytes // 2 else _CACHE_BYTES_PER_CYCLE)
    crowding = fetching / 4  # out the weights of other layers
    return passes * (max(multiplying, fetching) + fetching / 16) + crowding


@dataclass(frozen=True)
class Plan:
    """A point of the inputs is a float, or 16 bits. Either way, a step of `products` takes one word of them."""

    products: Products
    geometry: Geometry
    cache_bytes: int
    down: Transform
    across: Transform
    batch: int = 1
    trims: bool = False  # whether the one batch leaves out the products that its outer tiles do not need
    given_tile: tuple[int, int] | None = None

    @property
    def choice(self) -> Ints:
        return self.down.side, self.across.side, self.batch, int(self.trims)

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def spare_bits(self) -> int:
        """The power of two in the transforms' gain. The odd rest has an inverse modulo 2^32."""
        gain = self.down.gain * self.across.gain
        return (gain & -gain).bit_length() - 1

    @property
    def grid(self) -> tuple[int, int]:
        vertical, horizontal = self.geometry.vertical, self.geometry.horizontal
        return ceil_div(vertical.outputs, self.down.side), ceil_div(horizontal.outputs, self.across.side)

    @property
    def tiles(self) -> int:
        return self.geometry.images * math.prod(self.grid)

    @property
    def _overhangs(self) -> list[tuple[int, Array]]:
        geometry = self.geometry
        return [overhang(self.down, geometry.vertical.outputs), overhang(self.across, geometry.horizontal.outputs)]

    @property
    def origin(self) -> list[int]:
        """The row and the column at which the first tile's results start."""
        return [-before * self.trims for before, _ in self._overhangs]

    @cached_property
    def needed(self) -> Array:
        """[tiles of a batch, points]"""
        return np.kron(*(own for _, own in self._overhangs)) if self.trims else np.ones((self.batch, self.points), bool)

    @cached_property
    def products_by_rows(self) -> dict[int, int]:
        """How many points have a product of so many tiles."""
        return Counter(filter(None, self.needed.sum(axis=0).tolist())) if self.trims else {self.batch: self.points}

    def tile_for(self, rows: int) -> tuple[int, int]:
        return even_width(rows, self.register_tile[0]), self.register_tile[1]

    @property
    def steps(self) -> int:
        return ceil_div(self.geometry.inputs, self.products.depth)

    @property
    def input_words(self) -> int:
        return round_up(self.steps, self.products.lanes)

    @property
    def outputs(self) -> int:
        return round_up(self.geometry.outputs, self.products.lanes)

    @cached_property
    def register_tile(self) -> tuple[int, int]:
        """One that divides the channels is preferred, because a last block would repeat most of the code."""
        if self.given_tile:
            return self.given_tile
        isa, products, needed = self.products.isa, self.products, self.outputs // self.products.lanes
        _, vectors = tile = matrix_tile(isa, products, self.batch, self.outputs, self.steps)
        if not needed % vectors:
            return tile
        widths = [width * products.lanes for width in range(2, vectors + 2) if not needed % width]
        tiles = [tile, *(matrix_tile(isa, products, self.batch, width, self.steps) for width in widths)]
        cycles = partial(matrix_cycles, isa, products, self.batch, self.outputs, self.steps)
        return min(tiles, key=lambda own: cycles(own) * (_LAST_BLOCK if needed % own[1] else 1))

    @property
    def block(self) -> int:
        """The output channels that are finished together."""
        return self.register_tile[1] * self.products.lanes

    @property
    def is_in_place(self) -> bool:
        """With one block, a tile's sums can take the place of its points, which halves what the cache holds."""
        return self.block >= self.outputs

    @property
    def row_words(self) -> tuple[int, int]:
        """From tile to tile, in the points and in the sums."""
        longer = max(self.input_words, self.block)
        return (longer, longer) if self.is_in_place else (self.input_words, self.block)

    def point_stride(self, words: int) -> int:
        """An odd number of vectors, so that the points of a tile do not compete for a set of the cache."""
        return (self.batch * words // self.products.lanes | 1) * self.products.lanes

    @property
    def sums_offset(self) -> int:
        return 0 if self.is_in_place else self.points * self.point_stride(self.input_words) * _WORD

    @property
    def sums_bytes(self) -> int:
        return self.points * self.point_stride(self.row_words[1]) * _WORD

    @property
    def used_bytes(self) -> int:
        return self.sums_offset + self.sums_bytes

    @property
    def scratch_bytes(self) -> int:
        """With room for threads to divide it: for their odd strides, and for the sums of a few narrow blocks."""
        more = 0 if self.is_in_place else self.batch * max(0, SHARED_VECTORS - self.register_tile[1])
        return self.used_bytes + (more + SHARED_VECTORS + 1) * self.points * self.products.lanes * _WORD

    @property
    def weight_bytes(self) -> int:
        return self.points * self.steps * self.outputs * _WORD

    @cached_property
    def transforming(self) -> float:
        """Its cycles."""
        down, across = self.down, self.across
        spreading = down.span * operations_of(across.spread) + across.points * operations_of(down.spread)
        collecting = across.points * operations_of(down.collect) + down.side * operations_of(across.collect)
        operations = spreading * self.input_words + collecting * self.outputs
        moves = self.points * (self.input_words + self.outputs)
        return self.tiles * transform_cycles(operations, moves) / self.products.lanes

    def _with_products(self, batches: int, multiplying: float) -> float:
        return with_fetching(multiplying, batches, self.weight_bytes, self.cache_bytes) + self.transforming

    @property
    def least_cycles(self) -> float:
        """With any batch."""
        products = (
            (self.needed.sum() if self.trims else self.points * self.tiles)
            * self.steps
            * self.outputs
            / self.products.lanes
        )
        return self._with_products(1, products * step_cycles(self.products))

    @cached_property
    def cycles(self) -> float:
        """A batch must be clearly faster to deserve more of the cache."""
        isa, sizes = self.products.isa, (self.outputs, self.steps)
        multiplying = sum(
            points * matrix_cycles(isa, self.products, rows, *sizes, self.tile_for(rows))
            for rows, points in self.products_by_rows.items()
        )
        cycles = self._with_products(ceil_div(self.tiles, self.batch), multiplying)
        return cycles * (1 + self.used_bytes / self.cache_bytes / 8)

    def work(self) -> Work:
        kind, vectors = kind_of(self.products.x), self.tiles * (self.input_words + self.outputs) / self.products.lanes
        work = Work()
        for rows, points in self.products_by_rows.items():
            product = product_work(self.products, (rows, self.steps, self.outputs), self.tile_for(rows))
            work.add(points * ceil_div(self.tiles, self.batch), product)
        return work.add(self.points * vectors, {f"{kind}_load": 1, f"{kind}_op": self.across.side, f"{kind}_store": 1})


def step_cycles(products: Products) -> float:
    """An emulated dot product of bytes is one of halves for each register that an operand takes."""
    return (products.dot.registers if products.dot else 1) / products.isa.multiplies_per_cycle


def _taps_inside(axis: Axis) -> int:
    return sum(len(run.starts) * len(run.inside[0]) for run in columns_of(axis, 1))


def direct_cycles(products: Products, geometry: Geometry) -> float:
    taps = geometry.window_rows * _taps_inside(geometry.horizontal)
    multiplying = taps * geometry.inputs / products.depth * step_cycles(products) * _DIRECT_OVERHEAD
    return (multiplying + geometry.rows * geometry.horizontal.outputs) * ceil_div(geometry.outputs, products.lanes)


def transforms_along(axis: Axis, is_whole: bool) -> list[Transform]:
    sides = [side for side in _SIDES if side <= axis.outputs and axis.taps > axis.stride]
    transforms = (
        transform_of(side, axis.taps, axis.stride, is_whole) for side in sides or [1] if axis.taps <= _MOST_TAPS
    )
    return list(filter(None, transforms))


@lru_cache(maxsize=1024)
def plans_under(
    limit: float, products: Products, geometry: Geometry, cache_bytes: int, free_bits: int = 32
) -> list[Plan]:
    """The best batches of the best shapes of tile that take fewer cycles, fastest first. Sums leave `free_bits`."""
    axes = (transforms_along(axis, products.x != F32) for axis in (geometry.vertical, geometry.horizontal))
    shapes = [
        Plan(products, geometry, cache_bytes, down, across)
        for down, across in itertools.product(*axes)
        if max(down.span, down.side) * across.points <= _MOST_LIVE_VECTORS and down.side * across.side > 1
    ]
    shapes = [shape for shape in shapes if shape.spare_bits <= free_bits]
    trimmed = [
        replace(s, batch=s.tiles, trims=True) for s in shapes if s.tiles <= _BATCHES[-1] and geometry.images == 1
    ]
    shapes += [shape for shape in trimmed if shape.needed.mean() < _MOST_NEEDED and shape.steps >= _LEAST_TRIMMED_STEPS]
    plans = []
    for shape in sorted(shapes, key=lambda shape: shape.least_cycles)[:_SHORTLIST]:
        if shape.least_cycles < limit:
            batches = [shape.tiles] if shape.trims else sorted({even_width(shape.tiles, most) for most in _BATCHES})
            plans += sorted((replace(shape, batch=batch) for batch in batches), key=lambda plan: plan.cycles)[:2]
    return sorted((plan for plan in plans if plan.cycles < limit), key=lambda plan: plan.cycles)
