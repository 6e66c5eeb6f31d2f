"""Small constant matrices as straight-line vector code, which shares what rows or columns have in common."""

import itertools
from functools import lru_cache

import numpy as np

from alohac.backends.emit.code import INDENT
from alohac.backends.emit.syntax import number
from alohac.backends.emit.unit import Unit
from alohac.ir.types import F32, Array

_Terms = dict[str, float]  # factors, by the name of a vector


class _Program:
    def __init__(self, vector: str) -> None:
        self.vector = vector  # the C type, with which the names of its primitives start
        self.lines: list[str] = []
        self.operations = 0
        self._multiply_add = "vf32_fma" if vector == "vf32" else f"{vector}_mla"

    def _constant(self, factor: float) -> str:
        return f"{self.vector}_splat({number(factor, F32) if self.vector == 'vf32' else int(factor)})"

    def sum(self, terms: _Terms) -> str:
        (text, factor), *rest = sorted(terms.items(), key=lambda term: term[1] != 1)
        self.operations += len(rest) + (factor != 1)
        if factor != 1:
            text = f"{self.vector}_mul({self._constant(factor)}, {text})"
        for name, factor in rest:
            if abs(factor) == 1:
                text = f"{self.vector}_{'add' if factor > 0 else 'sub'}({text}, {name})"
            else:
                text = f"{self._multiply_add}({self._constant(factor)}, {name}, {text})"
        return text

    def named(self, terms: _Terms) -> str:
        if list(terms.values()) == [1]:
            return next(iter(terms))
        self.lines.append(f"const {self.vector} {(name := f't{len(self.lines)}')} = {self.sum(terms)};")
        return name


def _mirrored(rows: Array) -> list[tuple[int, int]]:
    """Neighbours that differ only in some signs, as those of two opposite points do."""
    return [
        (first, first + 1)
        for first, (one, other) in enumerate(itertools.pairwise(rows))
        if np.array_equal(abs(one), abs(other)) and (one + other).any() and (one - other).any()
    ]


@lru_cache(maxsize=256)
def _program(rows: tuple[tuple[float, ...], ...], vector: str) -> _Program:
    matrix, program = np.array(rows), _Program(vector)
    names = [f"x[{column}]" for column in range(matrix.shape[1])]

    def terms(row: Array) -> _Terms:
        return {name: float(factor) for name, factor in zip(names, row, strict=True) if factor}

    for one, other in _mirrored(matrix.T):
        a, b = names[one], names[other]
        names[one], names[other] = program.named({a: 1, b: 1}), program.named({a: 1, b: -1})
        same, opposite = matrix[:, one] + matrix[:, other], matrix[:, one] - matrix[:, other]
        matrix[:, one], matrix[:, other] = same / 2, opposite / 2
    results = list(map(terms, matrix))
    for one, other in _mirrored(matrix):
        even, odd = terms((matrix[one] + matrix[other]) / 2), terms((matrix[one] - matrix[other]) / 2)
        scale = list(odd.values())[-1]
        shared, turned = program.named(even), program.named({name: factor / scale for name, factor in odd.items()})
        results[one], results[other] = {shared: 1, turned: scale}, {shared: 1, turned: -scale}
    program.lines += [f"to[{row} * step] = {program.sum(result)};" for row, result in enumerate(results)]
    return program


def operations_of(matrix: Array) -> int:
    return _program(tuple(map(tuple, matrix)), "vf32").operations


def define_product(unit: Unit, stem: str, matrix: Array, vector: str) -> str:
    """Of a function that multiplies the vectors `x` by the matrix, and puts the results `step` apart in `to`."""
    body = "\n".join(INDENT + line for line in _program(tuple(map(tuple, matrix)), vector).lines)
    return unit.define_helper(stem, "void", f"const {vector} *x, {vector} *to, int step", body)
