"""Appends nodes to a graph, folding those whose operands are all constant."""

from collections.abc import Sequence

import numpy as np

from alohac.ir.expr import Expr, Literal, Operand
from alohac.ir.graph import Node, Value, constant
from alohac.ir.interpreter import evaluate_node
from alohac.ir.op import Op
from alohac.ir.ops import Concat, Map, Reshape, Slice, Transpose
from alohac.ir.types import Ints


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.label = ""  # given to the nodes that are emitted next

    def append(self, node: Node) -> None:
        self.nodes.append(node)

    def emit(self, op: Op, *inputs: Value, label: str | None = None) -> tuple[Value, ...]:
        node = Node(op, inputs, self.label if label is None else label)
        if not any(value.type.size for value in node.outputs):
            return tuple(constant(np.empty(value.shape, value.dtype)) for value in node.outputs)
        if op.folds and all(value.is_constant for value in inputs):
            return tuple(map(constant, evaluate_node(node, [value.array for value in inputs])))
        self.append(node)
        return node.outputs

    def apply(self, op: Op, *inputs: Value, label: str | None = None) -> Value:
        return self.emit(op, *inputs, label=label)[0]

    def map(self, expr: Expr, *inputs: Value) -> Value:
        """An elementwise node, with one-element constants written into the expression."""
        if expr == Operand(0) and len(inputs) == 1:
            return inputs[0]
        rank = max((value.type.rank for value in inputs if not value.is_constant), default=-1)
        kept: dict[Value, Expr] = {}
        terms = [
            Literal(value.array.item(), value.dtype)
            if value.is_constant and value.type.size == 1 and value.type.rank <= rank
            else kept.setdefault(value, Operand(len(kept)))
            for value in inputs
        ]
        return self.apply(Map(expr.substitute(terms)), *kept)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if tuple(shape) == x.shape else self.apply(Reshape(tuple(shape)), x)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == list(range(x.type.rank)) else self.apply(Transpose(tuple(perm)), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = list(range(x.type.rank))
        perm.insert(destination % len(perm), perm.pop(source))
        return self.transpose(x, perm)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.apply(Concat(axis), *parts)

    def take(self, x: Value, axis: int, start: int, size: int) -> Value:
        """`size` consecutive entries along `axis`."""
        rank = x.type.rank
        starts = replaced((0,) * rank, axis, start)
        return self.crop(x, starts, replaced(x.shape, axis, size))

    def crop(self, x: Value, starts: Ints, sizes: Ints) -> Value:
        if sizes == x.shape and not any(starts):
            return x
        return self.apply(Slice(starts, sizes, (1,) * len(sizes)), x)


def replaced(values: Ints, index: int, value: int) -> Ints:
    return (*values[:index], value, *values[index + 1 :])
