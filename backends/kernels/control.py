"""The loop kernel. A body is scheduled as a model of its own, whose arena is the loop's scratch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol
from weakref import WeakKeyDictionary

from alohac.backends.emit.code import indented
from alohac.backends.emit.syntax import step_comment
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel
from alohac.ir.graph import Node, Value
from alohac.ir.module import Module
from alohac.ir.op import Op
from alohac.ir.ops import Loop
from alohac.ir.schedule import ARENA, Place, Run
from alohac.ir.target import Target
from alohac.ir.types import BOOL
from alohac.passes.memory import plan_memory, with_buffers
from alohac.passes.scheduling import schedule

_OUTSIDE = "outside"  # the memory of a body's inputs and outputs, which lie where the loop's own do
_ROUND_CYCLES = 10


class _Emitting(Target, Protocol):
    def kernel(self, run: Run) -> Kernel: ...


def _op(node: Node) -> Loop:
    assert isinstance(node.op, Loop)
    return node.op


@dataclass(frozen=True)
class LoopKernel(Kernel):
    name = "loop"
    cpu: Callable[[], _Emitting]
    _planned: WeakKeyDictionary[Loop, Module] = field(default_factory=WeakKeyDictionary, compare=False)

    def handles(self, op: Op) -> bool:
        return isinstance(op, Loop)

    def refusal(self, node: Node) -> str | None:
        return None if self.handles(node.op) else "it is not a loop"

    def _body(self, node: Node) -> Module:
        """What it carries is state, so it stays in place from round to round."""
        if (op := _op(node)) not in self._planned:
            inputs = tuple(replace(port, name=str(number)) for number, port in enumerate(op.body.inputs))
            outputs = tuple(
                replace(port, updates=str(number) if 1 <= number <= op.carried else "")
                for number, port in enumerate(op.body.outputs)
            )
            body = schedule(Module(replace(op.body, inputs=inputs, outputs=outputs)), self.cpu())
            ports = [body.scheduled.places[port.value].buffer for port in body.graph.inputs + body.graph.outputs]
            body = with_buffers(body, {buffer: replace(buffer, memory=_OUTSIDE) for buffer in ports})
            self._planned[op] = plan_memory(body, self.cpu())
        return self._planned[op]

    def scratch_bytes(self, node: Node, rows: range) -> int:
        """The last byte says whether to go on."""
        return self._body(node).scheduled.memory_sizes()[ARENA] + 1

    def cycles(self, node: Node) -> float:
        runs = self._body(node).scheduled.runs
        return _op(node).limit * (_ROUND_CYCLES + sum(self.cpu().kernel(run).cycles(run.node) for run in runs))

    def emit(self, run: Run, unit: Unit) -> list[str]:
        node, op, body = run.node, _op(run.node), self._body(run.node)
        assert run.scratch
        end, (trips, *operands), (rounds, *results) = 1 + op.carried, *map(unit.pointers, (node.inputs, node.outputs))
        carried, stacks = results[: op.carried], results[op.carried :]
        goes_on = unit.in_memory(Place(run.scratch, self.scratch_bytes(node, run.rows) - 1), BOOL)
        number = f"({rounds})[0]"
        entries = [
            f"{stack} + {number} * {value.type.size // op.limit}"
            for stack, value in zip(stacks, node.outputs[end:], strict=True)
        ]
        inner = unit.nested(body, [rounds, *carried, *operands[op.carried :], goes_on, *carried, *entries], run.scratch)

        lines = [
            f"memcpy({a}, {b}, {x.type.nbytes});" for a, b, x in zip(carried, operands, node.inputs[1:], strict=False)
        ]
        lines += [f"memset({stack}, 0, {x.type.nbytes});" for stack, x in zip(stacks, node.outputs[end:], strict=True)]
        steps = (
            []
            if _is_at_most(node.inputs[0], op.limit)
            else [f"if ({number} == {op.limit}) return 1; /* too many rounds */"]
        )
        for step in body.scheduled.runs:
            steps += [f"/* {step_comment(step.node)} */", *self.cpu().kernel(step).emit(step, inner)]
        lines += [f"*{goes_on} = true;", f"for ({number} = 0; *{goes_on} && {number} < ({trips})[0]; {number}++) {{"]
        return [*lines, *indented(steps), "}"]


def _is_at_most(trips: Value, limit: int) -> bool:
    return trips.is_constant and int(trips.array) <= limit
