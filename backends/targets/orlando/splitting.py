"""Divides each large node among Orlando's units."""

from functools import partial

from alohac.backends.targets.orlando.chip import Chip
from alohac.backends.targets.orlando.kernels import is_for_a_dsp
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Conv, Dense, FixedConv, Map, Pool
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import even_parts
from alohac.passes.split import along_axis, by_kernels, by_rows, in_pipeline

# A smaller job would take less time than starting it.
_LEAST_ACCELERATOR_MACS = 36_000
_LEAST_DSP_WORK = 8_000
_PARALLEL_KERNELS = 4  # of one accelerator


def split_among_units(chip: Chip, graph: Graph) -> Graph:
    return rewrite(graph, partial(_split, chip))


def _among_accelerators(chip: Chip, node: Node, b: Rewriter) -> Value | None:
    """By kernels. The accelerators that this leaves idle lengthen each part's chain."""
    units = min(len(chip.accelerators), max(1, node.macs // _LEAST_ACCELERATOR_MACS))
    parts = len(even_parts(node.output.shape[1], units, _PARALLEL_KERNELS))
    chained = in_pipeline(b, node, min(chip.chain, units // parts))
    whole = chained.producer if chained and chained.producer else node
    return by_kernels(b, whole, parts, _PARALLEL_KERNELS) or chained


def _split(chip: Chip, node: Node, b: Rewriter) -> Value | None:
    op, shape = node.op, node.output.shape
    if isinstance(op, FixedConv) and chip.accelerators and not (chip.dsps and is_for_a_dsp(node)):
        return _among_accelerators(chip, node, b)
    count = min(len(chip.dsps), max(node.macs, node.inputs[0].type.size, node.output.type.size) // _LEAST_DSP_WORK)
    if count < 2:
        return None
    if isinstance(op, FixedConv) or (isinstance(op, Dense) and len(node.rows) == 1):
        return by_kernels(b, node, count)
    if isinstance(op, Conv) and shape[0] == 1:
        return by_rows(b, node, count)
    axis = next((axis for axis, size in enumerate(shape) if size > 1), None)
    if isinstance(op, Map | Pool) and axis is not None:
        return along_axis(b, node, axis, even_parts(shape[axis], count))
    return None
