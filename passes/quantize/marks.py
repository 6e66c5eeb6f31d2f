"""Tidies the `quantize` and `dequantize` nodes of an imported model, so that they come in adjacent pairs."""

from alohac.ir.builder import Builder
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Concat, Dequantize, Gather, Movement, Pad, Pool, Quantize, Reduce
from alohac.ir.rewrite import Rewriter, made_by


def selects(node: Node) -> bool:
    """Whether a node only picks elements of its first operand, or zeros, so that it commutes with rounding."""
    op = node.op
    if isinstance(op, Pool | Reduce):
        return op.kind in ("max", "min")
    if isinstance(op, Pad):
        return op.fill == 0
    return isinstance(op, Movement | Gather) and not isinstance(op, Concat)


def selection_chain(value: Value, through_pads: bool = True) -> tuple[Value, list[Node]]:
    """The tensor whose elements `value` holds, and the nodes that lead from it."""
    chain = []
    while (node := value.producer) and selects(node) and not node.inputs[0].is_constant:
        if isinstance(node.op, Pad) and not through_pads:
            break
        chain.append(node)
        value = node.inputs[0]
    return value, chain[::-1]


def format_of(value: Value) -> Format | None:
    """The format that the elements of a float tensor have been rounded to, if any."""
    found = made_by(selection_chain(value)[0], Dequantize)
    return found[1].format if found else None


def rounded(b: Builder, x: Value, number_format: Format) -> Value:
    return b.apply(Dequantize.of(number_format), b.apply(Quantize.of(number_format), x))


def is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize) for node in graph.nodes)


def pair_conversions(node: Node, b: Rewriter) -> Value | None:
    """Moves a `dequantize` up to its `quantize`, and drops a pair that changes nothing."""
    if not isinstance(node.op, Dequantize):
        return None
    source, chain = selection_chain(node.inputs[0], through_pads=False)
    pair = made_by(source, Quantize)
    if pair and pair[1].format == node.op.format == format_of(pair[0].inputs[0]):
        real = pair[0].inputs[0]
    elif chain:
        real = b.apply(node.op, source)
    else:
        return None
    for step in chain:
        real = b.apply(step.op, real, *step.inputs[1:], label=step.label)
    return real
