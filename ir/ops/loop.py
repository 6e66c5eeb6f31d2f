"""Control flow: a graph that runs a number of times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alohac.ir.errors import ConstraintError, require
from alohac.ir.graph import Graph
from alohac.ir.interpreter import interpret_graph
from alohac.ir.op import Op, Types
from alohac.ir.types import BOOL, I64, Array, TensorType

ROUND, GOES_ON = TensorType((), I64), TensorType((), BOOL)
MAX_STEPS = 1_000_000  # in all rounds, because a compile interprets them for the self-test


class LoopLimitError(ConstraintError):
    """A loop wants more rounds than its limit."""


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` up to `trips` times. A branch is a loop of one trip or none.

    Operands are `trips`, the `carried` values, and others that every round reads. The body takes the round's number in
    place of `trips`. It gives whether to go on, the next carried values, and others that are stacked.
    Results are the number of rounds, the last carried values, and stacks of `limit` entries, zero where no round ran.
    Going on past `limit` rounds is an error.
    """

    name = "loop"
    limit: int
    carried: int
    body: Graph

    @cached_property
    def steps(self) -> int:
        return self.limit * (1 + sum(node.op.steps if isinstance(node.op, Loop) else 1 for node in self.body.nodes))

    def infer(self, operands: Types) -> Types:
        takes, gives = ([port.value.type for port in ports] for ports in (self.body.inputs, self.body.outputs))
        require(
            takes == list(operands) and takes[:1] == [ROUND], "the body must take an i64[], and the operands' types"
        )
        require(self.limit >= 1 and 0 <= self.carried < min(len(takes), len(gives)), "limit or carried is out of range")
        carried, stacked = takes[1 : 1 + self.carried], gives[1 + self.carried :]
        require(gives[: 1 + self.carried] == [GOES_ON, *carried], "the body must give a bool[], and what it carries")
        require(
            self.steps <= MAX_STEPS,
            f"its rounds have {self.steps:,} steps in all, above the limit of {MAX_STEPS:,} "
            "(where the data decides their number, lower --max-rounds)",
        )
        return [ROUND, *carried, *(entry.with_shape((self.limit, *entry.shape)) for entry in stacked)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        end, rounds, goes_on = 1 + self.carried, 0, np.array(True)
        carried = list(operands[1:end])
        stacks = [np.zeros((self.limit, *port.value.shape), port.value.dtype) for port in self.body.outputs[end:]]
        while goes_on and rounds < operands[0]:
            if rounds == self.limit:
                raise LoopLimitError(f"a loop needs more than {self.limit} rounds; raise --max-rounds")
            results = interpret_graph(self.body, [np.array(rounds, I64), *carried, *operands[end:]])
            goes_on, carried = results[0], results[1:end]
            for stack, entry in zip(stacks, results[end:], strict=True):
                stack[rounds] = entry
            rounds += 1
        return [np.array(rounds, I64), *carried, *stacks]

    def macs(self, operands: Types, results: Types) -> int:
        """At most."""
        return self.limit * self.body.macs
