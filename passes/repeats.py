"""Look-ups that only repeat entries, as a nearest resize does, become one broadcast."""

import numpy as np

from alohac.ir.graph import Node, Value
from alohac.ir.ops import Broadcast, Gather
from alohac.ir.rewrite import Rewriter
from alohac.ir.types import MAX_RANK


def _repeats(node: Node) -> int:
    """How often a gather repeats each entry in turn; 0 if it does anything else."""
    if not (isinstance(node.op, Gather) and node.inputs[1].is_constant):
        return 0
    size, indices = node.inputs[0].shape[node.op.axis], node.inputs[1].array
    return indices.size // size * np.array_equal(indices, np.arange(size).repeat(indices.size // size))


def merge_repeats(node: Node, b: Rewriter) -> Value | None:
    found = b.sole_use(node.inputs[0], Gather) if _repeats(node) else None
    if not (found and _repeats(found[0])):
        return None
    x, shape = found[0].inputs[0], node.output.shape
    spaced = b.reshape(x, [n for size in x.shape for n in (size, 1)])
    pairs = tuple(n for size, more in zip(x.shape, shape, strict=True) for n in (size, more // size))
    return b.reshape(b.apply(Broadcast(pairs), spaced), shape) if 2 * len(shape) <= MAX_RANK else None
