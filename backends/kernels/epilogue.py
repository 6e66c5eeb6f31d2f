"""Finishes a tile of sums: applies the layer's fused expression, and stores."""

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.sweep import Sweep, Tile
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Linear


def _is_per_channel(extra: Value) -> bool:
    return extra.type.size == max(extra.shape[-1:], default=1)


def layer_limitation(node: Node) -> str | None:
    """Why no generated kernel can compute a layer with weights."""
    assert isinstance(node.op, Linear)
    _, weights, bias, *extras = node.inputs
    if not (weights.is_constant and bias.is_constant):
        return "its weights are computed at run time"
    if weights.type.rank > 4:
        return "it has three spatial axes"
    if not all(_is_per_channel(extra) or extra.type.size == node.output.type.size for extra in extras):
        return "an extra operand is broadcast along some axes of the image"
    return Vectors.refusal(node.op.then, [value.dtype for value in (bias, *extras)])


def overwritable_extras(node: Node) -> list[int]:
    """A residual is read only where the result is then written."""
    return [index for index, value in enumerate(node.inputs) if index >= 3 and value.type == node.output.type]


def accumulator(pixel: int, vector: int) -> str:
    return f"s{pixel}_{vector}"


def start_sums(f: Function, c_type: str, tile: Tile, vector: int, start: str) -> None:
    copies = [f", {accumulator(pixel, vector)} = {accumulator(0, vector)}" for pixel in tile.pixels[1:]]
    f.line(f"{c_type} {accumulator(0, vector)} = {start}{''.join(copies)};")


class Epilogue:
    def __init__(self, f: Function, vectors: Vectors, sweep: Sweep) -> None:
        self._f = f
        self._vectors = vectors
        self._sweep = sweep
        start = sweep.geometry.first_pixel * sweep.geometry.outputs
        self._extras = {
            f.reads(f"extra{number}", extra, 0 if _is_per_channel(extra) else start): extra
            for number, extra in enumerate(f.node.inputs[3:], 1)
        }
        f.writes("y", f.node.output, start)

    def _extra(self, pointer: str, at: Index, channel: Index, count: int) -> str:
        extra = self._extras[pointer]
        if extra.type.size == 1:
            return self._vectors.splat(extra.dtype, f"{pointer}[{ZERO}]")
        return self._vectors.load(extra.dtype, pointer, channel if _is_per_channel(extra) else at, count)

    def store(self, tile: Tile) -> None:
        f, vectors, node = self._f, self._vectors, self._f.node
        assert isinstance(node.op, Linear)
        dtypes = [value.dtype for value in node.inputs[2:]]
        f.line(f"const int at = {self._sweep.result_index(tile)};")
        for pixel in tile.pixels:
            stores = []
            for vector, (offset, count) in enumerate(tile.blocks.vectors(vectors.lanes)):
                at = Index.of("at") + (pixel * self._sweep.geometry.outputs + offset)
                channel = self._sweep.channel_of(tile) + offset
                extras = [self._extra(pointer, at, channel, count) for pointer in self._extras]
                value = vectors.apply(node.op.then, [accumulator(pixel, vector), *extras], dtypes)
                stores.append(vectors.store(node.output.dtype, "y", at, value, count))
            f.row(stores)
