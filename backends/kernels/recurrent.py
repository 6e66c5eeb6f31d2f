"""RNN, GRU and LSTM. A block of units keeps all its gates in registers, from the products to the new state."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import accumulator
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import Blocks, Stream, blocks_of, rounds_of, steps
from alohac.backends.kernels.matrix import Matrix, multiply_block, product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.tiling import NEAR_BYTES, even_width, matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Recurrent
from alohac.ir.ops.recurrent import Stage
from alohac.ir.types import F32, Array, ceil_div, is_narrow, narrowed, round_up

_MAX_SUMS = 16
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
        return len(self._scratch_vectors(node)) * self._vector_length(node) * 4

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
        for step in time_steps(f, op):
            if ahead:
                ahead.write(f, op, step)
            for number, stage in enumerate(self._stages(f.node)):
                runs = self._blocks(products, stage, padded)
                _StageWriter(f, op, products, stage, rows, padded if ahead else 0).write(f"weights{number}", runs)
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


@dataclass(frozen=True)
class _Source:
    """A vector that is multiplied."""

    name: str
    weights: Array  # [sum, unit, input]
    users: list[int]  # the sums that take it
    products: Products


@dataclass(frozen=True)
class _StageWriter:
    f: Function
    op: Recurrent
    products: Products
    stage: Stage
    rows: dict[str, int]  # where each table starts
    ahead_stride: int  # from gate to gate in `from_input`; 0 if each step multiplies its own input

    def _sources(self) -> list[_Source]:
        sums, width = self.stage.sums, self.f.node.inputs[0].shape[-1]
        (vector,) = {term.vector for term in sums if term.vector}
        weights = self.products.padded(self.f.node.inputs[1].array)
        weights = np.pad(weights, [(0, 0), (0, 0), (0, -weights.shape[-1] % self.products.depth)])

        def source(name: str, columns: slice, users: list[int]) -> _Source:
            part = narrowed(weights[[sums[index].gate for index in users], :, columns])
            return _Source(name, part, users, replace(self.products, weights=part.dtype))

        return [
            source("in", slice(0, width), [index for index, term in enumerate(sums) if term.reads_input]),
            source(vector, slice(width, None), [index for index, term in enumerate(sums) if term.vector]),
        ][bool(self.ahead_stride) :]

    def _load(self, name: str, unit: Index) -> str:
        if name in self.rows:
            return self.products.dialect.load(self.op.sum_type, "tables", unit + self.rows[name])
        return self.products.dialect.load(self.op.vector_type(name), name, unit)

    def write(self, table: str, runs: list[Blocks]) -> None:
        f, sources = self.f, self._sources()
        for source in sources:
            blocks = [
                source.weights[:, first : first + run.width].reshape(1, -1, source.weights.shape[-1])
                for run in runs
                for first in run.starts
            ]
            panels = [source.products.panels(block, block.shape[1]) for block in blocks]
            f.table(f"{source.name}_{table}", np.concatenate(panels, axis=1))
        for run in runs:
            with f.loop("unit", run.starts) as unit:
                offsets = range(0, run.width, self.products.lanes)
                self._start_sums(unit, offsets)
                for source in sources:
                    self._add_products(source, f"{source.name}_{table}", unit, offsets)
                for vector, offset in enumerate(offsets):
                    with f.block():
                        self._update(vector, unit + offset)

    def _start_sums(self, unit: Index, offsets: range) -> None:
        c_type, zero = self.products.sum_type, self.products.dialect.literal(0, self.products.sum)
        for index, term in enumerate(self.stage.sums):
            starts = [self._load(term.start, unit + offset) if term.start else zero for offset in offsets]
            if self.ahead_stride and term.reads_input:
                first = unit + term.gate * self.ahead_stride
                loads = [self.products.dialect.load(F32, "from_input", first + offset) for offset in offsets]
                starts = [f"vf32_add({start}, {load})" for start, load in zip(starts, loads, strict=True)]
            self.f.row([f"{c_type} {accumulator(index, vector)} = {start};" for vector, start in enumerate(starts)])

    def _add_products(self, source: _Source, table: str, unit: Index, offsets: range) -> None:
        f, products, (sums, _, inputs) = self.f, source.products, source.weights.shape
        streams = [
            Stream(C_TYPES[products.x], source.name, ZERO, products.depth),
            products.weight_stream(table, unit * (sums * inputs), sums * offsets.stop * products.depth),
        ]
        for x, w in steps(f, inputs // products.depth, streams, products.unroll):
            f.line(f"const {products.operand_type} a = {products.splat_input(*x)};")
            for position, index in enumerate(source.users):
                loads = [products.load_weights(*w, (position * offsets.stop + at) * products.depth) for at in offsets]
                f.row([products.step(accumulator(index, vector), "a", load) for vector, load in enumerate(loads)])

    def _update(self, vector: int, unit: Index) -> None:
        f, vectors, op = self.f, self.products.dialect, self.op
        operands = [accumulator(index, vector) for index in range(len(self.stage.sums))]
        dtypes = [op.sum_type] * len(operands) + [op.vector_type(name) for name in self.stage.reads]
        operands += [self._load(name, unit) for name in self.stage.reads]
        for name, formula in self.stage.writes.items():
            f.line(f"const {self.products.sum_type} new_{name} = {vectors.apply(formula, operands, dtypes)};")
            operands.append(f"new_{name}")
            dtypes.append(op.vector_type(name))
        f.row([vectors.store(op.vector_type(name), name, unit, f"new_{name}") for name in self.stage.writes])
