"""When each part of each buffer holds something that matters."""

from collections.abc import Iterator
from dataclasses import dataclass

from alohac.ir.graph import Graph, Value
from alohac.ir.schedule import Buffer, Run, Schedule
from alohac.ir.states import state_buffers


@dataclass(frozen=True)
class Extent:
    """Bytes of a buffer, and the first and last step at which they matter."""

    offset: int
    nbytes: int
    first: int
    last: int


def _touched(run: Run) -> Iterator[tuple[Value, range | None]]:
    """Each tensor of a run, with its image rows if the run touches only those."""
    node = run.node
    for index, value in enumerate(node.inputs):
        yield value, node.input_rows(index, run.rows) if run.is_partial else None
    for value in node.outputs:
        yield value, run.rows if run.is_partial and node.streams and not node.op.accumulates else None


def _whole_extents(graph: Graph, schedule: Schedule) -> dict[Buffer, list[Extent]]:
    first = {schedule.places[port.value].buffer: -1 for port in graph.inputs}
    last = dict(first)
    for time, step in enumerate(schedule.steps):
        for buffer in schedule.touched_by(step if isinstance(step, Run) else step.run):
            first.setdefault(buffer, time)
            last[buffer] = time
    for buffer in (schedule.places[port.value].buffer for port in graph.outputs):
        first.setdefault(buffer, len(schedule.steps))
        last[buffer] = len(schedule.steps)
    return {buffer: [Extent(0, buffer.nbytes, time, last[buffer])] for buffer, time in first.items()}


def extents(graph: Graph, schedule: Schedule) -> dict[Buffer, list[Extent]]:
    """Inputs live from before the first step, outputs until after the last, and a job's operands until its wait.

    A tensor that is written or read row by row has an extent for each row, so that others can take over its space.
    A state always lives, under its input's buffer; that of its output has no bytes of its own.
    """
    live = (_row_extents if any(run.is_partial for run in schedule.runs) else _whole_extents)(graph, schedule)
    for new, old in state_buffers(graph, schedule).items():
        live[old], live[new] = ([Extent(0, nbytes, -1, len(schedule.steps))] for nbytes in (old.nbytes, 0))
    return live


def _row_extents(graph: Graph, schedule: Schedule) -> dict[Buffer, list[Extent]]:
    events: list[tuple[int, Value | Buffer, range | None]] = [(-1, port.value, None) for port in graph.inputs]
    for time, step in enumerate(schedule.steps):
        run = step if isinstance(step, Run) else step.run
        events += [(time, value, rows) for value, rows in _touched(run) if value in schedule.places]
        events += [(time, run.scratch, None)] if run.scratch else []
    events += [(len(schedule.steps), port.value, None) for port in graph.outputs]

    def buffer_of(subject: Value | Buffer) -> Buffer:
        return subject if isinstance(subject, Buffer) else schedule.places[subject].buffer

    heights: dict[Buffer, set[int]] = {}
    for _, subject, rows in events:
        if isinstance(subject, Value) and rows is not None:
            is_whole = buffer_of(subject).nbytes == subject.type.nbytes and not buffer_of(subject).ring
            heights.setdefault(buffer_of(subject), set()).add(subject.shape[1] if is_whole else 1)
    times: dict[Buffer, list[list[int]]] = {}
    for time, subject, rows in events:
        buffer = buffer_of(subject)
        height = min(heights[buffer]) if len(heights.get(buffer, ())) == 1 else 1
        spans = times.setdefault(buffer, [[] for _ in range(height)])
        for row in range(height) if rows is None or height == 1 else rows:
            spans[row][1:] = [time] * (1 if spans[row] else 2)
    return {
        buffer: [
            Extent(row * (buffer.nbytes // len(spans)), buffer.nbytes // len(spans), *span)
            for row, span in enumerate(spans)
            if span
        ]
        for buffer, spans in times.items()
    }
