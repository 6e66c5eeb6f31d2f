"""RNN, GRU and LSTM: one `recurrent` node for each direction."""

from collections.abc import Iterator, Sequence

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, X, Y, call, clamp
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.elementwise import ACTIVATIONS
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.ragged import run_ragged
from alohac.ir.ops import Recurrent
from alohac.ir.ops.recurrent import GATES, SIGMOID, Cell
from alohac.ir.types import F32

# Each operator's activations, by their attribute in the IR, with ONNX's defaults.
_ROLES = {
    "RNN": {"candidate": "Tanh"},
    "GRU": {"gate": "Sigmoid", "candidate": "Tanh"},
    "LSTM": {"gate": "Sigmoid", "candidate": "Tanh", "squash": "Tanh"},
}
_TAKES = {
    "alpha": {"Affine", "Elu", "HardSigmoid", "LeakyRelu", "ScaledTanh", "ThresholdedRelu"},
    "beta": {"Affine", "HardSigmoid", "ScaledTanh"},
}


def _clipped(node: OnnxNode, activation: Expr) -> Expr:
    limit = node.get("clip")
    return activation.of(clamp(X, -limit, limit)) if limit else activation


def _activations(node: OnnxNode, directions: int) -> Iterator[dict[str, Expr]]:
    roles = _ROLES[node.op_type]
    spelled = {name.lower(): name for name in ACTIVATIONS}
    names = list(node.get("activations") or [*roles.values()] * directions)
    parameters = {key: list(node.get(f"activation_{key}", [])) for key in _TAKES}
    require(len(names) >= len(roles) * directions, f"it needs {len(roles) * directions} activations")
    for _ in range(directions):
        chosen = {}
        for role in roles:
            require(names[0].lower() in spelled, f"the activation {names[0]!r} is not supported")
            name = spelled[names.pop(0).lower()]
            given = {key: values.pop(0) for key, values in parameters.items() if values and name in _TAKES[key]}
            activation = ACTIVATIONS[name](given)
            chosen[role] = activation if role == "squash" else _clipped(node, activation)
        yield chosen


def _merged_bias(b: Builder, bias: Value, cell: Cell) -> Value:
    """The input and recurrent biases [2 * gates, units], added wherever the cell allows."""
    gates = GATES[cell]
    total = b.map(X + Y, b.take(bias, 0, 0, gates), b.take(bias, 0, gates, gates))
    if cell != "gru_reset_after":
        return total
    return b.concat([b.take(total, 0, 0, 2), b.take(bias, 0, 2, 1), b.take(bias, 0, 5, 1)], 0)


def _coupled(b: Builder, by_gate: Value) -> Value:
    """The forget gate gets the input gate's parameters negated, as 1 - sigmoid(x) is sigmoid(-x)."""
    forget = b.map(call("neg", X), b.take(by_gate, 0, 0, 1))
    return b.concat(
        [b.take(by_gate, 0, 0, 2), forget, *[b.take(by_gate, 0, gate, 1) for gate in range(3, by_gate.shape[0])]], 0
    )


@lowers("RNN", "GRU", "LSTM")
def _recurrent(node: OnnxNode, b: Builder) -> list[Value | None]:
    cells: dict[str, Cell] = {"RNN": "rnn", "GRU": "gru", "LSTM": "lstm"}
    cell: Cell = "gru_reset_after" if node.get("linear_before_reset") else cells[node.op_type]
    batch_first, direction = node.get("layout", 0), node.get("direction", "forward")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(direction, [])
    require(len(backwards) == node[1].shape[0], f"direction {direction!r} does not fit weights {node[1].type}")

    def time_first(value: Value) -> Value:
        return b.transpose(value, (1, 0, 2)) if batch_first else value

    x, gates, units = time_first(node[0]), GATES[cell], node[2].shape[-1]
    time, batch, width = x.shape
    lengths = node.optional(4)
    lengths = None if lengths and lengths.is_constant and (lengths.array == time).all() else lengths
    states = [value and time_first(value) for value in map(node.optional, (5, 6) if cell == "lstm" else (5,))]
    results: list[Sequence[Value]] = []
    for index, activations in enumerate(_activations(node, len(backwards))):

        def own(value: Value | None, *shape: int, index: int = index) -> Value:
            return constant(np.zeros(shape, F32)) if value is None else b.reshape(b.take(value, 0, index, 1), shape)

        weights = b.concat([own(node[1], gates, units, width), own(node[2], gates, units, units)], 2)
        bias = _merged_bias(b, own(node.optional(3), 2 * gates, units), cell)
        rest = [own(state, batch, units) for state in states]
        if node.optional(7):
            rest.append(own(node[7], 3, units))
        op = Recurrent(cell, backwards[index], any(node.wanted[:1]), **activations)
        if node.get("input_forget"):
            require(op.gate == _clipped(node, SIGMOID), "input_forget is supported only with sigmoid gates")
            weights, bias, *rest[2:] = (_coupled(b, value) for value in (weights, bias, *rest[2:]))
        operands = (x, weights, bias, *rest)
        results.append(run_ragged(b, op, operands, lengths, any(node.wanted[2:])) if lengths else b.emit(op, *operands))

    by_output = list(zip(*results, strict=True))
    last = [
        time_first(b.concat([b.reshape(s, (1, batch, units)) for s in parts], 0)) for parts in by_output[: len(states)]
    ]
    if len(by_output) == len(states):
        return [None, *last]
    sequence = b.concat([b.reshape(part, (time, 1, batch, units)) for part in by_output[-1]], 1)
    return [b.transpose(sequence, (2, 0, 1, 3)) if batch_first else sequence, *last]
