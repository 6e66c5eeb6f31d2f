"""Chooses the kernel of each node, and copies what a kernel cannot reach where it lies."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from alohac.ir.architecture import group_of
from alohac.ir.errors import InputError
from alohac.ir.graph import UNPINNED, Graph, Node, Pin, Value
from alohac.ir.ops import Loop, Reshape
from alohac.ir.schedule import STATE
from alohac.ir.target import Kernel, Target

_MAX_LISTED = 10


def bind_kernels(
    graph: Graph, target: Target, copied_states: Container[str] = ()
) -> tuple[Graph, dict[Node, list[Kernel]]]:
    """Each node gets one kernel, once for each of the equal cores that have it."""
    if any(node.pin is UNPINNED for node in graph.nodes) or not graph.nodes:  # or else the mapper has looked
        refuse_what_has_no_kernel(graph, target)
    binder = _Binder(target)
    renamed: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = [renamed.get(value, value) for value in node.inputs]
        kernels = binder.choose(node, inputs)
        if kernels[0].memory:
            inputs = [binder.within_reach(value, node.label) for value in inputs]
        bound = node if inputs == list(node.inputs) else node.with_inputs(inputs)
        binder.kernels[bound] = kernels
        renamed.update(zip(node.outputs, bound.outputs, strict=True))
    # The caller gives every output its own storage, so one that cannot be computed there is copied.
    outputs, taken = [], {x for node, kernels in binder.kernels.items() if kernels[0].memory for x in node.inputs}
    for port in graph.outputs:
        value = renamed.get(port.value, port.value)
        if port.updates in copied_states:  # the first copy is only made of what lies in another input or output
            value = binder.copy(binder.copy(value, port.name), port.name, Pin(memory=STATE))
        elif value.producer is None or value in taken or binder.kernels[value.producer][0].memory:
            value = binder.copy(value, port.name, Pin(late=bool(value.producer and value.producer.pin.late)))
        taken.add(value)
        outputs.append(replace(port, value=value))
    return Graph(graph.inputs, tuple(binder.kernels), tuple(outputs)), binder.kernels


class _Binder:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._groups = kernels_by_group(target)
        self._cpu = group_of(target.architecture.cpu.name)
        self._copies: dict[Value, Value] = {}
        self.kernels: dict[Node, list[Kernel]] = {}

    def _group_near(self, value: Value) -> str:
        while value.producer and isinstance(value.producer.op, Reshape):
            value = value.producer.inputs[0]
        return group_of(self.kernels[value.producer][0].core) if value.producer else self._cpu

    def choose(self, node: Node, inputs: list[Value]) -> list[Kernel]:
        """Without a pin, a layer goes to the best core, and anything else stays where its operand is."""
        for twins in self._groups.get(node.pin.core, ()) if node.pin.kernel else ():
            if twins[0].name == node.pin.kernel:
                return _able(twins, node)
        if node.pin.core:
            groups = [node.pin.core]
        else:
            groups = [*self._groups] if node.macs else [*map(self._group_near, inputs[:1]), self._cpu, *self._groups]
        for group in groups:
            if twins := accepting(self._groups.get(group, ()), node):
                return twins
        if not node.pin.core:  # the mapper has looked at the other nodes
            refuse_what_has_no_kernel(Graph((), (node,), ()), self._target)
        raise InputError(f"{node.op.name} {node.label!r} is pinned to {node.pin.core!r}, which cannot compute it")

    def copy(self, value: Value, label: str, pin: Pin = UNPINNED) -> Value:
        node = Node(Reshape(value.shape), [value], label, pin)
        self.kernels[node] = self.choose(node, [value])
        return node.output

    def within_reach(self, value: Value, label: str) -> Value:
        """The caller's inputs are copied, once for all the parts of a split layer."""
        if value.producer is None and not value.is_constant and value not in self._copies:
            self._copies[value] = self.copy(value, label)
        return self._copies.get(value, value)


def kernels_by_group(target: Target) -> dict[str, list[list[Kernel]]]:
    """The best group of cores first. A kernel comes with its twins on the other cores of its group."""
    groups = defaultdict[str, dict[tuple[object, ...], list[Kernel]]](dict)
    for kernel in target.kernels:
        kind = type(kernel), kernel.name
        groups[group_of(kernel.core)].setdefault(kind, []).append(kernel)
    return {group: list(kinds.values()) for group, kinds in groups.items()}


def accepting(kernels: Sequence[list[Kernel]], node: Node) -> list[Kernel]:
    """The best that computes `node`. A reshape is a view, or a copy between memories, which only the CPU can make."""
    for twins in kernels:
        is_meant = twins[0].handles(node.op) and not (twins[0].queue_depth and isinstance(node.op, Reshape))
        if is_meant and twins[0].refusal(node) is None:
            return _able(twins, node)
    return []


def _able(twins: list[Kernel], node: Node) -> list[Kernel]:
    """A chain cannot start on the last cores."""
    if not twins[0].queue_depth:
        return twins[:1]
    return twins[: len(twins) + 1 - len(twins[0].cores(node))]


def refuse_what_has_no_kernel(graph: Graph, target: Target) -> None:
    refused = []
    general_first = [twins[0] for group in kernels_by_group(target).values() for twins in group][::-1]
    for node in graph.nodes:
        # The last kernel is the most general one, so its reason is the telling one.
        kernels = [kernel for kernel in general_first if kernel.handles(node.op)]
        empty = [value.type for value in (*node.inputs, *node.outputs) if not value.type.size]
        if empty and not isinstance(node.op, Reshape | Loop):
            refused.append(f"{node.op.name} {node.label!r}: it has an empty tensor ({empty[0]})")
        elif all(kernel.refusal(node) for kernel in kernels):
            refused.append(
                f"{node.op.name} {node.label!r}: {kernels[0].refusal(node) if kernels else 'it has no kernel'}"
            )
    if refused:
        more = [f"and {len(refused) - _MAX_LISTED} more"] if len(refused) > _MAX_LISTED else []
        raise InputError("\n  ".join([f"target {target.name} cannot compute:", *refused[:_MAX_LISTED], *more]))
