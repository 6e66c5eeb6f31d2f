"""Recurrent layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, Operand, X, call
from alohac.ir.op import Op, Types
from alohac.ir.types import F32, Array, TensorType

Cell: TypeAlias = Literal["rnn", "gru", "gru_reset_after", "lstm"]

GATES: dict[Cell, int] = {"rnn": 1, "gru": 3, "gru_reset_after": 3, "lstm": 4}
SIGMOID, TANH = call("sigmoid", X), call("tanh", X)


@dataclass(frozen=True)
class GateSum:
    """A bias, plus a gate's weights times the input and times a vector of the cell."""

    gate: int
    bias: int
    reads_input: bool = True
    vector: str | None = "hidden"


@dataclass(frozen=True)
class Stage:
    """Part of a time step that treats each unit alone, given its sums.

    The operands of the formulas are the sums, then the vectors in `reads`, then the earlier `writes`.
    The vector `next` becomes `hidden` when the time step ends.
    """

    sums: tuple[GateSum, ...]
    reads: tuple[str, ...]
    writes: dict[str, Expr]


PEEPHOLES = ("peep_input", "peep_output", "peep_forget")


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
        require(len(operands) in ((5, 6) if self.cell == "lstm" else (4,)), "has the wrong number of operands")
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

    def stages(self, peepholes: bool) -> list[Stage]:
        """One time step. The interpreter and the kernel generator both follow it."""
        sums = tuple(GateSum(gate, gate) for gate in range(GATES[self.cell]))
        a, b, c, d, e, *rest = map(Operand, range(9))

        def gate(x: Expr) -> Expr:
            return self.gate.substitute([x])

        def candidate(x: Expr) -> Expr:
            return self.candidate.substitute([x])

        def blend(update: Expr, new: Expr, old: Expr) -> Expr:
            return call("sub", 1.0, update) * new + update * old

        match self.cell:
            case "rnn":
                return [Stage(sums, (), {"next": candidate(a)})]
            case "gru":
                second = (GateSum(2, 2, vector="gated"),)
                return [
                    Stage(sums[:2], ("hidden",), {"update": gate(a), "gated": gate(b) * c}),
                    Stage(second, ("update", "hidden"), {"next": blend(b, candidate(a), c)}),
                ]
            case "gru_reset_after":
                sums = (*sums[:2], GateSum(2, 2, vector=None), GateSum(2, 3, reads_input=False))
                return [Stage(sums, ("hidden",), {"next": blend(gate(a), candidate(c + gate(b) * d), e)})]
        memory = rest[3 * peepholes]
        if peepholes:
            input_sum, output_sum, forget_sum = a + rest[0] * e, b + rest[1] * memory, c + rest[2] * e
        else:
            input_sum, output_sum, forget_sum = a, b, c
        writes = {
            "memory": gate(forget_sum) * e + gate(input_sum) * candidate(d),
            "next": gate(output_sum) * self.squash.substitute([memory]),
        }
        return [Stage(sums, ("memory", *PEEPHOLES * peepholes), writes)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias, *rest = operands
        vectors = dict(zip(("hidden", "memory"), rest, strict=False))
        vectors.update(zip(PEEPHOLES, rest[2] if rest[2:] else (), strict=False))
        stages, width = self.stages(len(rest) == 3), x.shape[-1]
        from_input = x[:, None] @ weights[..., :width].transpose(0, 2, 1)
        recurrent = np.ascontiguousarray(weights[..., width:].transpose(0, 2, 1))
        history = np.empty((len(x), *rest[0].shape), rest[0].dtype)
        for time in reversed(range(len(x))) if self.reverse else range(len(x)):
            for stage in stages:
                terms = [
                    bias[term.bias]
                    + (from_input[time, term.gate] if term.reads_input else 0)
                    + (vectors[term.vector] @ recurrent[term.gate] if term.vector else 0)
                    for term in stage.sums
                ]
                terms += [vectors[name] for name in stage.reads]
                for name, formula in stage.writes.items():
                    terms.append(formula.evaluate(terms))
                    vectors[name] = terms[-1]
            history[time] = vectors["hidden"] = vectors["next"]
        return [vectors[name] for name in ("hidden", "memory")[: self.states]] + [history] * self.sequence

    def macs(self, operands: Types, results: Types) -> int:
        time, batch, _ = operands[0].shape
        return time * batch * operands[1].size
