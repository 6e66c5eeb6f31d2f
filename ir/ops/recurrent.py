"""Recurrent layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, X, call
from alohac.ir.op import Op, Types
from alohac.ir.types import F32, Array, TensorType

Cell: TypeAlias = Literal["rnn", "gru", "gru_reset_after", "lstm"]

GATES: dict[Cell, int] = {"rnn": 1, "gru": 3, "gru_reset_after": 3, "lstm": 4}
SIGMOID, TANH = call("sigmoid", X), call("tanh", X)


@dataclass(frozen=True)
class Recurrent(Op):
    """One direction of a recurrent layer over x [time, batch, in].

    Operands are `x, weights, bias, hidden`, and for an LSTM also `memory` and optionally `peepholes`.
    Weights are [gates, units, in + units] and the bias [gates, units], with gates in ONNX's order: update,
    reset, candidate for a GRU; input, output, forget, candidate for an LSTM. `gru_reset_after` applies the
    reset gate after the recurrent product, whose own bias is a fourth row. States are [batch, units].

    Results are the last states, and then, if `sequence`, every hidden state as [time, batch, units].
    """

    name = "recurrent"
    cell: Cell
    reverse: bool = False
    sequence: bool = True
    gate: Expr = SIGMOID
    candidate: Expr = TANH
    squash: Expr = TANH  # of an LSTM's memory, on its way to the hidden state

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1

    def infer(self, operands: Types) -> Types:
        require(
            len(operands) in ((5, 6) if self.cell == "lstm" else (4,)), "has the wrong number of operands"
        )
        x, hidden = operands[0], operands[3]
        require(x.rank == 3 and hidden.rank == 2, "takes x [time, batch, in] and states [batch, units]")
        (time, batch, width), units, gates = x.shape, hidden.shape[1], GATES[self.cell]
        biases = gates + (self.cell == "gru_reset_after")
        shapes = [x.shape, (gates, units, width + units), (biases, units), *[(batch, units)] * 2, (3, units)]
        for operand, shape in zip(operands, shapes, strict=False):
            require(operand == TensorType(shape), f"expected {TensorType(shape)}, not {operand}")
        for activation in (self.gate, self.candidate, self.squash):
            require(activation.infer([F32]) == F32, "activations must give float32")
        return [hidden] * self.states + [TensorType((time, batch, units))] * self.sequence

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias, *rest = operands
        states, peepholes = rest[: self.states], rest[self.states :]
        width = x.shape[-1]
        from_input = x[:, None] @ weights[..., :width].transpose(0, 2, 1) + bias[: len(weights), None]
        recurrent = np.ascontiguousarray(weights[..., width:].transpose(0, 2, 1))
        history = np.empty((len(x), *states[0].shape), x.dtype)
        for time in reversed(range(len(x))) if self.reverse else range(len(x)):
            if self.cell == "lstm":
                states = self._lstm(from_input[time] + states[0] @ recurrent, states[1], *peepholes)
            elif self.cell == "rnn":
                states = [self.candidate.evaluate([from_input[time, 0] + states[0] @ recurrent[0]])]
            else:
                states = [self._gru(from_input[time], states[0], recurrent, bias[-1])]
            history[time] = states[0]
        return [*states, *[history] * self.sequence]

    def _lstm(self, sums: Array, memory: Array, peepholes: Array | None = None) -> list[Array]:
        def gate(index: int, seen: Array) -> Array:
            return self.gate.evaluate(
                [sums[index] if peepholes is None else sums[index] + peepholes[index] * seen]
            )

        memory = gate(2, memory) * memory + gate(0, memory) * self.candidate.evaluate([sums[3]])
        return [gate(1, memory) * self.squash.evaluate([memory]), memory]

    def _gru(self, from_input: Array, hidden: Array, recurrent: Array, last_bias: Array) -> Array:
        update, reset = self.gate.evaluate([from_input[:2] + hidden @ recurrent[:2]])
        if self.cell == "gru":
            carried = (reset * hidden) @ recurrent[2]
        else:
            carried = reset * (hidden @ recurrent[2] + last_bias)
        return np.asarray((1 - update) * self.candidate.evaluate([from_input[2] + carried]) + update * hidden)

    def macs(self, operands: Types, results: Types) -> int:
        time, batch, _ = operands[0].shape
        return time * batch * operands[1].size
