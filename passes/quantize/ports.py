"""Quantized inputs and outputs."""

from collections import defaultdict
from dataclasses import replace

from alohac.ir.builder import Builder
from alohac.ir.errors import InputError
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Port, Value
from alohac.ir.ops import Dequantize, Quantize
from alohac.ir.rewrite import made_by
from alohac.ir.types import F32, TensorType
from alohac.passes.quantize.marks import format_of, selection_chain, selects


def _formats_read(graph: Graph) -> dict[Value, set[Format | None]]:
    """For each tensor, the formats in which its elements are read; None stands for any other use."""
    formats: dict[Value, set[Format | None]] = defaultdict(set)
    for port in graph.outputs:
        formats[selection_chain(port.value)[0]].add(None)
    for node in graph.nodes:
        for value in node.inputs[1:] if selects(node) else node.inputs:
            formats[selection_chain(value)[0]].add(
                node.op.format if isinstance(node.op, Quantize | Dequantize) else None
            )
    return formats


def _only(formats: set[Format | None]) -> Format | None:
    return next(iter(formats)) if len(formats) == 1 else None


def describe_integer_ports(graph: Graph) -> Graph:
    """Records the formats of the inputs and outputs that are integers already."""
    read = _formats_read(graph)
    inputs = [p if p.format or p.value.dtype == F32 else replace(p, format=_only(read[p.value])) for p in graph.inputs]
    outputs = [
        replace(port, format=found[1].format)
        if (found := made_by(selection_chain(port.value, False)[0], Quantize))
        else port
        for port in graph.outputs
    ]
    return Graph(tuple(inputs), graph.nodes, tuple(outputs))


def with_quantized_ports(graph: Graph) -> Graph:
    """Each float input and output that is rounded to one format becomes those integers."""
    b, read, renamed = Builder(), _formats_read(graph), {}
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    states = {port for pair in graph.states for port in pair}  # which keep their type, since both ends must agree
    for index, port in enumerate(inputs):
        if port not in states and port.value.dtype == F32 and (number_format := _only(read[port.value])):
            inputs[index] = Port(
                port.name, Value(TensorType(port.value.shape, number_format.dtype)), number_format, converted=True
            )
            renamed[port.value] = b.apply(Dequantize.of(number_format), inputs[index].value, label=port.name)
    for node in graph.nodes:
        b.append(copy := Node(node.op, [renamed.get(value, value) for value in node.inputs], node.label))
        renamed.update(zip(node.outputs, copy.outputs, strict=True))
    for index, port in enumerate(outputs):
        value, number_format = renamed.get(port.value, port.value), None if port in states else format_of(port.value)
        if number_format:
            value = b.apply(Quantize.of(number_format), value, label=port.name)
        outputs[index] = replace(
            port, value=value, format=number_format or port.format, converted=port.converted or bool(number_format)
        )
    if not any(port.format for port in inputs + outputs):
        raise InputError("--io quantized needs a layer in integers at an input or output; is --calibrate DATA missing?")
    return Graph(tuple(inputs), tuple(b.nodes), tuple(outputs))
