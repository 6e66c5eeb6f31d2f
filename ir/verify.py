"""The rules that hold between passes. Operand types are checked when a node is made."""

import bisect
from collections import defaultdict

from alohac.ir.errors import IRError, require
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.module import Module
from alohac.ir.ops import Movement
from alohac.ir.schedule import ARENA, Buffer, Place, Run, Schedule
from alohac.ir.target import Target, kernel_named


def verify(module: Module, target: Target | None = None) -> None:
    """Raises IRError at the first broken rule. A schedule is checked against the kernels of `target`."""
    _verify_graph(module.graph)
    if module.schedule is not None:
        _verify_places(module.graph, module.schedule)
        _verify_order(module.graph, module.schedule)
        if target is not None:
            _verify_kernels(module.schedule, target)
            if module.schedule.is_planned:
                _verify_plan(module, target)


def _fail(node: Node, problem: str) -> IRError:
    return IRError(f"{node.op.name} {node.label!r} {problem}")


def _verify_graph(graph: Graph) -> None:
    require(graph.outputs, "the graph has no output")
    require(len({port.name for port in graph.inputs}) == len(graph.inputs), "two inputs have the same name")
    defined = {port.value for port in graph.inputs}
    for node in graph.nodes:
        if not all(value in defined or value.is_constant for value in node.inputs):
            raise _fail(node, "reads a value before it is defined")
        if not defined.isdisjoint(node.outputs):
            raise _fail(node, "appears twice")
        defined.update(node.outputs)
    for port in graph.outputs:
        require(port.value in defined or port.value.is_constant, f"nothing computes the output {port.name!r}")


def _verify_places(graph: Graph, schedule: Schedule) -> None:
    ports = [port.value for port in (*graph.inputs, *graph.outputs)]
    for value in ports + [result for node in graph.nodes for result in node.outputs]:
        require(value in schedule.places and not value.is_constant, f"a value of type {value.type} has no buffer")
    for value, place in schedule.places.items():
        start = (place.buffer.offset or 0) + place.offset
        fits = 0 <= place.offset <= place.buffer.nbytes - value.type.nbytes and start % value.dtype.itemsize == 0
        if not fits or value.is_constant:
            raise IRError(f"a value of type {value.type} is misaligned, constant or outside its buffer")
    buffers = [schedule.places[value].buffer for value in ports]
    require(
        len(set(buffers)) == len(buffers)
        and all(b.memory == ARENA and b.nbytes == v.type.nbytes for b, v in zip(buffers, ports, strict=True)),
        "each input and output needs a buffer of its own, of its size, in the arena",
    )


def copies_are_in_place(node: Node, places: dict[Value, Place]) -> list[bool]:
    """For each copy of a movement node, whether its source already lies at its destination."""
    assert isinstance(node.op, Movement)
    size, target = node.output.dtype.itemsize, places[node.output]
    return [
        copy.is_contiguous
        and (source := places.get(node.inputs[copy.operand])) is not None
        and source.buffer is target.buffer
        and source.offset + copy.source_offset * size == target.offset + copy.target_offset * size
        for copy in node.op.copies(node.input_types, node.output.type)
    ]


def _verify_order(graph: Graph, schedule: Schedule) -> None:
    scheduled = {run.node for run in schedule.runs}
    views_of: dict[Value, list[Node]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for node in graph.nodes:
        if node not in scheduled:
            op = node.op
            if not (
                isinstance(op, Movement) and op.background is None and all(copies_are_in_place(node, schedule.places))
            ):
                raise _fail(node, "has no step, and is not a view")
            missing[node] = len(node.inputs)
            for value in node.inputs:
                views_of[value].append(node)
    ready: set[Value] = set()

    def finish(values: list[Value]) -> None:
        while values:
            ready.add(value := values.pop())
            for view in views_of[value]:
                missing[view] -= 1
                if not missing[view]:
                    values.append(view.output)

    finish([port.value for port in graph.inputs])
    rows_done: dict[Node, int] = defaultdict(int)
    pending: set[Run] = set()
    for step in schedule.steps:
        run = step if isinstance(step, Run) else step.run
        node = run.node
        if step is run and not all(value in ready or value.is_constant for value in node.inputs):
            raise _fail(node, "runs before its operands are complete")
        if step is run and run.asynchronous:
            pending.add(run)
            continue
        if step is not run and run not in pending:
            raise _fail(node, "is waited for, but is not running")
        pending.discard(run)
        if not rows_done[node] == run.rows.start < run.rows.stop <= len(node.rows):
            raise _fail(node, f"must run rows 0 to {len(node.rows)} once each, in order")
        rows_done[node] = run.rows.stop
        if run.rows.stop == len(node.rows):
            finish(list(node.outputs))
    require(not pending, "a job is never waited for")
    for port in graph.outputs:
        require(port.value in ready, f"the steps do not complete the output {port.name!r}")


def _verify_kernels(schedule: Schedule, target: Target) -> None:
    for run in schedule.runs:
        kernel = kernel_named(target, run.kernel)
        if kernel is None or (kernel.core, kernel.queue_depth > 0) != (run.core, run.asynchronous):
            raise _fail(run.node, f"asks for kernel {run.kernel!r} on {run.core!r}, which {target.name} lacks")
        if reason := kernel.refusal(run.node):
            raise _fail(run.node, f"cannot use kernel {run.kernel!r}: {reason}")
        if kernel.scratch_bytes(run.node) > (run.scratch.nbytes if run.scratch else 0):
            raise _fail(run.node, f"needs {kernel.scratch_bytes(run.node)} bytes of scratch")
        if kernel.memory and any(buffer.memory != kernel.memory for buffer in schedule.touched_by(run)):
            raise _fail(run.node, f"needs its operands in memory {kernel.memory!r}")


def overwritable_buffers(run: Run, schedule: Schedule, target: Target) -> list[Buffer]:
    """The buffers that the result of `run` may lie exactly on top of, if they die there and it is born there."""
    kernel, node = kernel_named(target, run.kernel), run.node
    result = schedule.places[node.output].buffer
    if kernel is None or run.rows != node.rows or result.nbytes != node.output.type.nbytes:
        return []
    allowed = kernel.overwritable(node)
    safe: dict[Buffer, bool] = {}
    for index, value in enumerate(node.inputs):
        if place := schedule.places.get(value):
            whole = place.buffer.nbytes == value.type.nbytes == result.nbytes
            safe[place.buffer] = safe.get(place.buffer, True) and whole and index in allowed
    return [buffer for buffer, ok in safe.items() if ok and buffer.memory == result.memory]


def _verify_plan(module: Module, target: Target) -> None:
    """Sweeps through time, keeping the live buffers of each memory sorted by address."""
    schedule, lifetimes = module.scheduled, module.lifetimes()
    born: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, lifetime in lifetimes.items():
        born[lifetime.first].append(buffer)
    dying: dict[int, list[Buffer]] = defaultdict(list)
    live: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def extent(buffer: Buffer) -> tuple[int, int]:
        assert buffer.offset is not None
        return buffer.offset, buffer.offset + buffer.nbytes

    for time in range(-1, len(schedule.steps) + 1):
        for buffer in born[time]:
            dying[lifetimes[buffer].last].append(buffer)
            step = schedule.steps[time] if 0 <= time < len(schedule.steps) else None
            if isinstance(step, Run) and schedule.places[step.node.output].buffer is buffer:
                taken = [b for b in overwritable_buffers(step, schedule, target) if extent(b) == extent(buffer)]
                if taken and lifetimes[taken[0]].last == time:
                    dying[time].remove(taken[0])
                    continue
            (start, end), others = extent(buffer), live[buffer.memory]
            index = bisect.bisect(others, (start, end))
            floor = others[index - 1][1] if index else target.reserved_bytes(buffer.memory)
            if start < floor or (index < len(others) and others[index][0] < end):
                raise IRError(f"the buffer at {buffer.memory} + {start} overlaps another that is still in use")
            require(start % target.alignment == 0, f"the buffer at {buffer.memory} + {start} is misaligned")
            others.insert(index, (start, end))
        for buffer in dying.pop(time, []):
            others = live[buffer.memory]
            del others[bisect.bisect_left(others, extent(buffer))]
