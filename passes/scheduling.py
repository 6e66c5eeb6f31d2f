"""Turns a graph into steps: chooses kernels, finds views, and waits for jobs as late as it can."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from alohac.ir.errors import InputError
from alohac.ir.graph import Graph, Node, Port, Value
from alohac.ir.module import Module
from alohac.ir.ops import Movement, Reshape
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.schedule import ARENA, Buffer, Place, Run, Schedule, Wait
from alohac.ir.target import Kernel, Target, choose_kernel
from alohac.ir.verify import copies_are_in_place


def schedule(module: Module, target: Target) -> Module:
    graph = _with_own_outputs(rewrite(module.graph, partial(_with_reachable_inputs, target)), target)
    kernels = _choose_kernels(graph, target)
    places = _Placer(graph, kernels).places()
    steps: list[Run | Wait] = []
    in_flight: deque[Run] = deque()
    for node in graph.nodes:
        if isinstance(node.op, Movement) and node.op.background is None and all(copies_are_in_place(node, places)):
            continue
        kernel = kernels[node]
        read = {places[value].buffer for value in node.inputs if value in places}
        while len(in_flight) >= kernel.queue_depth > 0 or any(
            places[value].buffer in read for job in in_flight for value in job.node.outputs
        ):
            steps.append(Wait(in_flight.popleft()))
        nbytes = kernel.scratch_bytes(node, node.rows)
        scratch = Buffer(nbytes, kernel.memory or ARENA) if nbytes else None
        steps.append(run := Run(node, kernel.name, kernel.core, node.rows, scratch, kernel.queue_depth > 0))
        if run.asynchronous:
            in_flight.append(run)
    steps += map(Wait, in_flight)
    return replace(module, graph=graph, schedule=Schedule(tuple(steps), places))


def _with_reachable_inputs(target: Target, node: Node, b: Rewriter) -> Sequence[Value] | None:
    """A kernel that reaches only its own memory gets a copy of the caller's tensors."""
    given = [value.producer is None and not value.is_constant for value in node.inputs]
    if not (any(given) and (kernel := choose_kernel(target, node)) and kernel.memory):
        return None
    return b.emit(
        node.op, *(b.apply(Reshape(x.shape), x) if copied else x for x, copied in zip(node.inputs, given, strict=True))
    )


def _with_own_outputs(graph: Graph, target: Target) -> Graph:
    """The caller gives every output its own storage, so one that cannot be computed there is copied."""
    nodes, outputs, taken = list(graph.nodes), [], set()
    for port in graph.outputs:
        value = port.value
        kernel = value.producer and choose_kernel(target, value.producer)
        if value.producer is None or value in taken or (kernel and kernel.memory):
            nodes.append(Node(Reshape(value.shape), [value], port.name))
            value = nodes[-1].output
        taken.add(value)
        outputs.append(replace(port, value=value))
    return Graph(graph.inputs, tuple(nodes), tuple(outputs))


def _choose_kernels(graph: Graph, target: Target) -> dict[Node, Kernel]:
    kernels, refused = {}, []
    for port in graph.inputs:
        if not port.value.type.size:
            refused.append(f"input {port.name!r}: it is empty ({port.value.type})")
    for node in graph.nodes:
        if empty := [value.type for value in (*node.inputs, *node.outputs) if not value.type.size]:
            refused.append(f"{node.op.name} {node.label!r}: it has an empty tensor ({empty[0]})")
        elif kernel := choose_kernel(target, node):
            kernels[node] = kernel
        else:
            # The last kernel is the most general one, so its reason is the telling one.
            reasons = [kernel.refusal(node) for kernel in target.kernels if kernel.handles(node.op)]
            refused.append(f"{node.op.name} {node.label!r}: {reasons[-1] if reasons else 'it has no kernel'}")
    if refused:
        more = [f"and {len(refused) - 10} more"] if len(refused) > 10 else []
        raise InputError("\n  ".join([f"target {target.name} cannot compute:", *refused[:10], *more]))
    return kernels


class _Placer:
    """Lets values share a buffer wherever that makes a copy unnecessary.

    Values form trees: each lies at an offset inside its parent, and each root gets a buffer.
    """

    def __init__(self, graph: Graph, kernels: dict[Node, Kernel]) -> None:
        self._graph = graph
        self._parent: dict[Value, tuple[Value, int]] = {}
        ports: tuple[Port, ...] = (*graph.inputs, *graph.outputs)
        self._ports = {port.value for port in ports}  # roots whose tree holds an input or an output
        self._memory = dict.fromkeys(self._ports, ARENA)
        for node, kernel in kernels.items():
            for value in (*node.inputs, *node.outputs):
                if kernel.memory and not value.is_constant:
                    self._memory.setdefault(value, kernel.memory)

    def _root(self, value: Value) -> tuple[Value, int]:
        path, offset = [], 0
        while value in self._parent:
            path.append((value, offset))
            value, step = self._parent[value]
            offset += step
        self._parent.update({inner: (value, offset - below) for inner, below in path})
        return value, offset

    def _nest(self, inner: Value, outer: Value, offset: int) -> None:
        """Puts all of `inner` at `offset` in `outer`, unless their trees cannot be joined."""
        (child, _), (root, base) = self._root(inner), self._root(outer)
        memories = {self._memory[value] for value in (child, root) if value in self._memory}
        if child is root or child.type.nbytes != inner.type.nbytes or len(memories) > 1:
            return
        if child in self._ports and (root in self._ports or root.type.nbytes != child.type.nbytes):
            return
        self._parent[child] = root, base + offset
        if memories:
            self._memory[root] = memories.pop()
        if child in self._ports:
            self._ports.add(root)

    def places(self) -> dict[Value, Place]:
        for node in self._graph.nodes:
            if not isinstance(node.op, Movement) or node.op.background is not None:
                continue
            result, size = node.output, node.output.dtype.itemsize
            for copy in node.op.copies(node.input_types, result.type):
                source = node.inputs[copy.operand]
                if source.is_constant or not copy.is_contiguous:
                    continue
                if source.type.size >= result.type.size:
                    self._nest(result, source, copy.source_offset * size)
                else:
                    self._nest(source, result, copy.target_offset * size)
        buffers: dict[Value, Buffer] = {}
        places = {}
        results = [value for node in self._graph.nodes for value in node.outputs]
        for value in [port.value for port in self._graph.inputs] + results:
            root, offset = self._root(value)
            if root not in buffers:
                buffers[root] = Buffer(root.type.nbytes, self._memory.get(root, ARENA))
            places[value] = Place(buffers[root], offset)
        return places
