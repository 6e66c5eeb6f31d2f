"""Sequences and optionals, which exist only while compiling: their lengths and positions must be known."""

import itertools

from alohac.ir.errors import IRError, require
from alohac.ir.graph import Value, constant
from alohac.ir.lengths import REFUSAL
from alohac.ir.onnx_import.context import STRUCTURAL, Context, registers
from alohac.ir.onnx_import.lowering import Item, OnnxNode, normalized_axis
from alohac.ir.types import BOOL, I64

MAX_PARTS = 10_000


def _sequence(node: OnnxNode) -> tuple[Value, ...]:
    if not isinstance(sequence := node.items[0], tuple):
        raise IRError("its first input must be a sequence")
    return sequence


def _position(node: OnnxNode, index: int, default: int, beyond: int = 0) -> int:
    length, (position,) = len(_sequence(node)), node.ints(index, "position", [default])
    require(-length <= position < length + beyond, f"position {position} is outside a sequence of {length}")
    return position + length * (position < 0)


@registers(STRUCTURAL, "SequenceEmpty", "SequenceConstruct")
def _construct(node: OnnxNode, b: Context) -> list[Item]:
    return [tuple(node.present)]


@registers(STRUCTURAL, "SequenceLength")
def _length(node: OnnxNode, b: Context) -> Value:
    return constant(len(_sequence(node)), I64)


@registers(STRUCTURAL, "SequenceAt")
def _at(node: OnnxNode, b: Context) -> Value:
    return _sequence(node)[_position(node, 1, 0)]


@registers(STRUCTURAL, "SequenceInsert")
def _insert(node: OnnxNode, b: Context) -> list[Item]:
    sequence = _sequence(node)
    at = _position(node, 2, len(sequence), beyond=1)
    return [(*sequence[:at], node[1], *sequence[at:])]


@registers(STRUCTURAL, "SequenceErase")
def _erase(node: OnnxNode, b: Context) -> list[Item]:
    sequence, at = _sequence(node), _position(node, 1, -1)
    return [sequence[:at] + sequence[at + 1 :]]


@registers(STRUCTURAL, "SplitToSequence")
def _split(node: OnnxNode, b: Context) -> list[Item]:
    x, axis, sizes = node[0], node.axis(0), node.ints(1, "split", [1])
    require(axis not in b.lengths(x), REFUSAL)
    extent = x.shape[axis]
    if node.optional(1) is None or not node[1].type.rank:
        require(sizes[0] > 0 and extent // sizes[0] <= MAX_PARTS, f"it must make 1 to {MAX_PARTS:,} parts")
        sizes = tuple(min(sizes[0], extent - start) for start in range(0, extent, sizes[0]))
    require(sum(sizes) == extent, f"parts of {list(sizes)} do not add up to {extent}")
    parts = [
        b.take(x, axis, start, size) for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]
    if node.optional(1) is None and not node.get("keepdims", 1):
        parts = [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return [tuple(parts)]


@registers(STRUCTURAL, "ConcatFromSequence")
def _concat(node: OnnxNode, b: Context) -> Value:
    parts, is_new = _sequence(node), bool(node.get("new_axis"))
    require(parts, "its sequence is empty")
    axis = normalized_axis(node.get("axis"), parts[0].type.rank + is_new)
    return stacked(b, parts, axis) if is_new else b.concat([part for part in parts if part.type.size] or parts, axis)


def stacked(b: Context, parts: tuple[Value, ...], axis: int) -> Value:
    return b.concat([b.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


@registers(STRUCTURAL, "Identity", "Optional", "OptionalGetElement")
def _passed_on(node: OnnxNode, b: Context) -> list[Item]:
    item = next(iter(node.given), None)
    require(item is not None or node.op_type != "OptionalGetElement", "its optional is empty")
    return [item]


@registers(STRUCTURAL, "OptionalHasElement")
def _has_element(node: OnnxNode, b: Context) -> Value:
    return constant(next(iter(node.items), None) is not None, BOOL)
