"""The work between layers that is better left in float: normalisations, attention, and what leads up to a choice."""

from collections.abc import Container

from alohac.ir.expr import Call, Literal
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Map, MatMul, Reduce, Softmax
from alohac.ir.rewrite import made_by
from alohac.passes.quantize.choices import decides, is_real
from alohac.passes.quantize.fixed_point import is_arithmetic
from alohac.passes.quantize.marks import selection_chain


def _sums_squares(node: Node) -> bool:
    """Squares need twice the bits of their operands."""
    found = made_by(selection_chain(node.inputs[0])[0], Map) if isinstance(node.op, Reduce) else None
    match found[1].expr if found else None:
        case Call("mul", (left, right)):
            return left == right
        case Call("pow", (_, Literal(2))):
            return True
    return False


def _takes_logarithm(node: Node) -> bool:
    """Of a total, as a LogSoftmax does. No table follows it toward zero."""
    terms = node.op.expr.walk() if isinstance(node.op, Map) and any(made_by(x, Reduce) for x in node.inputs) else ()
    return any(isinstance(term, Call) and term.function == "log" for term in terms)


def _needs_table(node: Node) -> bool:
    return isinstance(node.op, Map) and not is_arithmetic(node.op.expr, [x.is_constant for x in node.inputs])


def _stretches(graph: Graph, layers: Container[Node]) -> list[list[Node]]:
    """The groups of nodes that real numbers join without passing through a layer."""
    readers, stretches, seen = graph.readers(), [], set[Node | Value]()
    for first in graph.nodes:
        if first in layers or first in seen:
            continue
        stretch = [first]
        seen.add(first)
        for node in stretch:
            for value in (*node.inputs, *node.outputs):
                if is_real(value) and not value.is_constant and value not in seen:
                    neighbours = dict.fromkeys((value.producer, *readers[value]))
                    stretch += (new := [n for n in neighbours if n and n not in layers and n not in seen])
                    seen.update([value, *new])
        stretches.append(stretch)
    return stretches


def normalised(graph: Graph, layers: Container[Node]) -> set[Value]:
    """The tensors around normalisations. Their rare peaks steer attention, so clipping them is costly."""
    stretches = (stretch for stretch in _stretches(graph, layers) if any(map(_sums_squares, stretch)))
    return {node.output for stretch in stretches for node in stretch}


def float_islands(graph: Graph, layers: Container[Node]) -> set[Node]:
    """Whole stretches, since each change between floats and integers costs time and precision."""
    stretches, islands = _stretches(graph, layers), set[Node]()
    for stretch in stretches:
        attends = {Softmax, MatMul} <= {type(node.op) for node in stretch}
        if attends or any(_sums_squares(node) or _takes_logarithm(node) or decides(node) for node in stretch):
            islands.update(stretch)

    # A transformer's GELU lies between two layers that have floats at their far ends.
    readers, between = graph.readers(), set[Node]()
    for stretch in stretches:
        feeding = [x.producer for node in stretch for x in node.inputs if x.producer and x.producer in layers]
        fed = [reader for node in stretch for reader in readers[node.output] if reader and reader in layers]
        far = [layer.inputs[0].producer for layer in feeding] + [n for layer in fed for n in readers[layer.output]]
        if feeding and fed and any(map(_needs_table, stretch)) and islands.issuperset(far):
            between.update(stretch)
    return islands | between
