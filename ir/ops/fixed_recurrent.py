"""Recurrent layers in integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from alohac.ir.errors import require
from alohac.ir.expr import Expr, Operand, call, cast, clamp, integer
from alohac.ir.op import Types
from alohac.ir.ops.recurrent import GATES, GateSum, Recurrent, Stage
from alohac.ir.types import I16, I32

SUM_BITS = 12  # fraction bits of what an activation takes
STATE_BITS = 15  # and of what it gives, of the hidden state and of the memory
MAX_MEMORY = 2**29


def _times(a: Expr, b: Expr) -> Expr:
    return ((a * b) + integer(1 << STATE_BITS - 1)) >> STATE_BITS


def _gated(wide: Expr, gate: Expr) -> Expr:
    return call("mul_high", wide << 1, gate << 31 - STATE_BITS)


def _stored(state: Expr) -> Expr:
    return cast(clamp(state, integer(-32767), integer(32767)), I16)


class _StageBuilder:
    """Numbers the operands of a stage whose gates each have one sum of the input and one of a vector."""

    def __init__(self, op: "FixedRecurrent", gates: Sequence[int], vector: str, reads: Sequence[str]) -> None:
        self._input_shift = op.input_shift
        self._gates = list(gates)
        self._sums = [term for g in gates for term in (GateSum(g, None, vector=None), GateSum(g, None, False, vector))]
        self._reads = [*reads, *(f"{row}{gate}" for gate in gates for row in ("bias", "input_scale", "state_scale"))]

    def read(self, name: str) -> Expr:
        return Operand(len(self._sums) + self._reads.index(name))

    def state(self, name: str) -> Expr:
        return cast(self.read(name), I32)

    @property
    def first_write(self) -> Expr:
        return Operand(len(self._sums) + len(self._reads))

    def from_input(self, gate: int) -> Expr:
        total = Operand(2 * self._gates.index(gate)) << self._input_shift
        return call("mul_high", total, self.read(f"input_scale{gate}")) + self.read(f"bias{gate}")

    def from_state(self, gate: int) -> Expr:
        return call("mul_high", Operand(2 * self._gates.index(gate) + 1), self.read(f"state_scale{gate}"))

    def activated(self, activation: Expr, gate: int) -> Expr:
        return activation.of(self.from_input(gate) + self.from_state(gate))

    def stage(self, **writes: Expr) -> Stage:
        return Stage(tuple(self._sums), tuple(self._reads), writes)


@dataclass(frozen=True)
class FixedRecurrent(Recurrent):
    """`recurrent` with a 16-bit input and hidden state, a 32-bit memory, and no peepholes.

    The input and the state have separate 32-bit sums, because their scales can differ widely. After the biases,
    the third operand has a row for each gate's input sum and then for each gate's state sum. These multiply the
    sum, and the high 32 bits of the product are its value with `SUM_BITS` fraction bits, as the biases have.
    """

    name = "fixed_recurrent"
    sum_type = I32
    data_type = I16
    input_shift: int = 0  # to the left, of the input sums before they are multiplied

    @property
    def row_names(self) -> list[str]:
        scales = [f"{row}{gate}" for row in ("input_scale", "state_scale") for gate in range(GATES[self.cell])]
        return super().row_names + scales

    def infer(self, operands: Types) -> Types:
        require(len(operands) < 6, "takes no peepholes")
        return super().infer(operands)

    def stages(self, peepholes: bool) -> list[Stage]:
        return _stages(self)


def _blend(update: Expr, new: Expr, old: Expr) -> Expr:
    return _stored(new + _times(update, old - new))


def _rnn(op: FixedRecurrent) -> list[Stage]:
    s = _StageBuilder(op, [0], "hidden", [])
    return [s.stage(next=_stored(s.activated(op.candidate, 0)))]


def _gru(op: FixedRecurrent) -> list[Stage]:
    s, t = _StageBuilder(op, [0, 1], "hidden", ["hidden"]), _StageBuilder(op, [2], "gated", ["update", "hidden"])
    gated = _times(s.activated(op.gate, 1), s.state("hidden"))
    return [
        s.stage(update=_stored(s.activated(op.gate, 0)), gated=_stored(gated)),
        t.stage(next=_blend(t.state("update"), t.activated(op.candidate, 2), t.state("hidden"))),
    ]


def _gru_reset_after(op: FixedRecurrent) -> list[Stage]:
    s = _StageBuilder(op, [0, 1, 2], "hidden", ["hidden", "bias3"])
    carried = _gated(s.from_state(2) + s.read("bias3"), s.activated(op.gate, 1))
    new = op.candidate.of(s.from_input(2) + carried)
    return [s.stage(next=_blend(s.activated(op.gate, 0), new, s.state("hidden")))]


def _lstm(op: FixedRecurrent) -> list[Stage]:
    s = _StageBuilder(op, [0, 1, 2, 3], "hidden", ["memory"])
    added = _times(s.activated(op.gate, 0), s.activated(op.candidate, 3))
    memory = _gated(s.read("memory"), s.activated(op.gate, 2)) + added
    hidden = _times(s.activated(op.gate, 1), op.squash.of(s.first_write >> STATE_BITS - SUM_BITS))
    return [s.stage(memory=clamp(memory, integer(-MAX_MEMORY), integer(MAX_MEMORY)), next=_stored(hidden))]


_CELLS: dict[str, Callable[[FixedRecurrent], list[Stage]]] = {
    "rnn": _rnn,
    "gru": _gru,
    "gru_reset_after": _gru_reset_after,
    "lstm": _lstm,
}


@cache
def _stages(op: FixedRecurrent) -> list[Stage]:
    return _CELLS[op.cell](op)
