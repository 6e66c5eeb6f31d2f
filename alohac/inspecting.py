"""Lists a model's layers."""

from alohac.ir.graph import Graph, Node
from alohac.ir.ops import Map, Movement
from alohac.ir.text.printer import print_attributes
from alohac.passes.pipeline import simplified
from alohac.summary import printable, table

_MAX_ATTRIBUTES = 48


def _parameters(node: Node) -> int:
    return sum(value.type.size for value in node.inputs if value.is_constant)


def _details(node: Node) -> str:
    text = str(node.op.expr) if isinstance(node.op, Map) else print_attributes(node.op).strip("{}")
    if not isinstance(node.op, Map | Movement) and node.inputs[1:] and node.inputs[1].is_constant:
        text = f"{node.inputs[1].type} {text}"
    return text if len(text) <= _MAX_ATTRIBUTES else f"{text[: _MAX_ATTRIBUTES - 3]}..."


def describe_graph(graph: Graph) -> str:
    """After the passes that every target shares, so images are channels-last and normalisations are folded."""
    graph = simplified(graph)
    ports = [
        f"{side:<7}{port.value.type}  {printable(port.name)}"
        for side, ports in (("input", graph.inputs), ("output", graph.outputs))
        for port in ports
    ]
    rows = [
        (n.op.name, n.output.type, f"{n.macs:,}", f"{_parameters(n):,}", _details(n), printable(n.label))
        for n in graph.nodes
    ]
    constants = {value for node in graph.nodes for value in node.inputs if value.is_constant}
    total = f"{len(rows)} layers, {graph.macs:,} MACs, {sum(value.type.size for value in constants):,} parameters"
    return "\n".join([*ports, "", table(("op", "result", ">MACs", ">parameters", "details", "name"), rows), "", total])
