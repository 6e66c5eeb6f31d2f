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


def _finished_by(step: Run | Wait) -> tuple[Run, tuple[Value, ...]]:
    """The step's run, and the results that are complete after it."""
    run = step if isinstance(step, Run) else step.run
    done = run.rows.stop == len(run.node.rows) and not (step is run and run.asynchronous)
    return run, run.node.outputs if done else ()


def traced_values(schedule: Schedule) -> Iterator[Value]:
    """What a traced build reports, in order."""
    return (value for step in schedule.steps for value in _finished_by(step)[1])


def emit_program(name: str, module: Module, backend: Backend) -> Program:
    unit, steps = Unit(name, module, backend.alignment), []
    numbers = {run: number for number, run in enumerate(module.scheduled.runs)}
    for step in module.scheduled.steps:
        run, results = _finished_by(step)
        node, kernel = run.node, backend.kernel(run.kernel)
        if step is run:
            lines = [f"/* {numbers[run]}: {node.op.name} {quoted(node.label)} -> {node.output.type} */"]
            lines += kernel.emit(run, unit)
        else:
            lines = [f"/* wait for {numbers[run]} */", *kernel.emit_wait(run, unit)]
        lines += [f"TRACE({numbers[run]}, {unit.pointer(value)}, {value.type.nbytes});" for value in results]
        steps.append(lines)
    return Program(unit, steps, backend.platform(unit))
