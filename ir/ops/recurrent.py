"""Recurrent layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, Operand, X, call
from alohac.ir.op import Op, Types
from alohac.ir.types import F32, Array, DType, TensorType, wrapped

Cell: TypeAlias = Literal["rnn", "gru", "gru_reset_after", "lstm"]

GATES: dict[Cell, int] = {"rnn": 1, "gru": 3, "gru_reset_after": 3, "lstm": 4}
SIGMOID, TANH = call("sigmoid", X), call("tanh", X)
_PEEPHOLES = ("peep_input", "peep_output", "peep_forget")


@dataclass(frozen=True)
class GateSum:
    """A table's entry, if it names one, plus a gate's weights times the input and times a vector of the cell."""

    gate: int
    start: str | None
    reads_input: bool = True
    vector: str | None = "hidden"


@dataclass(frozen=True)
class Stage:
    """Part of a time step that treats each unit alone, given its sums.

    The operands of the formulas are the sums, then the vectors and tables in `reads`, then the earlier `writes`.
    The vector `next` becomes `hidden` when the time step ends.
    """

    sums: tuple[GateSum, ...]
    reads: tuple[str, ...]
    writes: Mapping[str, Expr]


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
    sum_type: ClassVar[DType] = F32  # also that of the tables and of an LSTM's memory
    data_type: ClassVar[DType] = F32
    cell: Cell
    reverse: bool = False
    sequence: bool = True
    gate: Expr = SIGMOID
    candidate: Expr = TANH
    squash: Expr = TANH  # of an LSTM's memory, on its way to the hidden state

    @property
    def states(self) -> tuple[str, ...]:
        return ("hidden", "memory") if self.cell == "lstm" else ("hidden",)

    @property
    def row_names(self) -> list[str]:
        """Of the third operand."""
        return [f"bias{row}" for row in range(GATES[self.cell] + (self.cell == "gru_reset_after"))]

    def vector_type(self, name: str) -> DType:
        return self.data_type if name in ("hidden", "next", "update", "gated") else self.sum_type

    def tables(self, rows: Array, peepholes: Array | None = None) -> dict[str, Array]:
        """The constants of each unit, by the names that the stages use."""
        named = dict(zip(self.row_names, rows, strict=True))
        return named if peepholes is None else named | dict(zip(_PEEPHOLES, peepholes, strict=True))

    def infer(self, operands: Types) -> Types:
        require(len(operands) in ((5, 6) if self.cell == "lstm" else (4,)), "has the wrong number of operands")
        x, weights, _, hidden, *_ = operands
        require(x.rank == 3 and hidden.rank == 2, "takes x [time, batch, in] and states [batch, units]")
        (time, batch, width), units = x.shape, hidden.shape[1]
        states = [TensorType((batch, units), self.vector_type(name)) for name in self.states]
        expected = [
            TensorType(x.shape, self.data_type),
            TensorType((GATES[self.cell], units, width + units), weights.dtype),
            TensorType((len(self.row_names), units), self.sum_type),
            *states,
            TensorType((3, units)),
        ]
        for operand, wanted in zip(operands, expected, strict=False):
            require(operand == wanted, f"expected {wanted}, not {operand}")
        require(weights.dtype.kind == x.dtype.kind and weights.dtype.itemsize <= x.dtype.itemsize, "has wrong weights")
        for activation in (self.gate, self.candidate, self.squash):
            require(activation.infer([self.sum_type]) == self.sum_type, f"activations must give {self.sum_type}")
        return states + [TensorType((time, batch, units), self.data_type)] * self.sequence

    def stages(self, peepholes: bool) -> list[Stage]:
        """One time step. The interpreter and the kernel generator both follow it."""
        sums = tuple(GateSum(gate, f"bias{gate}") for gate in range(GATES[self.cell]))
        operands: list[Expr] = list(map(Operand, range(9)))
        a, b, c, d, e, *rest = operands
        gate, candidate = self.gate.of, self.candidate.of

        def blend(update: Expr, new: Expr, old: Expr) -> Expr:
            return call("sub", 1.0, update) * new + update * old

        match self.cell:
            case "rnn":
                return [Stage(sums, (), {"next": candidate(a)})]
            case "gru":
                second = (GateSum(2, "bias2", vector="gated"),)
                return [
                    Stage(sums[:2], ("hidden",), {"update": gate(a), "gated": gate(b) * c}),
                    Stage(second, ("update", "hidden"), {"next": blend(b, candidate(a), c)}),
                ]
            case "gru_reset_after":
                sums = (*sums[:2], GateSum(2, "bias2", vector=None), GateSum(2, "bias3", reads_input=False))
                return [Stage(sums, ("hidden",), {"next": blend(gate(a), candidate(c + gate(b) * d), e)})]
        memory = rest[3 * peepholes]
        if peepholes:
            a, b, c = a + rest[0] * e, b + rest[1] * memory, c + rest[2] * e
        writes = {"memory": gate(c) * e + gate(a) * candidate(d), "next": gate(b) * self.squash.of(memory)}
        return [Stage(sums, ("memory", *_PEEPHOLES * peepholes), writes)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, rows, *rest = operands
        vectors = self.tables(rows, *rest[2:]) | dict(zip(self.states, rest, strict=False))
        stages, width = self.stages(len(rest) == 3), x.shape[-1]
        exact = weights.transpose(0, 2, 1).astype(F32 if self.sum_type == F32 else np.float64, order="C")
        from_input = x[:, None] @ exact[:, :width]
        history = np.empty((len(x), *rest[0].shape), self.data_type)
        for time in reversed(range(len(x))) if self.reverse else range(len(x)):
            for stage in stages:
                totals = [
                    (vectors[term.start] if term.start else 0)
                    + (from_input[time, term.gate] if term.reads_input else 0)
                    + (vectors[term.vector] @ exact[term.gate, width:] if term.vector else 0)
                    for term in stage.sums
                ]
                terms = [wrapped(np.asarray(total), self.sum_type) for total in totals]
                terms += [vectors[name] for name in stage.reads]
                for name, formula in stage.writes.items():
                    terms.append(formula.evaluate(terms))
                    vectors[name] = terms[-1]
            history[time] = vectors["hidden"] = vectors["next"]
        return [vectors[name] for name in self.states] + [history] * self.sequence

    def macs(self, operands: Types, results: Types) -> int:
        time, batch, _ = operands[0].shape
        return time * batch * operands[1].size
