"""Finishes a tile of sums: applies the layer's fused expression, and stores."""

from dataclasses import replace

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Dialect, Vectors
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import blocks_of, vector_counts
from alohac.backends.kernels.narrowing import Narrowing
from alohac.backends.kernels.sweep import Sweep, Tile
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Conv, Linear
from alohac.ir.types import I32


def is_per_channel(extra: Value) -> bool:
    return extra.type.size == max(extra.shape[-1:], default=1)


def layer_limitation(node: Node) -> str | None:
    """Why no generated kernel can compute a layer from packed weights."""
    is_known = all(value.is_constant for value in node.inputs[1:3])
    return shape_limitation(node) if is_known else "its weights are computed at run time"


def shape_limitation(node: Node) -> str | None:
    assert isinstance(node.op, Linear)
    x, weights, bias, *extras = node.inputs
    op = node.op
    if isinstance(op, Conv) and x.type.rank == 5 and (op.planar or not op.axes(x.shape, weights.shape)[0].is_pointwise):
        return "its window moves along three axes"
    if not all(is_per_channel(extra) or extra.type.size == node.output.type.size for extra in extras):
        return "an extra operand is broadcast along some axes of the image"
    return Vectors.refusal(op.then, [value.dtype for value in (bias, *extras)])


def accumulator(pixel: int, vector: int) -> str:
    return f"s{pixel}_{vector}"


def start_sums(f: Function, c_type: str, tile: Tile, vector: int, start: str) -> None:
    copies = [f", {accumulator(pixel, vector)} = {accumulator(0, vector)}" for pixel in tile.pixels[1:]]
    f.line(f"{c_type} {accumulator(0, vector)} = {start}{''.join(copies)};")


def epilogue_work(node: Node, lanes: int, channels: int) -> Work:
    """Of the whole result, whose vectors are cut from runs of `channels`."""
    assert isinstance(node.op, Linear)
    work, runs = Work(), node.output.type.size // channels
    formula = formula_work(node.op.then, tuple(value.dtype for value in node.inputs[2:]), lanes)
    for count, partial in vector_counts(channels, lanes):
        work.add(runs * count, formula)
        work.store(runs * count, node.output.dtype, partial)
        for extra in node.inputs[3:]:
            if not is_per_channel(extra):
                work.load(runs * count, extra.dtype, partial)
    return work


def channel_loads(node: Node) -> Work:
    """What the pixels of a tile share for each vector of channels: the bias, and scales."""
    work = Work()
    for value in filter(is_per_channel, node.inputs[2:]):
        work.load(1, value.dtype)
    return work


class Epilogue:
    def __init__(self, f: Function, vectors: Dialect, sweep: Sweep, isa: InstructionSet, pins: bool = True) -> None:
        self._f = f
        self._vectors = vectors
        self._sweep = sweep
        self._isa = isa
        self._pins = pins and isa.single_issue
        start = sweep.first_result
        self._extras = {
            self._pointer(f"extra{number}", extra, start): extra for number, extra in enumerate(f.node.inputs[3:], 1)
        }
        f.writes("y", f.node.output, start)

    def _pointer(self, name: str, extra: Value, start: int) -> str:
        """Where several pixels share a vector, what they have for each channel is repeated."""
        repeats = self._sweep.geometry.outputs // self._f.node.output.shape[-1]
        if repeats > 1 and is_per_channel(extra) and extra.type.size > 1:
            return self._f.table(name, np.tile(extra.array.reshape(-1), repeats))
        return self._f.reads(name, extra, 0 if is_per_channel(extra) else start)

    def _declare(self, c_type: str, name: str, base: str, index: Index) -> None:
        self._f.row([f"{c_type} *{name} = {address(base, index)};", *[f"ALOHAC_PIN({name});"] * self._pins])

    def store(self, tile: Tile) -> None:
        f, vectors, node, at = self._f, self._vectors, self._f.node, self._sweep.result_index(tile)
        assert isinstance(node.op, Linear)
        dtypes, parts = [value.dtype for value in node.inputs[2:]], tile.blocks.vectors(vectors.lanes)
        self._declare(C_TYPES[node.output.dtype], "out", "y", at)
        for name, extra in self._extras.items():
            index = ZERO if extra.type.size == 1 else self._sweep.channel_of(tile) if is_per_channel(extra) else at
            self._declare(f"const {C_TYPES[extra.dtype]}", f"{name}_at", name, index)
        narrowing, results = Narrowing.of(self._isa, node.op.then, dtypes), list[tuple[str, int, int]]()
        for vector, (offset, count) in enumerate(parts):
            shared = {}  # by all pixels, and loaded first, because a store might alias it
            for name, extra in self._extras.items():
                if is_per_channel(extra):
                    load = vectors.load(extra.dtype, f"{name}_at", Index(offset=offset), count)
                    load = vectors.splat(extra.dtype, f"*{name}_at") if extra.type.size == 1 else load
                    f.line(f"const {vectors.type(extra.dtype)} {name}_{vector} = {load};")
                    shared[name] = f"{name}_{vector}"
            for pixel in tile.pixels:
                index = Index(offset=pixel * self._sweep.geometry.outputs + offset)
                extras = [
                    shared.get(name) or vectors.load(x.dtype, f"{name}_at", index, count)
                    for name, x in self._extras.items()
                ]
                value = vectors.apply(
                    narrowing.wide if narrowing else node.op.then, [accumulator(pixel, vector), *extras], dtypes
                )
                if narrowing:
                    results.append((value, index.offset, count))
                else:
                    f.line(vectors.store(node.output.dtype, "out", index, value, count))
        if narrowing:
            narrowing.store(f, "out", sorted(results, key=lambda result: result[1]))


class StagedEpilogue:
    """Collects scalar sums in scratch until some pixels have all their channels, and finishes those as vectors."""

    def __init__(self, f: Function, isa: InstructionSet, sweep: Sweep) -> None:
        self._f = f
        self._vectors = vectors = Vectors(f.unit, isa)
        self._channels = sweep.geometry.outputs
        self._epilogue = Epilogue(f, vectors, sweep, isa, pins=False)
        f.scratch("sums", I32)

    def store(self, tile: Tile) -> None:
        self._f.line(f"int32_t *to = {address('sums', tile.channel)};")
        for pixel in tile.pixels:
            at = pixel * self._channels
            self._f.row(
                [f"to[{at + channel}] = {accumulator(pixel, channel)};" for channel in range(tile.blocks.width)]
            )

    def finish(self, tile: Tile) -> None:
        for blocks in blocks_of(self._channels, self._vectors.lanes):
            with self._f.loop("channel", blocks.starts) as channel:
                loads = {
                    p: self._vectors.load(I32, "sums", channel + p * self._channels, blocks.width) for p in tile.pixels
                }
                self._f.row([f"const vi32 {accumulator(pixel, 0)} = {load};" for pixel, load in loads.items()])
                self._epilogue.store(replace(tile, blocks=blocks, channel=channel))
