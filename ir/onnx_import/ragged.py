"""Recurrent layers over sequences of different lengths. The layer runs to the end, and the rest is masked."""

from collections.abc import Sequence
from dataclasses import replace

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, X, Y, Z, call, integer
from alohac.ir.graph import Value
from alohac.ir.onnx_import.indexing import clamped, positions, reversed_sequences
from alohac.ir.onnx_import.ordering import cumulated
from alohac.ir.ops import Dense, Gather, Recurrent, Reduce
from alohac.ir.ops.cumulate import Cumulate


def run_ragged(b: Builder, op: Recurrent, operands: Sequence[Value], lengths: Value, wants_memory: bool) -> list[Value]:
    """The results of `op`, as if each sequence ended at its length. All that an empty one gives is zero."""
    x, *rest = operands
    time, batch, _ = x.shape
    lengths = b.reshape(clamped(b, lengths, 0, time), (batch, 1))
    x = reversed_sequences(b, x, lengths, 0) if op.reverse else x
    *states, history = b.emit(replace(op, reverse=False, sequence=True), x, *rest)
    is_live = b.map(call("less", X, Y), positions(time, 0, 3), lengths)
    history = b.map(call("where", X, Y, 0.0), is_live, history)
    last = b.map(call("max", X - integer(1), integer(0)) * integer(batch) + Y, lengths, positions(batch, 0, 2))
    units = history.shape[-1]
    states[0] = b.apply(Gather(0), b.reshape(history, (time * batch, units)), b.reshape(last, (batch,)))
    if wants_memory:
        states[1] = _last_memory(b, op, [x, *rest], history, is_live)
    return states + [reversed_sequences(b, history, lengths, 0) if op.reverse else history] * op.sequence


def _last_memory(b: Builder, op: Recurrent, operands: Sequence[Value], history: Value, is_live: Value) -> Value:
    """With the hidden states known, so are all gates: the memory sums what each step adds and later ones keep."""
    x, weights, bias, hidden, memory, *peepholes = operands
    require(not peepholes, "its last cell state is not supported with both peepholes and sequence_lens")
    time, batch, units = history.shape
    previous = b.take(b.concat([b.reshape(hidden, (1, batch, units)), history], 0), 0, 0, time)
    seen = b.concat([x, previous], 2)

    def gate(index: int, activation: Expr, idle: float) -> Value:
        own = (b.reshape(b.take(value, 0, index, 1), value.shape[1:]) for value in (weights, bias))
        return b.map(call("where", Y, activation, idle), b.apply(Dense(), seen, *own), is_live)

    added = b.map(X * Y, gate(0, op.gate, 0.0), gate(3, op.candidate, 0.0))
    forget = gate(2, op.gate, 1.0)
    kept = cumulated(b, Cumulate("prod", 0), forget, exclusive=True, reverse=True)
    total = b.apply(Reduce("sum", (0,)), b.map(X * Y, added, kept))
    start = b.map(X * Y * Z, memory, b.take(forget, 0, 0, 1), b.take(kept, 0, 0, 1))
    return b.reshape(b.map(call("where", X, Y + Z, 0.0), b.take(is_live, 0, 0, 1), start, total), (batch, units))
