"""State: an output that becomes an input of the next run, and may lie in that input's place."""

from collections.abc import Iterator

from alohac.ir.graph import Graph, Port
from alohac.ir.schedule import Buffer, Run, Schedule
from alohac.ir.target import Target, kernel_of


def state_buffers(graph: Graph, schedule: Schedule) -> dict[Buffer, Buffer]:
    """The input's buffer for that of each output that updates one."""
    return {schedule.places[new.value].buffer: schedule.places[old.value].buffer for old, new in graph.states}


def premature_updates(graph: Graph, schedule: Schedule, target: Target) -> Iterator[Port]:
    """The outputs that would overwrite their state while it is still needed."""
    if not graph.states:
        return
    places, first_write, last_read = schedule.places, dict[Buffer, tuple[int, Run]](), dict[Buffer, int]()
    for time, step in enumerate(schedule.steps):
        run = step if isinstance(step, Run) else step.run
        last_read |= {places[value].buffer: time for value in run.node.inputs if value in places}
        for value in run.node.outputs:
            first_write.setdefault(places[value].buffer, (time, run))
    for old, new in graph.states:
        source, result = places[old.value].buffer, places[new.value].buffer
        if result not in first_write or last_read.get(source, -1) < first_write[result][0]:
            continue
        time, run = first_write[result]
        kernel, node = kernel_of(target, run), run.node
        reads = [index for index, x in enumerate(node.inputs) if x in places and places[x].buffer is source]
        sizes = {x.type.nbytes for x in (new.value, node.output, *(node.inputs[index] for index in reads))}
        is_whole = len(sizes) == 1 and places[node.output].buffer is result and not run.is_partial
        if not (last_read[source] == time and is_whole and kernel and set(reads) <= set(kernel.overwritable(node))):
            yield new
