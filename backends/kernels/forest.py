"""The kernel of tree ensembles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import Index
from alohac.backends.emit.syntax import C_TYPES, number
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.dialects import Dialect, dialect_for
from alohac.backends.kernels.isa import PricedKernel
from alohac.backends.kernels.loops import blocks_of, each_vector
from alohac.ir.expr import Expr, X, Y, call
from alohac.ir.graph import Node
from alohac.ir.ops.forest import STARTS, Forest
from alohac.ir.types import Array

_WALKS = 8  # at once, which hides the latency of a step and leaves each a register
_NARROW = 2  # the widest leaves that gain nothing from vectors
_EXACT_IN_FLOAT = 2**24


def _narrowest(indices: Array) -> Array:
    return indices.astype(np.min_scalar_type(indices.max()))


@dataclass(frozen=True)
class _Nodes:
    """Splits and leaves in one table, with the two children of a split side by side.

    A split has its threshold as its value. Its link holds its feature, and above that the distance to its second
    child. A leaf's link is 0, and its value is its number, or the index of its row of numbers.
    """

    roots: Array
    links: Array
    values: Array
    feature_bits: int


def _packed(tables: Sequence[Array]) -> _Nodes:
    roots, _, features, thresholds, children, leaves = tables
    is_root = np.bincount(roots, minlength=len(features)) > 0
    pairs = 2 * np.arange(len(features)) + np.cumsum(is_root)  # a root lies just before its children
    held = np.empty(pairs[-1] + 2, np.int64)
    held[pairs], held[pairs + 1], held[pairs[roots] - 1] = *children.T, roots
    is_split, feature_bits = held >= 0, int(features.max()).bit_length()
    splits, ends = held[is_split], ~held[~is_split]
    links, values = np.zeros(len(held), np.int64), np.empty(len(held), thresholds.dtype)
    links[is_split] = (pairs[splits] + 1 - np.flatnonzero(is_split)) << feature_bits | features[splits]
    values[is_split], values[~is_split] = thresholds[splits], leaves[ends, 0] if leaves.shape[1] == 1 else ends
    return _Nodes(_narrowest(pairs[roots] - 1), _narrowest(links), values, feature_bits)


def _depths(roots: Array, children: Array) -> Array:
    """The longest walk of each tree."""
    depths = [0] * (len(children) + 1)  # the last stands for every leaf
    for split, (first, second) in reversed(list(enumerate(np.maximum(children, -1).tolist()))):
        depths[split] = 1 + max(depths[first], depths[second])
    return np.asarray(np.array(depths)[roots])


@dataclass(frozen=True)
class ForestKernel(PricedKernel[Forest]):
    name = "forest"
    operator = Forest

    def limitation(self, node: Node) -> str | None:
        x, *tables = node.inputs
        if not all(table.is_constant for table in tables):
            return "its tables must be constants"
        if tables[-1].shape[0] > _EXACT_IN_FLOAT:
            return f"it has more than {_EXACT_IN_FLOAT:,} different leaves"
        self.op(node).check(x.shape[1], [table.array for table in tables])  # types alone cannot show this
        return None

    def _tile(self, node: Node) -> tuple[int, int]:
        """How many trees and rows are walked at once. A lone walk takes the fewest instructions."""
        walks = 1 if self.isa is None or self.isa.single_issue else min(_WALKS, self.isa.largest_tile[0])
        trees, rows = node.inputs[1].type.size, node.output.shape[0]
        # Rows of one tree take equally many steps, but trees of one row share a store of their wide leaves.
        rows = min(rows, walks if node.inputs[-1].shape[1] <= _NARROW else max(1, walks // trees))
        return min(trees, walks // rows), rows

    def work(self, node: Node) -> Work:
        x, roots, _, features, _, _, leaves = node.inputs
        walks, depth = x.shape[0] * roots.type.size, 1 + math.log2(1 + features.type.size / roots.type.size)
        return Work(call=1, scalar=node.output.type.size).add(walks, scalar=11 * depth + 4 * leaves.shape[1] + 4)

    def write(self, f: Function) -> str:
        op, (x, *constants), y = self.op(f.node), f.node.inputs, f.node.output
        tables = [value.array for value in constants]
        roots, columns, *_, children, leaves = tables
        nodes, (trees, rows) = _packed(tables), self._tile(f.node)
        combination = X + Y if op.kind == "sum" else call(op.kind, X, Y)
        dialect = dialect_for(f.unit, self.isa if leaves.shape[1] > _NARROW else None, combination, [y.dtype] * 2)
        f.reads("x", x)
        f.table("links", nodes.links)
        f.table("values", nodes.values)
        f.table("roots", nodes.roots)
        if leaves.shape[1] > 1:
            f.table("leaves", leaves)
        if columns.any():
            f.table("columns", _narrowest(columns))
        if trees * rows > 1:
            # At a tile's first tree: the steps that bring all of its walks to their leaves.
            deepest = np.maximum.reduceat(_depths(roots, children), np.arange(0, len(roots), trees))
            f.table("depths", _narrowest(deepest))
        f.writes("y", y)
        with f.loop("i", range(y.type.size), scoped=False) as index:
            f.line(f"y[{index}] = {number(STARTS[op.kind], y.dtype)};")
        tile = _Tile(f, nodes, dialect, combination, has_columns=bool(columns.any()), is_lone=trees * rows == 1)
        # Trees are outermost, so that each is read from memory once.
        tree_runs, row_runs = blocks_of(len(roots), trees), blocks_of(x.shape[0], rows)
        for tree_run in tree_runs:
            with f.loop("tree", tree_run.starts, scoped=len(tree_runs) > 1) as tree:
                depth = f"depths[{tree if trees == 1 else f'{tree} / {trees}'}]"
                for row_run in row_runs:
                    with f.loop("row", row_run.starts, scoped=len(row_runs) > 1) as row:
                        tile.write(
                            [tree + n for n in range(tree_run.width)], [row + n for n in range(row_run.width)], depth
                        )
        return f"{len(roots)} tree(s). A link is (distance to second child << {nodes.feature_bits}) + feature, or 0"


@dataclass(frozen=True)
class _Tile:
    f: Function
    nodes: _Nodes
    dialect: Dialect
    combination: Expr
    has_columns: bool
    is_lone: bool

    def write(self, trees: Sequence[Index], rows: Sequence[Index], depth: str) -> None:
        f, x = self.f, self.f.node.inputs[0]
        walks = [[(f"at{r * len(trees) + t}", tree) for t, tree in enumerate(trees)] for r in range(len(rows))]
        f.line(f"const {C_TYPES[x.dtype]} *const in = &x[{rows[0] * x.shape[1]}];")
        f.row([f"size_t {at} = roots[{tree}];" for of_row in walks for at, tree in of_row])
        link = "uint64_t link" if self.nodes.links.itemsize == 8 else "size_t link"
        if self.is_lone:
            with f.block(f"for ({link}; (link = links[at0]) != 0;)"):
                f.line(f"at0 += (link >> {self.nodes.feature_bits}) - {self._test('at0', 0)};")
        else:
            with f.block(f"for (int steps = {depth}; steps > 0; steps--)"):
                f.line(f"{link};")
                for r, of_row in enumerate(walks):
                    for at, _ in of_row:
                        back = f"({self._test(at, r * x.shape[1])} & (link != 0))"
                        f.line(f"link = links[{at}]; {at} += (link >> {self.nodes.feature_bits}) - {back};")
        for row, of_row in zip(rows, walks, strict=True):
            start = row * f.node.output.shape[1]
            if self.has_columns:
                for at, tree in of_row:
                    self._add_leaves(start + Index.of(f"columns[{tree}]"), [at])
            else:
                self._add_leaves(start, [at for at, _ in of_row])

    def _test(self, at: str, offset: int) -> str:
        feature = Index.of(f"(link & {2**self.nodes.feature_bits - 1})") + offset
        return f"(in[{feature}] <= values[{at}])"

    def _add_leaves(self, start: Index, walks: Sequence[str]) -> None:
        """In the trees' order, so that sums round as the model's own do, and ties fall the same way."""
        f, dialect, leaves = self.f, self.dialect, self.f.node.inputs[-1]
        width, dtype = leaves.shape[1], leaves.dtype
        for index, count in each_vector(f, "i", width, dialect.lanes):
            total = dialect.load(dtype, "y", start + index, count)
            for at in walks:
                leaf = f"values[{at}]"
                if width > 1:
                    leaf = dialect.load(dtype, "leaves", Index.of(f"(int){leaf}") * width + index, count)
                total = dialect.apply(self.combination, [total, leaf], [dtype] * 2)
            f.line(dialect.store(dtype, "y", start + index, total, count))
