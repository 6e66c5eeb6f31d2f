"""Chooses the kernel of each node, and copies what a kernel cannot reach where it lies."""

from dataclasses import replace

from alohac.ir.errors import InputError
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.ops import Reshape
from alohac.ir.target import Kernel, Target

_MAX_LISTED = 10


def bind_kernels(graph: Graph, target: Target) -> tuple[Graph, dict[Node, list[Kernel]]]:
    """Each node gets one kernel, once for each of the equal cores that have it."""
    _refuse_what_has_no_kernel(graph, target)
    binder = _Binder(target)
    renamed: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = [renamed.get(value, value) for value in node.inputs]
        kernels = binder.choose(node, inputs)
        if kernels[0].memory:
            inputs = [binder.copy(x, node.label) if x.producer is None and not x.is_constant else x for x in inputs]
        bound = node if inputs == list(node.inputs) else Node(node.op, inputs, node.label)
        binder.kernels[bound] = kernels
        renamed.update(zip(node.outputs, bound.outputs, strict=True))
    # The caller gives every output its own storage, so one that cannot be computed there is copied.
    outputs, taken = [], set()
    for port in graph.outputs:
        value = renamed.get(port.value, port.value)
        if value.producer is None or value in taken or binder.kernels[value.producer][0].memory:
            value = binder.copy(value, port.name)
        taken.add(value)
        outputs.append(replace(port, value=value))
    return Graph(graph.inputs, tuple(binder.kernels), tuple(outputs)), binder.kernels


class _Binder:
    def __init__(self, target: Target) -> None:
        self._all = target.kernels
        self.kernels: dict[Node, list[Kernel]] = {}

    def _core_of(self, value: Value) -> str | None:
        while value.producer and isinstance(value.producer.op, Reshape):
            value = value.producer.inputs[0]
        return self.kernels[value.producer][0].core if value.producer else None

    def choose(self, node: Node, inputs: list[Value]) -> list[Kernel]:
        """A reshape is a view, or else a copy between memories, which only the CPU can make."""
        near = set(map(self._core_of, inputs))
        fitting = (k for k in self._all if k.handles(node.op) and not (k.queue_depth and isinstance(node.op, Reshape)))
        first = next(k for k in fitting if (k.core in near or k.is_worth_moving(node)) and k.refusal(node) is None)
        if not first.queue_depth:
            return [first]
        twins = (k for k in self._all if k.name == first.name and type(k) is type(first))
        return [kernel for kernel in twins if kernel is first or kernel.refusal(node) is None]

    def copy(self, value: Value, label: str) -> Value:
        node = Node(Reshape(value.shape), [value], label)
        self.kernels[node] = self.choose(node, [value])
        return node.output


def _refuse_what_has_no_kernel(graph: Graph, target: Target) -> None:
    refused = [
        f"input {port.name!r}: it is empty ({port.value.type})" for port in graph.inputs if not port.value.type.size
    ]
    for node in graph.nodes:
        # The last kernel is the most general one, so its reason is the telling one.
        kernels = [kernel for kernel in reversed(target.kernels) if kernel.handles(node.op)]
        if empty := [value.type for value in (*node.inputs, *node.outputs) if not value.type.size]:
            refused.append(f"{node.op.name} {node.label!r}: it has an empty tensor ({empty[0]})")
        elif all(kernel.refusal(node) for kernel in kernels):
            refused.append(
                f"{node.op.name} {node.label!r}: {kernels[0].refusal(node) if kernels else 'it has no kernel'}"
            )
    if refused:
        more = [f"and {len(refused) - _MAX_LISTED} more"] if len(refused) > _MAX_LISTED else []
        raise InputError("\n  ".join([f"target {target.name} cannot compute:", *refused[:_MAX_LISTED], *more]))
