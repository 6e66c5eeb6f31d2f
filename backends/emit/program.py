"""Walks a schedule, and lets each kernel emit its runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from alohac.backends.backend import Backend, Platform
from alohac.backends.emit.power import plan_power
from alohac.backends.emit.syntax import step_comment
from alohac.backends.emit.unit import Unit
from alohac.ir.graph import Value
from alohac.ir.module import Module
from alohac.ir.schedule import Run, Schedule, Wait
from alohac.passes.waits import implied_waits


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
    unit, steps = Unit(name, module, backend.alignment, backend.threads), []
    numbers = {node: number for number, node in enumerate(module.scheduled.nodes)}
    (implied, caught_up), power = implied_waits(module.scheduled, backend), plan_power(module, backend)

    def wait_for(run: Run) -> list[str]:
        lines = backend.kernel(run).emit_wait(run, unit)
        return lines if backend.runs_in_epochs else [f"/* wait for {numbers[run.node]} */", *lines]

    for time, step in enumerate(module.scheduled.steps):
        run = step if isinstance(step, Run) else step.run
        node, kernel, number = run.node, backend.kernel(run), numbers[run.node]
        lines = [*(wait_for(caught_up[time]) if time in caught_up else ()), *power.before[time]]
        if time in implied:
            lines += [f"IF_TRACED({line})" for line in kernel.emit_wait(run, unit)]
        elif step is not run:
            lines += wait_for(run)
        elif run.rows.start:
            lines += [f"/* {number}, from row {run.rows.start} */", *kernel.emit(run, unit)]
        else:
            lines.append(f"/* {number}: {step_comment(node)} */")
            lines += kernel.emit(run, unit)
        for value, first, count in _finished_by(step):
            lines.append(f"TRACE({number}, {unit.pointer(value, first)}, {count * value.dtype.itemsize});")
        steps.append(lines + power.after[time])
    if backend.takes_blob:
        unit.constants.move_to_blob()
    sizes = module.scheduled.memory_sizes()
    sections = {bank.name: sizes[bank.name] for bank in backend.banks if bank.name in sizes}
    sections |= unit.constants.spread_over(backend.architecture.linked_memories(read_only=True))
    platform = backend.platform(unit)
    return Program(unit, steps, replace(platform, init=[*platform.init, *power.init]), sections)
