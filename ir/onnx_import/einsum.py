"""Einsum, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import X, Y
from alohac.ir.graph import Value
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.reduction import reduce_axes
from alohac.ir.ops import Slice

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_UNNAMED = "0123456789:;<=>?"  # labels for the axes under an ellipsis, which align at their ends


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: str

    def size(self, labels: str) -> int:
        return math.prod(size for label, size in zip(self.labels, self.value.shape, strict=True) if label in labels)

    def grouped(self, b: Builder, *groups: str) -> Value:
        """With an axis for each group of labels. Labels that it lacks have size 1."""
        order = [self.labels.index(label) for label in "".join(groups) if label in self.labels]
        return b.reshape(b.transpose(self.value, order), [self.size(group) for group in groups])


def _among(labels: str, others: str, wanted: bool = True) -> str:
    return "".join(label for label in labels if (label in others) == wanted)


def _spelled_out(term: str, unnamed: int) -> str:
    return term.replace("...", _UNNAMED[len(_UNNAMED) - max(0, unnamed) :])


def _parsed(equation: str, operands: list[Value]) -> tuple[list[_Term], str]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    is_valid = len(written) == len(operands) and all(re.fullmatch(_TERM, term) for term in (*written, right))
    require(is_valid, f"{equation!r} is not an equation of {len(operands)} operand(s)")
    terms = [
        _Term(x, _spelled_out(term, x.type.rank + 3 - len(term))) for term, x in zip(written, operands, strict=True)
    ]
    for term in terms:
        require(len(term.labels) == term.value.type.rank, f"{equation!r} does not fit {term.value.type}")
    counts = Counter("".join(term.labels for term in terms))
    if not arrow:
        right = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    result = _spelled_out(right, len(_among(_UNNAMED, "".join(counts))))
    require(len(set(result) & set(counts)) == len(result), f"{equation!r} has an unknown or repeated result label")
    return terms, result


def _label_sizes(terms: list[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            known = sizes.setdefault(label, size)
            require(1 in (known, size) or known == size, f"an axis has both {known} and {size} entries")
            sizes[label] = known if size == 1 else size
    return sizes


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Without axes of size 1, which broadcast, and with each label once."""
    axes = [(label, size) for label, size in zip(term.labels, term.value.shape, strict=True) if size != 1]
    x, sizes, labels = b.reshape(term.value, [size for _, size in axes]), dict(axes), [label for label, _ in axes]
    if len(sizes) < len(labels):
        counts = Counter(labels)
        x = b.transpose(x, sorted(range(len(labels)), key=lambda axis: labels.index(labels[axis])))
        x = b.reshape(x, [size ** counts[label] for label, size in sizes.items()])
        steps = tuple(sum(size**power for power in range(counts[label])) for label, size in sizes.items())
        x = b.apply(Slice((0,) * len(sizes), tuple(sizes.values()), steps), x)
    return _Term(x, "".join(sizes))


def _summed(b: Builder, term: _Term, needed: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    total, kept = converted(b, reduce_axes(b, "sum", term.value, axes), term.value.dtype), _among(term.labels, needed)
    return _Term(b.reshape(total, [term.size(label) for label in kept]), kept)


def _product(b: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    """`needed` starts with the result's labels, whose order decides which operand gives the columns."""
    shared = _among(left.labels, right.labels)
    batch, inner = _among(shared, needed), _among(shared, needed, False)
    if not inner:
        labels = "".join(dict.fromkeys(_among(needed, left.labels + right.labels)))
        return _Term(b.map(X * Y, left.grouped(b, *labels), right.grouped(b, *labels)), labels)

    def as_columns(term: _Term) -> tuple[bool, int]:
        own = _among(term.labels, shared, False)
        return term.value.is_constant and not batch, max(map(needed.index, own), default=len(needed))

    left, right = sorted((left, right), key=as_columns)
    batch, inner = _among(left.labels, batch), _among(left.labels, inner)
    rows, columns = _among(left.labels, shared, False), _among(right.labels, shared, False)
    product = matrix_product(b, left.grouped(b, *batch, rows, inner), right.grouped(b, *batch, inner, columns))
    return _Term(b.reshape(product, [*map(left.size, batch + rows), *map(right.size, columns)]), batch + rows + columns)


@lowers("Einsum")
def _einsum(node: OnnxNode, b: Builder) -> Value:
    terms, result = _parsed(node.get("equation"), node.present)
    sizes, terms = _label_sizes(terms), [_diagonal(b, term) for term in terms]

    def needed_after(*done: int) -> str:
        return result + "".join(term.labels for index, term in enumerate(terms) if index not in done)

    def work(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in {*terms[pair[0]].labels, *terms[pair[1]].labels})

    terms = [_summed(b, term, needed_after(index)) for index, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=work)
        terms[first] = _product(b, terms[first], terms[second], needed_after(first, second))
        del terms[second]
    return terms[0].grouped(b, *result)
