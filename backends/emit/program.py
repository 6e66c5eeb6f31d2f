"""Walks a schedule, and lets each kernel emit its runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from alohac.backends.backend import Backend, Platform
from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Unit
from alohac.ir.graph import Value
from alohac.ir.module import Module
from alohac.ir.schedule import Run, Schedule, Wait


@dataclass(frozen=True)
class Program:
    unit: Unit
    steps: list[list[str]]  # the statements of each step of the schedule
    platform: Platform
    section_bytes: dict[str, int]  # by the memory that each linker section is in


def _finished_by(step: Run | Wait) -> Iterator[tuple[Value, int, int]]:
    """The first element and the number of elements of each result that is complete after a step."""
    run = step if isinstance(step, Run) else step.run
    rows, node = run.rows, run.node
    if step is run and run.asynchronous:
        return
    if node.op.accumulates:
        yield from [(node.output, 0, node.output.type.size)] * (rows.stop == len(node.rows))
        return
    for value in node.outputs:
        row = value.type.size // len(node.rows)
        yield value, row * rows.start, row * len(rows)


def traced_parts(schedule: Schedule) -> list[tuple[Value, int]]:
    """What a traced build reports, in order: a result, and how many more of its elements."""
    return [(value, count) for step in schedule.steps for value, _, count in _finished_by(step)]


def emit_program(name: str, module: Module, backend: Backend) -> Program:
    unit, steps = Unit(name, module, backend.alignment), []
    numbers = {node: number for number, node in enumerate(module.scheduled.nodes)}
    for step in module.scheduled.steps:
        run = step if isinstance(step, Run) else step.run
        node, kernel, number = run.node, backend.kernel(run.kernel), numbers[run.node]
        if step is not run:
            lines = [f"/* wait for {number} */", *kernel.emit_wait(run, unit)]
        elif run.rows.start:
            lines = [f"/* {number}, from row {run.rows.start} */", *kernel.emit(run, unit)]
        else:
            lines = [
                f"/* {number}: {node.op.name} {quoted(node.label)} -> {node.output.type} */",
                *kernel.emit(run, unit),
            ]
        for value, first, count in _finished_by(step):
            lines.append(f"TRACE({number}, {unit.pointer(value, first)}, {count * value.dtype.itemsize});")
        steps.append(lines)
    if backend.takes_blob:
        unit.constants.move_to_blob()
    sizes = module.scheduled.memory_sizes()
    sections = {name: sizes[name] for name in backend.banks if name in sizes}
    sections |= unit.constants.spread_over(backend.architecture.linked_memories(read_only=True))
    return Program(unit, steps, backend.platform(unit), sections)
