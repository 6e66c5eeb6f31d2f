"""The meaning of the IR, in NumPy."""

from collections.abc import Callable, Sequence

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.module import Module
from alohac.ir.schedule import Run, Schedule
from alohac.ir.types import Array, TensorType


def evaluate_node(node: Node, operands: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):  # overflow and NaN are values, as they are in C
        results = [np.asarray(result) for result in node.op.evaluate(operands)]
    for result, value in zip(results, node.outputs, strict=True):
        assert (result.shape, result.dtype) == (value.shape, value.dtype), f"{node.op.name} broke its type rule"
    return results


def interpret(module: Module, inputs: Sequence[Array]) -> list[Array]:
    """Runs the schedule if there is one, else the graph."""
    if module.schedule is None:
        return interpret_graph(module.graph, inputs)
    return interpret_schedule(module.graph, module.schedule, inputs)


def interpret_graph(
    graph: Graph,
    inputs: Sequence[Array],
    observe: Callable[[Value, Array], None] | None = None,
    before: Callable[[Node, Sequence[Array]], None] | None = None,
) -> list[Array]:
    """`observe` sees every input and result, and `before` each node with its operands."""
    arrays = _bind(graph, inputs)
    last_reader: dict[Value, Node | None] = {value: node for node in graph.nodes for value in node.inputs}
    last_reader.update({port.value: None for port in graph.outputs})
    if observe:
        for value, array in arrays.items():
            observe(value, array)
    for node in graph.nodes:
        operands = [value.array if value.is_constant else arrays[value] for value in node.inputs]
        if before:
            before(node, operands)
        results = evaluate_node(node, operands)
        for value, array in zip(node.outputs, results, strict=True):
            arrays[value] = array
            if observe:
                observe(value, array)
        for value in node.inputs:
            if last_reader[value] is node:
                arrays.pop(value, None)
    return [port.value.array if port.value.is_constant else arrays[port.value] for port in graph.outputs]


def interpret_schedule(graph: Graph, schedule: Schedule, inputs: Sequence[Array]) -> list[Array]:
    """Works on the planned bytes, and finishes jobs at their waits, so a bad plan gives a wrong result."""
    memories = {name: np.full(size, 0xFF, np.uint8) for name, size in schedule.memory_sizes().items()}
    storage = {
        buffer: np.full(buffer.nbytes, 0xFF, np.uint8)
        if buffer.offset is None
        else memories[buffer.memory][buffer.offset : buffer.offset + buffer.nbytes]
        for buffer in schedule.buffers
    }

    def view(value: Value) -> Array:
        if value not in schedule.places:
            return value.array
        place = schedule.places[value]
        stored = storage[place.buffer][place.offset : place.offset + value.type.nbytes].view(value.dtype)
        return (
            stored.reshape(1, place.buffer.ring, *value.shape[2:]) if place.buffer.ring else stored.reshape(value.shape)
        )

    def operand(value: Value) -> Array:
        """A ring repeats, so that each row that it still holds is where it belongs."""
        return np.resize(view(value), value.shape)

    for value, array in _bind(graph, inputs).items():
        view(value)[...] = array
    for step in schedule.steps:
        if isinstance(step, Run) and step.asynchronous:
            continue
        run = step if isinstance(step, Run) else step.run
        node, rows = run.node, np.array(run.rows)
        if run.scratch:
            storage[run.scratch][:] = 0xFF
        operands = list(map(operand, node.inputs))
        if run.is_partial and node.op.accumulates:
            (part,) = node.op.evaluate([operands[0][:, rows]])
            view(node.output)[...] = part + (view(node.output) if run.rows.start else 0)
            continue
        for value, result in zip(node.outputs, evaluate_node(node, operands), strict=True):
            if run.is_partial:
                slots = schedule.places[value].buffer.ring or len(node.rows)
                view(value).reshape(slots, -1)[rows % slots] = result.reshape(len(node.rows), -1)[rows]
            else:
                view(value)[...] = result
    return [view(port.value).copy() for port in graph.outputs]


def _bind(graph: Graph, inputs: Sequence[Array]) -> dict[Value, Array]:
    given, expected = [TensorType.of(array) for array in inputs], [port.value.type for port in graph.inputs]
    if given != expected:
        raise InputError(f"the model takes {', '.join(map(str, expected))}, not {', '.join(map(str, given))}")
    return {port.value: array for port, array in zip(graph.inputs, inputs, strict=True)}
