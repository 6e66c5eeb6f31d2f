"""RNN, GRU and LSTM."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import Blocks, blocks_of, rounds_of
from alohac.backends.kernels.matrix import Matrix, multiply_block, product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.recurrent_stages import StageWriter, TriangleWriter
from alohac.backends.kernels.tiling import NEAR_BYTES, even_width, matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Recurrent
from alohac.ir.ops.recurrent import Stage
from alohac.ir.types import F32, Ints, ceil_div, is_narrow, round_up

_MAX_SUMS = 16
_FAR_VECTOR_CYCLES, _UPDATE_LATENCY = 2, 120
_LEAST_AHEAD, _MOST_AHEAD = 4, 24  # time steps whose inputs are multiplied together


def time_steps(f: Function, op: Recurrent) -> Iterator[Index]:
    """Yields inside the loops over sequences and time, where `in` is the input and `hidden` and `memory` the states.

    The caller writes `next`.
    """
    (length, batch, width), units = f.node.inputs[0].shape, f.node.output.shape[1]
    c_type = C_TYPES[op.data_type]

    def copy(target: str, source: str, state: str) -> None:
        f.line(f"memcpy({target}, {source}, {units} * sizeof *{state});")

    with f.loop("sequence", range(batch), scoped=False) as sequence:
        for name, value in zip(op.states, f.node.inputs[3:], strict=False):
            copy(name, address(f.reads(f"first_{name}", value), sequence * units), name)
        with f.loop("step", range(length)) as step:
            position = (step * -1 + (length - 1) if op.reverse else step) * batch + sequence
            f.line(f"const {c_type} *in = {address(f.reads('x', f.node.inputs[0]), position * width)};")
            yield step
            if op.sequence:
                copy(address(f.writes("y", f.node.outputs[-1]), position * units), "next", "next")
            f.line(f"{c_type} *const previous = hidden;")
            f.row(["hidden = next;", "next = previous;"])
        for name, value in zip(op.states, f.node.outputs, strict=False):
            copy(address(f.writes(f"last_{name}", value), sequence * units), name, name)


def _update_work(op: Recurrent, stage: Stage, lanes: int) -> Work:
    """From the sums of one vector of units to its new state."""
    work, dtypes = Work(), [op.sum_type] * len(stage.sums) + [op.vector_type(name) for name in stage.reads]
    work.load(len(dtypes), op.sum_type)
    for name, formula in stage.writes.items():
        work.add(1, formula_work(formula, tuple(dtypes), lanes)).store(1, op.sum_type)
        dtypes.append(op.vector_type(name))
    return work


@dataclass(frozen=True)
class RecurrentKernel(GeneratedKernel[Recurrent]):
    name = "recurrent"
    operator = Recurrent

    def limitation(self, node: Node) -> str | None:
        if not all(value.is_constant for value in (*node.inputs[1:3], *node.inputs[5:])):
            return "its weights are computed at run time"
        op = self.op(node)
        return next(filter(None, (Vectors.refusal(a, [op.sum_type]) for a in (op.gate, op.candidate, op.squash))), None)

    def _stages(self, node: Node) -> list[Stage]:
        return self.op(node).stages(peepholes=len(node.inputs) == 6)

    def _scratch_vectors(self, node: Node) -> list[str]:
        return ["hidden", *dict.fromkeys(name for stage in self._stages(node) for name in stage.writes)]

    def _vector_length(self, node: Node) -> int:
        """With room for a last step that reads beyond the units."""
        return round_up(node.output.shape[1], max([self.isa.lanes, *(dot.depth for dot in self.isa.dots)]))

    def _state_bytes(self, node: Node) -> int:
        begun = len(node.inputs[1].array) * any(self.chosen(node))
        return (len(self._scratch_vectors(node)) + begun) * self._vector_length(node) * 4

    def options(self, node: Node) -> list[Ints]:
        """The vectors of units in a block of `TriangleWriter`, or 0 for whole rows of weights."""
        (gates, units, _), stages, lanes = node.inputs[1].shape, self._stages(node), self.isa.lanes
        is_far = self.isa.has_large_caches and node.inputs[1].dtype == F32 and gates * units**2 * 4 > 2 * NEAR_BYTES
        if not (is_far and len(stages) == 1 and node.inputs[0].shape[0] >= _LEAST_AHEAD):
            return [(0,)]
        vectors, room = ceil_div(units, lanes), (self.isa.registers - 4) // (gates + len(stages[0].sums))
        widths = [width for width in range(1, min(room, vectors // 2) + 1) if not vectors % width]

        def cycles(width: int) -> float:
            """Of the diagonal, which is read in every step; of the rest; and of waiting for each block's update."""
            rows = width * lanes + (units - width * lanes) / 2
            return (
                vectors / width * (rows * max(gates * width * _FAR_VECTOR_CYCLES, self.isa.latency) + _UPDATE_LATENCY)
            )

        return [*((width,) for width in sorted(widths, key=cycles)), (0,)]

    def _ahead(self, node: Node) -> "_InputsAhead | None":
        (length, _, width), weights = node.inputs[0].shape, node.inputs[1]
        is_bound_by_cache = weights.dtype == F32 and weights.type.nbytes > NEAR_BYTES and not self.isa.single_issue
        if not (is_bound_by_cache and length >= _LEAST_AHEAD and self.isa.largest_tile[0] > 1):
            return None
        columns = weights.shape[0] * round_up(weights.shape[1], self.isa.lanes)
        return _InputsAhead(self._products(node), even_width(length, _MOST_AHEAD), width, columns)

    def scratch_bytes(self, node: Node, rows: range) -> int:
        ahead = self._ahead(node)
        return self._state_bytes(node) + (ahead.steps * ahead.columns * F32.itemsize if ahead else 0)

    def _products(self, node: Node) -> Products:
        x, weights = node.inputs[:2]
        dots = self.isa.dots_for(x.dtype, weights.dtype) if is_narrow(x.dtype) else []
        dot = next((dot for dot in dots if dot.x == x.dtype and not x.shape[-1] % dot.depth), None)
        return Products(self.isa, x.dtype, weights.dtype, dot)

    def _blocks(self, products: Products, stage: Stage, padded: int) -> list[Blocks]:
        sums = min(_MAX_SUMS, math.prod(self.isa.largest_tile), self.isa.registers_for(products.x) - 4)
        return blocks_of(padded, even_width(padded // products.lanes, sums // len(stage.sums)) * products.lanes)

    def work(self, node: Node) -> Work:
        op, (length, batch, width) = self.op(node), node.inputs[0].shape
        products = self._products(node)
        units, lanes, step = node.output.shape[1], products.lanes, Work()
        padded, ahead = round_up(units, lanes), self._ahead(node)
        if ahead:
            step.add(ceil_div(length, ahead.steps) / length, ahead.work())
        for stage in self._stages(node):
            step.add(padded // lanes, _update_work(op, stage, lanes))
            sources = [
                (width, sum(term.reads_input for term in stage.sums)),
                (units, sum(bool(term.vector) for term in stage.sums)),
            ]
            for run, (inputs, sums) in itertools.product(self._blocks(products, stage, padded), sources[bool(ahead) :]):
                count, vectors = ceil_div(inputs, products.depth), sums * run.width // lanes
                step.add(len(run.starts) * count, products.step_work(1, vectors, vectors))
                spilled = max(0, 2 * vectors + 1 - self.isa.registers)
                step.add(len(run.starts) * count, {"gate_spill": spilled} if products.x == F32 else {"gate": vectors})
                step.loop(len(run.starts), rounds_of(count, products.unroll))
        copies = batch * (2 * len(op.states) + length * op.sequence)
        return Work(call=1).add(length * batch, step).add(copies, memcpy=1, byte=units * op.data_type.itemsize)

    def write(self, f: Function) -> str:
        op, rest, products = self.op(f.node), f.node.inputs[2:], self._products(f.node).writing_to(f.unit)
        units, lanes, length = f.node.output.shape[1], products.lanes, self._vector_length(f.node)
        padded = round_up(units, lanes)
        for number, name in enumerate(self._scratch_vectors(f.node)):
            f.scratch(name, op.vector_type(name), number * length * 4)
            if length != units:
                f.line(f"memset({name}, 0, {length} * sizeof *{name});")
        tables = op.tables(*(products.padded(value.array) for value in (rest[0], *rest[3:])))
        rows = {name: number * padded for number, name in enumerate(tables)}
        f.table("tables", np.array(list(tables.values())))
        if ahead := self._ahead(f.node):
            f.scratch("ahead", F32, self._state_bytes(f.node))
        (triangle_vectors,), ahead_stride = self.chosen(f.node), padded if ahead else 0
        for step in time_steps(f, op):
            if ahead:
                ahead.write(f, op, step)
            for number, stage in enumerate(self._stages(f.node)):
                if triangle_vectors:
                    f.scratch("begun", F32, len(self._scratch_vectors(f.node)) * length * 4)
                    TriangleWriter(f, op, products, stage, rows, ahead_stride).write_step(
                        step, triangle_vectors * lanes
                    )
                else:
                    runs = self._blocks(products, stage, padded)
                    StageWriter(f, op, products, stage, rows, ahead_stride).write(f"weights{number}", runs)
        return op.cell


@dataclass(frozen=True)
class _InputsAhead:
    """The input's products for several time steps at once, so that they share each load of its weights."""

    products: Products
    steps: int
    width: int  # of the input
    columns: int  # the padded units of all gates

    @property
    def _tile(self) -> tuple[int, int]:
        return matrix_tile(self.products.isa, self.products, self.steps, self.columns, self.width)

    def work(self) -> Work:
        work = product_work(self.products, (self.steps, self.width, self.columns), self._tile)
        return work.add(self.steps * self.columns // self.products.lanes, float_store=1, float_load=1, float_op=1)

    def write(self, f: Function, op: Recurrent, step: Index) -> None:
        """Points `from_input` at this step's sums. The last steps overlap those before, to make a whole batch."""
        products, (length, batch, _) = self.products.writing_to(f.unit), f.node.inputs[0].shape
        rows, block = blocks_of(self.steps, self._tile[0]), self._tile[1] * products.lanes
        weights = products.padded(f.node.inputs[1].array[..., : self.width]).reshape(1, self.columns, self.width)
        table, stride = f.table("input_weights", products.panels(weights, block)), batch * self.width
        last, overlap = (length - 1) // self.steps * self.steps, -length % self.steps
        f.line(f"const int behind = {step} % {self.steps}{f' + ({step} >= {last}) * {overlap}' * bool(overlap)};")
        f.line(f"const float *from_input = &ahead[behind * {self.columns}];")
        stride = -stride if op.reverse else stride
        inputs = Matrix("in", stride, start=Index.of("behind") * -stride)
        with f.block(f"if ({step} % {self.steps} == 0)"):
            for run in blocks_of(self.columns, block):
                with f.loop("column", run.starts) as column:
                    panel = Matrix(table, run.width, start=column * self.width)
                    for total in multiply_block(f, products, inputs, panel, rows, self.width, run.width):
                        at = total.row * self.columns + column + total.column
                        f.line(products.dialect.store(F32, "ahead", at, total.name))
