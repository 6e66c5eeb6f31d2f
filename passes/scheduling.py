"""Turns a graph into steps: chooses cores, finds views, and waits for jobs as late as it can."""

from collections import Counter, deque
from collections.abc import Container
from dataclasses import replace
from itertools import islice

from alohac.ir.copies import copies_of
from alohac.ir.graph import Graph, Node, Port, Value
from alohac.ir.module import Module
from alohac.ir.ops import Movement
from alohac.ir.schedule import ARENA, LATE, STATE, Buffer, Place, Run, Schedule, Wait
from alohac.ir.states import premature_updates
from alohac.ir.target import Kernel, Target
from alohac.ir.verify import is_view
from alohac.passes.binding import bind_kernels

_LOOKAHEAD = 24  # nodes among which work is sought, instead of waiting for a job
_CALLERS = "the caller's"  # inputs and outputs, which may lie anywhere


def schedule(module: Module, target: Target) -> Module:
    """A state is written in its place if nothing reads the old one later, and else is copied there at the end."""
    copied = set[str]()
    while True:
        result = _scheduled(module, target, copied)
        premature = {port.updates for port in premature_updates(result.graph, result.scheduled, target)}
        if premature <= copied:
            return result
        copied |= premature


def _scheduled(module: Module, target: Target, copied_states: Container[str]) -> Module:
    graph, candidates = bind_kernels(module.graph, target, copied_states)
    places = _Placer(graph, {node: kernels[0] for node, kernels in candidates.items()}).places()
    steps = _Steps(places, target.runs_in_epochs)
    issued = set[Node | None]([None])
    producers = {node: {value.producer for value in node.inputs} for node in graph.nodes}
    for phase in range(3):
        left = deque(node for node in graph.nodes if _phase(node) == phase)
        while left:
            ready = (node for node in islice(left, _LOOKAHEAD) if producers[node] <= issued)
            node = next((node for node in ready if steps.starts_at_once(node, candidates[node])), left[0])
            left.remove(node)
            issued.add(node)
            if not is_view(node, places):
                steps.add(node, candidates[node])
        steps.wait_for_all()
    return replace(module, graph=graph, schedule=Schedule(tuple(steps.steps), places))


def _phase(node: Node) -> int:
    """Late steps come last. The copies that they read wait until the frame before has had its turn."""
    return 2 if node.pin.late else int(node.pin.memory in (LATE, STATE))


class _Steps:
    def __init__(self, places: dict[Value, Place], in_epochs: bool) -> None:
        self._places = places
        self._in_epochs = in_epochs
        self.steps: list[Run | Wait] = []
        self._in_flight: deque[tuple[Run, Kernel]] = deque()
        self._queued = Counter[str]()
        self._ended = 0  # jobs
        self._last_writer: dict[Buffer, int] = {}  # counting jobs from 1

    def _wait(self, count: int) -> None:
        """For the oldest jobs."""
        for _ in range(len(self._in_flight) if count and self._in_epochs else count):
            run, kernel = self._in_flight.popleft()
            self._ended += 1
            self._queued.subtract(kernel.cores(run.node))
            self.steps.append(Wait(run))

    def _has_room(self, kernel: Kernel, node: Node) -> bool:
        if self._queued[kernel.core] >= kernel.queue_depth:
            return not kernel.queue_depth
        return all(self._queued[core] < kernel.queue_depth for core in kernel.cores(node))

    def _jobs_before(self, node: Node) -> int:
        """How many of the oldest jobs must end before its operands are complete."""
        read = {self._places[value].buffer for value in node.inputs if value in self._places}
        return max(0, max((self._last_writer.get(buffer, 0) for buffer in read), default=0) - self._ended)

    def starts_at_once(self, node: Node, kernels: list[Kernel]) -> bool:
        return not self._jobs_before(node) and any(self._has_room(kernel, node) for kernel in kernels)

    def add(self, node: Node, kernels: list[Kernel]) -> None:
        """On the first of the kernels' cores that is free."""
        self._wait(self._jobs_before(node))
        while not (kernel := next((kernel for kernel in kernels if self._has_room(kernel, node)), None)):
            self._wait(1)
        nbytes = kernel.scratch_bytes(node, node.rows)
        scratch = Buffer(nbytes, kernel.memory or ARENA) if nbytes else None
        self.steps.append(run := Run(node, kernel.name, kernel.core, node.rows, scratch, kernel.queue_depth > 0))
        if run.asynchronous:
            self._in_flight.append((run, kernel))
            self._queued.update(kernel.cores(node))
            number = self._ended + len(self._in_flight)
            self._last_writer.update({self._places[value].buffer: number for value in node.outputs})

    def wait_for_all(self) -> None:
        self._wait(len(self._in_flight))


class _Placer:
    """Lets values share a buffer wherever that makes a copy unnecessary.

    Values form trees: each lies at an offset inside its parent, and each root gets a buffer.
    """

    def __init__(self, graph: Graph, kernels: dict[Node, Kernel]) -> None:
        self._graph = graph
        self._parent: dict[Value, tuple[Value, int]] = {}
        ports: tuple[Port, ...] = (*graph.inputs, *graph.outputs)
        self._ports = {port.value for port in ports}  # roots whose tree holds an input or an output
        self._memory = dict.fromkeys(self._ports, _CALLERS)
        self._alignment: dict[Value, int] = {}  # that something in a root's tree needs
        for node, kernel in kernels.items():
            if kernel.alignment > 1:
                self._alignment |= dict.fromkeys((*node.inputs, *node.outputs), kernel.alignment)
            for value in (*node.inputs, *node.outputs):
                if kernel.memory and not value.is_constant:
                    self._memory.setdefault(value, kernel.memory)
        for node in (node for node in kernels if node.pin.memory in (LATE, STATE)):
            self._memory.setdefault(node.inputs[0], ARENA)
            self._memory[node.output] = LATE if node.pin.memory == LATE else _CALLERS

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
        if (base + offset) % self._alignment.get(child, 1):
            return
        if child in self._alignment:
            self._alignment[root] = self._alignment[child]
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
            for copy in copies_of(node):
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
                memory = self._memory.get(root, ARENA)
                buffers[root] = Buffer(root.type.nbytes, ARENA if memory in (_CALLERS, LATE) else memory)
            places[value] = Place(buffers[root], offset)
        return places
