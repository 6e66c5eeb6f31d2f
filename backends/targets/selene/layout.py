"""Transform layers between the CPU's channels-last images and the engine's blocks, and how to do without most."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import SOFTPLUS, Call, Expr, X, call
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import BlockedConv, Concat, Gather, Map, Pad, Pool, Reduce, Reshape, Slice, Transpose
from alohac.ir.rewrite import Rewriter, made_by, rewrite
from alohac.ir.types import DTYPES, ceil_div
from alohac.passes.fuse import fuse_maps
from alohac.passes.quantize.fixed_point import peel_clamps

MISH = X * call("tanh", SOFTPLUS)
_TO_BLOCKS, _FROM_BLOCKS = (2, 0, 1, 3), (1, 2, 0, 3)
# The channels that fill the last block must stay finite, because the next layer multiplies them by zero.
_FINITE = {"add", "sub", "mul", "neg", "abs", "min", "max", "if_less", "tanh", "sigmoid", "round", *DTYPES}


def to_blocks(b: Builder, x: Value, block: int) -> Value:
    """[1, height, width, channels] as [blocks, height, width, block]."""
    _, height, width, channels = x.shape
    x = b.apply(Pad((0,) * 4, (0, 0, 0, -channels % block)), x) if channels % block else x
    return b.transpose(b.apply(Reshape((height, width, x.shape[3] // block, block)), x), _TO_BLOCKS)


def from_blocks(b: Builder, blocks: Value, channels: int) -> Value:
    count, height, width, block = blocks.shape
    return b.take(
        b.apply(Reshape((1, height, width, count * block)), b.transpose(blocks, _FROM_BLOCKS)), 3, 0, channels
    )


def _blocks_behind(x: Value) -> Value | None:
    """What `from_blocks` made an image of."""
    crop = made_by(x, Slice)
    if crop and crop[0].inputs[0].shape[:3] == x.shape[:3] and not any(crop[1].starts) and set(crop[1].steps) == {1}:
        flat = made_by(crop[0].inputs[0], Reshape)
    else:
        flat = made_by(x, Reshape)
    turned = made_by(flat[0].inputs[0], Transpose) if flat else None
    if not (turned and turned[1].perm == _FROM_BLOCKS and x.type.rank == 4):
        return None
    count, height, width, block = turned[0].inputs[0].shape
    return turned[0].inputs[0] if (x.shape[:3], ceil_div(x.shape[3], block)) == ((1, height, width), count) else None


def _keeps_finite(expr: Expr, node: Node) -> bool:
    dtypes = [value.dtype for value in node.inputs]
    floats = (term for term in expr.walk() if isinstance(term, Call) and term.infer(dtypes).kind == "f")
    return expr == MISH or all(term.function in _FINITE for term in floats)


def _map_on_blocks(node: Node, op: Map, b: Rewriter) -> Value | None:
    shape = node.output.shape
    sources = [_blocks_behind(x) if x.shape == shape else None for x in node.inputs if not x.is_constant]
    blocks = [source for source in sources if source]
    if len(blocks) < len(sources) or len({source.shape for source in blocks}) != 1:
        return None
    count, _, _, block = blocks[0].shape
    filler = count * block - shape[3]
    if (filler and not _keeps_finite(op.expr, node)) or any(
        x.is_constant and x.type.size != max(x.shape[-1:], default=1) for x in node.inputs
    ):
        return None
    operands = [
        constant(np.pad(np.broadcast_to(x.array.reshape(-1), shape[3:]), (0, filler)).reshape(count, 1, 1, block))
        if x.is_constant
        else blocks.pop(0)
        for x in node.inputs
    ]
    return b.apply(op, *operands)


def _on_blocks(node: Node, b: Rewriter) -> Value | None:
    """To an operator that leaves the channels alone, the blocks are a batch of images."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, Map):
        return _map_on_blocks(node, op, b)
    if not (blocks := _blocks_behind(x)):
        return None
    if isinstance(op, Concat):
        parts = [part for y in node.inputs if (part := _blocks_behind(y)) and part.type.size == y.type.size]
        fit = op.axis == 3 and len(parts) == len(node.inputs) and len({part.shape[3] for part in parts}) == 1
        return b.concat(parts, 0) if fit else None
    if (node.output.type.rank, node.output.shape[::3]) != (4, x.shape[::3]):
        return None
    if isinstance(op, Slice) and op.steps[3] == 1:
        return b.apply(Slice(op.starts, (blocks.shape[0], *op.sizes[1:3], blocks.shape[3]), (1, *op.steps[1:])), blocks)
    is_spatial = isinstance(op, Gather) and op.axis in (1, 2)
    is_spatial |= isinstance(op, Reduce) and set(op.axes) <= {1, 2}
    is_spatial |= isinstance(op, Pool) and all(
        map(all, (map(axis.taps_inside, range(axis.outputs)) for axis in op.axes(x.shape)))
    )
    return (
        b.apply(op, blocks, *node.inputs[1:]) if is_spatial or (isinstance(op, Pad) and np.isfinite(op.fill)) else None
    )


def _sink_transform(node: Node, b: Rewriter) -> Value | None:
    blocks = _on_blocks(node, b)
    return blocks and from_blocks(b, blocks, node.output.shape[3])


def _cancel_transforms(readers: Mapping[Value, Sequence[Node | None]], node: Node, b: Rewriter) -> Value | None:
    flat = made_by(node.inputs[0], Reshape) if node.op == Transpose(_TO_BLOCKS) else None
    if not flat:
        return None
    image, (count, height, width, block), old = flat[0].inputs[0], node.output.shape, b.original.output
    if (pad := made_by(image, Pad)) and not any(pad[1].before + pad[1].after[:3]):
        # The blocks have other values than zero there, which only zero weights may meet.
        filler = slice(pad[0].inputs[0].shape[-1], None)
        if all(
            r and isinstance(r.op, BlockedConv) and r.inputs[0] is old and not r.inputs[1].array[..., filler].any()
            for r in readers[old]
        ):
            image = pad[0].inputs[0]
    blocks = _blocks_behind(image)
    if not blocks or blocks.shape[1:3] != (height, width) or blocks.type.size != node.output.type.size:
        return None
    if block % blocks.shape[3]:
        return None
    joined = b.reshape(blocks, (count, block // blocks.shape[3], height * width, blocks.shape[3]))
    return (
        blocks if blocks.shape == node.output.shape else b.reshape(b.transpose(joined, (0, 2, 1, 3)), node.output.shape)
    )


def _is_one_stage(expr: Expr, inputs: Sequence[Value]) -> bool:
    """Import gives a clip and Mish in parts."""
    return len(inputs) == 1 and (expr in (MISH, call("tanh", SOFTPLUS)) or peel_clamps(expr)[0] == X)


def keep_blocks(graph: Graph) -> Graph:
    """Carries blocks through what lies between two engine layers, so that transforms stay only at the CPU's layers."""
    graph = fuse_maps(graph, _is_one_stage)
    return rewrite(graph, _sink_transform, partial(_cancel_transforms, graph.readers()))
