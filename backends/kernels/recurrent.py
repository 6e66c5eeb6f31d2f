"""RNN, GRU and LSTM. A block of units keeps all its gates in registers, from the products to the new state."""

from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import padded_to_lanes
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import accumulator
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import Blocks, blocks_of
from alohac.backends.kernels.tiling import even_width
from alohac.ir.graph import Node
from alohac.ir.ops import Recurrent
from alohac.ir.ops.recurrent import PEEPHOLES, Stage
from alohac.ir.types import F32, Array, round_up

_MAX_SUMS = 16


def _stages(node: Node) -> list[Stage]:
    assert isinstance(node.op, Recurrent)
    return node.op.stages(peepholes=len(node.inputs) == 6)


def _scratch_vectors(node: Node) -> list[str]:
    return ["hidden", *dict.fromkeys(name for stage in _stages(node) for name in stage.writes)]


def begin_sequence(f: Function, sequence: Index, states: list[str]) -> None:
    """Copies a sequence's initial states into the vectors that its time steps update."""
    units = f.node.output.shape[1]
    for name, value in zip(states, f.node.inputs[3:], strict=False):
        start = address(f.reads(f"first_{name}", value), sequence * units)
        f.line(f"memcpy({name}, {start}, {units} * sizeof *{name});")


def end_step(f: Function, sequence: Index, time: Index, c_type: str) -> None:
    assert isinstance(f.node.op, Recurrent)
    batch, units = f.node.output.shape
    if f.node.op.sequence:
        target = address(f.writes("y", f.node.outputs[-1]), (time * batch + sequence) * units)
        f.line(f"memcpy({target}, next, {units} * sizeof *next);")
    f.line(f"{c_type} *const previous = hidden;")
    f.row(["hidden = next;", "next = previous;"])


def end_sequence(f: Function, sequence: Index, states: list[str]) -> None:
    units = f.node.output.shape[1]
    for name, value in zip(states, f.node.outputs, strict=False):
        f.line(
            f"memcpy({address(f.writes(f'last_{name}', value), sequence * units)}, {name}, {units} * sizeof *{name});"
        )


@dataclass(frozen=True)
class RecurrentKernel(GeneratedKernel[Recurrent]):
    name = "recurrent"
    operator = Recurrent

    def limitation(self, node: Node) -> str | None:
        if not all(value.is_constant for value in (*node.inputs[1:3], *node.inputs[5:])):
            return "its weights are computed at run time"
        op = self.op(node)
        return next(filter(None, (Vectors.refusal(a, [F32]) for a in (op.gate, op.candidate, op.squash))), None)

    def _padded_units(self, node: Node) -> int:
        return round_up(node.output.shape[1], self.isa.lanes)

    def scratch_bytes(self, node: Node) -> int:
        return len(_scratch_vectors(node)) * self._padded_units(node) * F32.itemsize

    def write(self, f: Function) -> str:
        op, x, lanes = self.op(f.node), f.node.inputs[0], self.isa.lanes
        (steps, batch, width), padded = x.shape, self._padded_units(f.node)
        f.reads("x", x)
        for number, name in enumerate(_scratch_vectors(f.node)):
            f.scratch(name, F32, number * padded * F32.itemsize)
            if padded != f.node.output.shape[1]:
                f.line(f"memset({name}, 0, {padded} * sizeof *{name});")
        if f.node.inputs[5:]:
            for name, row in zip(PEEPHOLES, padded_to_lanes(f.node.inputs[5].array, lanes), strict=True):
                f.table(name, row)
        states = ["hidden", "memory"][: op.states]
        with f.loop("sequence", range(batch), scoped=False) as sequence:
            begin_sequence(f, sequence, states)
            with f.loop("step", range(steps)) as step:
                time = step * -1 + (steps - 1) if op.reverse else step
                f.line(f"const float *in = {address('x', (time * batch + sequence) * width)};")
                for number, stage in enumerate(_stages(f.node)):
                    sums = min(_MAX_SUMS, self.isa.registers - 4) // len(stage.sums)
                    runs = blocks_of(padded, even_width(padded // lanes, sums) * lanes)
                    _StageWriter(f, Vectors(f.unit, self.isa), stage, number).write(runs, step)
                end_step(f, sequence, time, "float")
            end_sequence(f, sequence, states)
        return op.cell


@dataclass(frozen=True)
class _StageWriter:
    f: Function
    vectors: Vectors
    stage: Stage
    number: int

    def _sources(self) -> list[tuple[str, slice, list[int]]]:
        """Each vector that is multiplied, its columns of the weights, and the sums that take it."""
        width, sums = self.f.node.inputs[0].shape[-1], self.stage.sums
        (vector,) = {term.vector for term in sums if term.vector}
        columns = self.f.node.inputs[1].shape[-1]
        return [
            ("in", slice(0, width), [index for index, term in enumerate(sums) if term.reads_input]),
            (vector, slice(width, columns), [index for index, term in enumerate(sums) if term.vector]),
        ]

    def _packed(self, runs: list[Blocks]) -> Array:
        """For each block of units and each source, [column, sum, unit]."""
        weights = padded_to_lanes(self.f.node.inputs[1].array, self.vectors.lanes)
        parts = [
            weights[[self.stage.sums[index].gate for index in users], first : first + run.width, columns]
            for run in runs
            for first in run.starts
            for _, columns, users in self._sources()
        ]
        return np.concatenate([part.transpose(2, 0, 1).reshape(-1) for part in parts])

    def write(self, runs: list[Blocks], step: Index) -> None:
        f = self.f
        bias = padded_to_lanes(f.node.inputs[2].array, self.vectors.lanes)
        packed = self._packed(runs)
        weights = f.table(f"weights{self.number}", packed)
        f.table(f"bias{self.number}", bias[[term.bias for term in self.stage.sums]])
        for run in runs:
            with f.loop("unit", run.starts) as unit:
                f.line(f"const float *w = {address(weights, unit * (packed.size // bias.shape[1]))};")
                self._products(unit, run.width, bias.shape[1])
                for vector, (offset, _) in enumerate(run.vectors(self.vectors.lanes)):
                    with f.block():
                        self._update(vector, unit + offset)

    def _products(self, unit: Index, width: int, padded_units: int) -> None:
        f, vectors = self.f, self.vectors
        offsets = list(enumerate(range(0, width, vectors.lanes)))
        for index in range(len(self.stage.sums)):
            starts = [vectors.load(F32, f"bias{self.number}", unit + (index * padded_units + at)) for _, at in offsets]
            f.row([f"vf32 {accumulator(index, vector)} = {start};" for vector, start in enumerate(starts)])
        first = ZERO
        for source, columns, users in self._sources():
            count = columns.stop - columns.start
            with f.loop("i", range(count)) as i:
                f.line(f"const vf32 a = vf32_splat({source}[{i}]);")
                for position, index in enumerate(users):
                    row = first + (i * len(users) + position) * width
                    loads = {accumulator(index, vector): vectors.load(F32, "w", row + at) for vector, at in offsets}
                    f.row([f"{total} = vf32_fma(a, {load}, {total});" for total, load in loads.items()])
            first += count * len(users) * width

    def _update(self, vector: int, unit: Index) -> None:
        f, vectors = self.f, self.vectors
        operands = [accumulator(index, vector) for index in range(len(self.stage.sums))]
        operands += [vectors.load(F32, name, unit) for name in self.stage.reads]
        for name, formula in self.stage.writes.items():
            f.line(f"const vf32 new_{name} = {vectors.apply(formula, operands, [F32] * len(operands))};")
            operands.append(f"new_{name}")
        f.row([vectors.store(F32, name, unit, f"new_{name}") for name in self.stage.writes])
