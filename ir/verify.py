"""The rules that hold between passes. Operand types are checked when a node is made."""

import bisect
from collections import Counter, defaultdict

from alohac.ir.copies import copies_of
from alohac.ir.errors import IRError, require
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.liveness import Extent, extents
from alohac.ir.module import Module
from alohac.ir.op import is_image
from alohac.ir.ops import Linear, Loop, Movement, Pool
from alohac.ir.ops.selection import COUNT
from alohac.ir.schedule import ARENA, LATE, Buffer, Place, Run, Schedule
from alohac.ir.states import premature_updates, state_buffers
from alohac.ir.target import Target, kernel_of


def verify(module: Module, target: Target | None = None) -> None:
    """Raises IRError at the first broken rule. A schedule is checked against the kernels of `target`."""
    _verify_graph(module.graph)
    if module.schedule is not None:
        _verify_places(module.graph, module.schedule)
        _verify_order(module.graph, module.schedule)
        if target is not None:
            _verify_kernels(module.graph, module.schedule, target)
            _verify_queues(module.schedule, target)
            for port in premature_updates(module.graph, module.schedule, target):
                raise IRError(f"the output {port.name!r} overwrites its state too early")
            if module.schedule.is_planned:
                _verify_plan(module, target)
                _verify_late_steps(module, target)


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
        if isinstance(node.op, Loop):
            _verify_graph(node.op.body)
        defined.update(node.outputs)
    for port in graph.outputs:
        require(port.value in defined or port.value.is_constant, f"nothing computes the output {port.name!r}")
    _verify_ports(graph)


def _verify_ports(graph: Graph) -> None:
    require(not any(port.updates or port.counts for port in graph.inputs), "only outputs update or count")
    updated = [port.updates for port in graph.outputs if port.updates]
    require(len(updated) == len(set(updated)) == len(graph.states), "each state must be an input that is updated once")
    for old, new in graph.states:
        require(old.value.type == new.value.type, f"the output {new.name!r} does not have the type of its state")
    ranks = {port.name: port.value.type.rank for port in graph.outputs}
    for port in graph.outputs:
        fits = port.value.type == COUNT and 0 <= port.axis < ranks.get(port.counts, 0)
        require(fits or not port.counts, f"the output {port.name!r} must be an i32[] that counts an axis of another")


def _verify_places(graph: Graph, schedule: Schedule) -> None:
    ports = [port.value for port in (*graph.inputs, *graph.outputs)]
    for value in ports + [result for node in graph.nodes for result in node.outputs]:
        require(value in schedule.places and not value.is_constant, f"a value of type {value.type} has no buffer")
    for value, place in schedule.places.items():
        start = (place.buffer.offset or 0) + place.offset
        fits = 0 <= place.offset <= place.buffer.nbytes - value.type.nbytes and start % value.dtype.itemsize == 0
        if ring := place.buffer.ring:
            is_ring = is_image(value.type) and place.buffer.nbytes * value.shape[1] == value.type.nbytes * ring
            fits = is_ring and not place.offset and value not in ports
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
    size, target = node.output.dtype.itemsize, places[node.output]
    return [
        copy.is_contiguous
        and (source := places.get(node.inputs[copy.operand])) is not None
        and source.buffer is target.buffer
        and source.offset + copy.source_offset * size == target.offset + copy.target_offset * size
        for copy in copies_of(node)
    ]


def is_view(node: Node, places: dict[Value, Place]) -> bool:
    if not isinstance(node.op, Movement) or node.op.background is not None:
        return False
    return not node.output.type.size or all(copies_are_in_place(node, places))


def _verify_order(graph: Graph, schedule: Schedule) -> None:
    scheduled = {run.node for run in schedule.runs}
    views_of: dict[Value, list[Node]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for node in graph.nodes:
        if node not in scheduled:
            if not is_view(node, schedule.places):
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

    finish([port.value for port in graph.inputs] + [value for value in views_of if value.is_constant])
    rows_done: dict[Node, int] = defaultdict(int)
    pending: set[Run] = set()
    written: dict[Buffer, tuple[Value, int]] = {}  # the image that is being written to each, and its rows so far

    def is_there(run: Run, index: int, value: Value) -> bool:
        buffer = None if value.is_constant else schedule.places[value].buffer
        if buffer is None or (value in ready and not buffer.ring):
            return True
        needed, (image, rows) = run.node.input_rows(index, run.rows), written.get(buffer, (value, 0))
        is_same = image.shape[:2] == value.shape[:2] and image.type.nbytes == value.type.nbytes
        if needed is None or not is_same or schedule.places[image] != schedule.places[value]:
            return False
        return not needed or (needed.stop <= rows and (not buffer.ring or rows - buffer.ring <= needed.start))

    for step in schedule.steps:
        run = step if isinstance(step, Run) else step.run
        node = run.node
        if step is run and not all(is_there(run, index, value) for index, value in enumerate(node.inputs)):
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
        if run.is_partial and is_image(node.output.type) and not node.op.accumulates:
            written[schedule.places[node.output].buffer] = node.output, run.rows.stop
        if run.rows.stop == len(node.rows):
            finish(list(node.outputs))
    require(not pending, "a job is never waited for")
    for port in graph.outputs:
        require(port.value in ready, f"the steps do not complete the output {port.name!r}")


def _verify_kernels(graph: Graph, schedule: Schedule, target: Target) -> None:
    callers = {schedule.places[port.value].buffer for port in graph.inputs + graph.outputs}
    banks = {bank.name for bank in target.banks}
    for run in schedule.runs:
        kernel = kernel_of(target, run)
        if kernel is None or (kernel.queue_depth > 0) != run.asynchronous:
            raise _fail(run.node, f"asks for kernel {run.kernel!r} on {run.core!r}, which {target.name} lacks")
        if reason := kernel.refusal(run.node):
            raise _fail(run.node, f"cannot use kernel {run.kernel!r}: {reason}")
        if kernel.scratch_bytes(run.node, run.rows) > (run.scratch.nbytes if run.scratch else 0):
            raise _fail(run.node, f"needs {kernel.scratch_bytes(run.node, run.rows)} bytes of scratch")
        in_rings = any(buffer.ring for buffer in schedule.touched_by(run))
        if (in_rings or (run.is_partial and not isinstance(run.node.op, Linear | Pool))) and not (
            kernel.streams and run.node.streams and len(run.rows) == 1
        ):
            raise _fail(
                run.node,
                f"cannot run rows {run.rows.start} to {run.rows.stop} with kernel {run.kernel!r} in these buffers",
            )
        reached = {kernel.memory, *(banks if kernel.memory == ARENA else ())}
        if kernel.memory and any(b.memory not in reached or b in callers for b in schedule.touched_by(run)):
            raise _fail(run.node, f"needs its operands in memory {kernel.memory!r}")


def _verify_queues(schedule: Schedule, target: Target) -> None:
    queued = Counter[str]()
    for step in schedule.steps:
        run = step if isinstance(step, Run) else step.run
        if run.asynchronous and (kernel := kernel_of(target, run)):
            for core in kernel.cores(run.node):
                queued[core] += 1 if step is run else -1
                if queued[core] > kernel.queue_depth:
                    raise _fail(run.node, f"starts while {core!r} has no room for another job")


def overwritable_buffers(
    run: Run, time: int, live: dict[Buffer, list[Extent]], schedule: Schedule, target: Target
) -> list[Buffer]:
    """The buffers that die at step `time`, and that its result, which is born there, may lie exactly on top of."""
    kernel, node = kernel_of(target, run), run.node
    result = schedule.places[node.output].buffer
    is_born = [extent.first for extent in live[result]] == [time]
    if kernel is None or not is_born or run.is_partial or result.nbytes != node.output.type.nbytes:
        return []
    if node.pin.memory == LATE:  # the next frame writes its operand while its result is still needed
        return []
    allowed = kernel.overwritable(node)
    safe: dict[Buffer, bool] = {}
    for index, value in enumerate(node.inputs):
        if place := schedule.places.get(value):
            whole = place.buffer.nbytes == value.type.nbytes == result.nbytes
            dies = [extent.last for extent in live[place.buffer]] == [time]
            safe[place.buffer] = safe.get(place.buffer, True) and whole and dies and index in allowed
    return [buffer for buffer, ok in safe.items() if ok and buffer.memory == result.memory]


def _verify_plan(module: Module, target: Target) -> None:
    """Sweeps through time, keeping the live extents of each memory sorted by address."""
    schedule = module.scheduled
    live = extents(module.graph, schedule)
    born: dict[int, list[tuple[Buffer, Extent]]] = defaultdict(list)
    for buffer, own in live.items():
        require(
            (buffer.offset or 0) % target.alignment == 0,
            f"the buffer at {buffer.memory} + {buffer.offset} is misaligned",
        )
        for extent in own:
            born[extent.first] += [(buffer, extent)] * (extent.nbytes > 0)
    for new, old in state_buffers(module.graph, schedule).items():
        require(new.offset == old.offset, "a state's output must lie where its input does")
    dying: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
    taken: list[tuple[str, int, int]] = []
    for time in range(-1, len(schedule.steps) + 1):
        step = schedule.steps[time] if 0 <= time < len(schedule.steps) else None
        for buffer, extent in born[time]:
            memory, start = buffer.memory, (buffer.offset or 0) + extent.offset
            dying[extent.last].append(span := (memory, start, start + extent.nbytes))
            is_result = isinstance(step, Run) and schedule.places[step.node.output].buffer is buffer
            under = (
                overwritable_buffers(step, time, live, schedule, target) if isinstance(step, Run) and is_result else []
            )
            if any(other.offset == start for other in under):
                dying[time].remove(span)
                continue
            index = bisect.bisect(taken, span)
            neighbours = [other for other in taken[max(0, index - 1) : index + 1] if other[0] == memory]
            if start < target.reserved_bytes(memory) or any(
                low < span[2] and start < high for _, low, high in neighbours
            ):
                raise IRError(f"the buffer at {memory} + {start} overlaps another that is still in use")
            taken.insert(index, span)
        for span in dying.pop(time, []):
            del taken[bisect.bisect_left(taken, span)]


def _verify_late_steps(module: Module, target: Target) -> None:
    """They may run in the middle of the next frame, whose steps must leave their buffers alone."""
    schedule = module.scheduled
    late = [run for run in schedule.runs if run.node.pin.late]
    if not late:
        return
    require(not module.graph.states, "frames cannot overlap in a model with state")
    on_cpu = all(run.core == target.architecture.cpu.name for run in late)
    require(on_cpu and list(schedule.steps[-len(late) :]) == late, "late steps must come last, and run on the CPU")
    theirs = schedule.late_buffers
    early = [run for run in schedule.runs if not run.node.pin.late]
    first_carry = next((at for at, run in enumerate(early) if run.node.pin.memory == LATE), len(early))
    others = [b for run in early[:first_carry] for b in schedule.touched_by(run) if b.memory == ARENA]
    end = max(((buffer.offset or 0) + buffer.nbytes for buffer in others), default=0)
    require(all(b.memory == ARENA and (b.offset or 0) >= end for b in theirs), "late steps need the arena's end alone")
