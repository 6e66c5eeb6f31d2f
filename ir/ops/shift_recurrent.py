"""Recurrent layers as a fixed-point library computes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Op, Types
from alohac.ir.ops.engine_conv import shifted
from alohac.ir.types import I8, I16, Array, TensorType

STATE_FRACTION = 15
_GATE_FRACTION = 12
# Of each activation's table: the fraction bits of its index, and its entries.
_TABLES = {"sigmoid": (3, 180), "tanh": (4, 178)}


@cache
def _table(function: str) -> Array:
    bits, length = _TABLES[function]
    x = (np.arange(length) - length // 2) / 2**bits
    return np.asarray(
        np.clip(np.rint(32768 * (np.tanh(x) if function == "tanh" else 1 / (1 + np.exp(-x)))), -32767, 32767)
    )


def _activated(function: str, x: Array, fraction: int) -> Array:
    table, shift = _table(function), fraction - _TABLES[function][0]
    whole, rest = np.divmod(x, 2**shift)
    index = np.clip(whole.astype(int) + len(table) // 2, 0, len(table) - 2)
    return np.asarray(table[index] - shifted((table[index] - table[index + 1]) * rest, shift, "half_even"))


def _stored(sums: Array, shift: int) -> Array:
    return np.asarray(np.clip(shifted(sums, shift, "half_even"), -32768, 32767))


@dataclass(frozen=True)
class ShiftRecurrent(Op):
    """An RNN with tanh, or an LSTM, over one sequence x [time, in] of 16 bits. Attributes count fraction bits.

    Operands are `x, weights, bias, hidden`, and for an LSTM `memory`. Weights are [gates, units, in + units] and the
    bias [gates, units], with the gates input, candidate, forget and output. States are [units], and the hidden one
    has 15 fraction bits. A gate's sum saturates at 8, and activations interpolate a table. Rounding is half to even.

    Results are the hidden states, [time, units] with `sequence` and else [1, units], and an LSTM's last memory.
    """

    name = "shift_recurrent"
    cell: Literal["rnn", "lstm"]
    input_fraction: int
    weight_fraction: int
    bias_fraction: int
    memory_fraction: int = STATE_FRACTION
    sequence: bool = True

    def infer(self, operands: Types) -> Types:
        gates, states = (4, 2) if self.cell == "lstm" else (1, 1)
        require(len(operands) == 3 + states and operands[0].rank == 2, "takes x [time, in], weights, a bias and states")
        (time, width), units, narrow = operands[0].shape, operands[3].size, operands[1].dtype
        state = TensorType((units,), I16)
        tables = [TensorType((gates, units, width + units), narrow), TensorType((gates, units), narrow)]
        expected = [TensorType((time, width), I16), *tables, *[state] * states]
        require(narrow in (I8, I16) and list(operands) == expected, f"expected {', '.join(map(str, expected))}")
        fits = 0 <= self.input_fraction <= STATE_FRACTION >= self.memory_fraction > 4 and 0 <= self.weight_fraction < 28
        require(fits and 0 <= self.bias_fraction <= self.input_fraction + self.weight_fraction, "has wrong fractions")
        return [TensorType((time if self.sequence else 1, units), I16), *[state] * (states - 1)]

    def _input_sums(self, products: Array, bias: Array) -> Array:
        """With the fraction bits that the state's products have."""
        biased = products + np.ldexp(bias, self.input_fraction + self.weight_fraction - self.bias_fraction)
        return np.asarray(np.ldexp(biased, STATE_FRACTION - self.input_fraction))

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias, hidden, *memory = (operand.astype(np.float64) for operand in operands)
        width, history = x.shape[1], []
        for sums in self._input_sums(np.tensordot(x, weights[..., :width], (1, 2)), bias):
            gates = _stored(
                sums + weights[..., width:] @ hidden, STATE_FRACTION + self.weight_fraction - _GATE_FRACTION
            )
            hidden = _activated("tanh", gates[len(memory)], _GATE_FRACTION)
            if memory:
                admit, forget, show = _activated("sigmoid", gates[[0, 2, 3]], _GATE_FRACTION)
                added = shifted(admit * hidden, STATE_FRACTION - self.memory_fraction, "half_even")
                memory = [_stored(added + forget * memory[0], STATE_FRACTION)]
                hidden = _stored(_activated("tanh", memory[0], self.memory_fraction) * show, STATE_FRACTION)
            history.append(hidden)
        return [np.asarray(result).astype(I16) for result in (history if self.sequence else history[-1:], *memory)]

    def macs(self, operands: Types, results: Types) -> int:
        return operands[0].shape[0] * operands[1].size

    def sum_bits(self, width: int, weights: Array, bias: Array) -> int:
        """The bits, with the sign, that hold every partial sum for any input."""
        parts = np.split(np.abs(weights, dtype=np.float64) * 32768, [width], axis=-1)
        largest = self._input_sums(parts[0].sum(axis=-1), np.abs(bias, dtype=np.float64)) + parts[1].sum(axis=-1)
        return int(largest.max()).bit_length() + 1
