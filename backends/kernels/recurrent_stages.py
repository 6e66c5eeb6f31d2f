"""The stages of a recurrent layer's time step. A block of units keeps its gates in registers throughout."""

from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.epilogue import accumulator
from alohac.backends.kernels.loops import Blocks, Stream, steps
from alohac.backends.kernels.products import Products
from alohac.ir.ops import Recurrent
from alohac.ir.ops.recurrent import Stage
from alohac.ir.types import F32, Array, narrowed


@dataclass(frozen=True)
class _Source:
    """A vector that is multiplied."""

    name: str
    weights: Array  # [sum, unit, input]
    users: list[int]  # the sums that take it
    products: Products


@dataclass(frozen=True)
class StageWriter:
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

    def _declare_table(self, source: _Source, table: str, runs: list[Blocks]) -> None:
        blocks = [
            source.weights[:, first : first + run.width].reshape(1, -1, source.weights.shape[-1])
            for run in runs
            for first in run.starts
        ]
        panels = [source.products.panels(block, block.shape[1]) for block in blocks]
        self.f.table(f"{source.name}_{table}", np.concatenate(panels, axis=1))

    def write(self, table: str, runs: list[Blocks]) -> None:
        f, sources = self.f, self._sources()
        for source in sources:
            self._declare_table(source, table, runs)
        for run in runs:
            with f.loop("unit", run.starts) as unit:
                offsets = range(0, run.width, self.products.lanes)
                self._start_sums(unit, offsets)
                for source in sources:
                    self._add_products(source, f"{source.name}_{table}", unit, offsets)
                self._update(unit, offsets)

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

    def _update(self, unit: Index, offsets: range) -> None:
        for vector, offset in enumerate(offsets):
            with self.f.block():
                self._update_vector(vector, unit + offset)

    def _update_vector(self, vector: int, unit: Index) -> None:
        f, vectors, op = self.f, self.products.dialect, self.op
        operands = [accumulator(index, vector) for index in range(len(self.stage.sums))]
        dtypes = [op.sum_type] * len(operands) + [op.vector_type(name) for name in self.stage.reads]
        operands += [self._load(name, unit) for name in self.stage.reads]
        for name, formula in self.stage.writes.items():
            f.line(f"const {self.products.sum_type} new_{name} = {vectors.apply(formula, operands, dtypes)};")
            operands.append(f"new_{name}")
            dtypes.append(op.vector_type(name))
        f.row([vectors.store(op.vector_type(name), name, unit, f"new_{name}") for name in self.stage.writes])


@dataclass(frozen=True)
class TriangleWriter(StageWriter):
    """Reads half of the recurrent weights in each time step, and uses them for two.

    Steps go through the blocks forwards and backwards in turn. A block reads the weights of the units that went before
    it. Their old states complete its sums, and their new ones start those of the next step, which wait in `begun`.
    """

    def write_step(self, step: Index, width: int) -> None:
        f, (*others, source), units = self.f, self._sources(), self.f.node.output.shape[1]
        padded, offsets = source.weights.shape[1], range(0, width, self.products.lanes)
        for other in others:
            self._declare_table(other, "weights", [Blocks(range(0, padded, width), width)])
        blocks = {at: source.weights[:, at : at + width].transpose(2, 0, 1) for at in range(0, padded, width)}
        tables = {
            "forwards": [block[:at] for at, block in blocks.items()],
            "backwards": [block[at + width :][::-1] for at, block in reversed(blocks.items())],
            "diagonal": [block[at : at + width] for at, block in blocks.items()],
        }
        for name, parts in tables.items():
            f.table(name, np.concatenate(parts).reshape(-1))
        unit, row_size = Index.of("unit"), len(source.users) * width
        sums = [accumulator(index, vector) for index in source.users for vector in range(len(offsets))]
        begun = {f"n{name}": unit * len(source.users) + at * self.products.lanes for at, name in enumerate(sums)}
        start_begun = [f"vf32 {name} = vf32_splat(0.0f);" for name in begun]
        store_begun = [self.products.dialect.store(F32, "begun", at, name) for name, at in begun.items()]
        with f.block(f"if ({step} == 0)"):
            f.line("const float *w = backwards;")
            with f.block(f"for (int unit = {padded - width}; unit >= 0; unit -= {width})"):
                f.row(start_begun)
                self._add_rows(f"int k = {units - 1}; k >= unit + {width}; k--", "w", {"hidden": list(begun)})
                f.row(store_begun)
        f.line(f"const int way = {step} % 2 ? -1 : 1;")
        f.line("const float *w = way > 0 ? forwards : backwards;")
        with f.loop("turn", range(0, padded, width)) as turn:
            f.line(f"const int unit = way > 0 ? {turn} : {turn * -1 + (padded - width)};")
            f.line(f"const int end = {f'unit + {width} > {units} ? {units} : ' * (padded > units)}unit + {width};")
            f.line(f"const float *own = &diagonal[{unit * row_size}];")
            self._start_sums(unit, offsets)
            loads = [self.products.dialect.load(F32, "begun", at) for at in begun.values()]
            f.row([f"{name} = vf32_add({name}, {load});" for name, load in zip(sums, loads, strict=True)])
            for other in others:
                self._add_products(other, f"{other.name}_weights", unit, offsets)
            self._add_rows("int k = unit; k < end; k++", "own", {"hidden": sums})
            f.row(start_begun)
            earlier = f"int k = way > 0 ? 0 : {units - 1}, stop = way > 0 ? unit : end - 1; k != stop; k += way"
            self._add_rows(earlier, "w", {"hidden": sums, "next": list(begun)})
            f.row(store_begun)
            self._update(unit, offsets)

    def _add_rows(self, loop: str, pointer: str, sums: dict[str, list[str]]) -> None:
        """Adds the `k`th row of weights, times that element of each state, to the sums of that state."""
        f, products, vectors = self.f, self.products, len(sums["hidden"])
        with f.block(f"for ({loop}, {pointer} += {vectors * products.lanes})"):
            f.row([f"const vf32 of_{state} = vf32_splat({state}[k]);" for state in sums])
            for at in range(vectors):
                load = f"const vf32 w{at} = {products.load_weights(pointer, ZERO, at * products.lanes)};"
                f.row([load, *(products.step(own[at], f"of_{state}", f"w{at}") for state, own in sums.items())])
