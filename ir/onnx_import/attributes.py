"""Checked attributes and inputs, for the domains whose nodes ONNX's checker does not see."""

from collections.abc import Collection
from typing import TypeVar

import numpy as np

from alohac.ir.errors import IRError, require
from alohac.ir.graph import Value
from alohac.ir.onnx_import.lowering import OnnxNode
from alohac.ir.types import Array, DType, Ints

T = TypeVar("T", int, float, str)


def accepts(node: OnnxNode, inputs: int, *attributes: str) -> None:
    """onnxruntime adds to its operators without changing their version, so what is unknown must be refused."""
    for name in node.attributes:
        require(name in attributes, f"its attribute {name!r} is not supported")
    for index in range(inputs, len(node.inputs)):
        require(node.optional(index) is None, f"its input {index} is not supported")


def shaped(node: OnnxNode, index: int, *shapes: Ints) -> Value:
    expected = " or ".join(str(list(shape)) for shape in shapes)
    require(node[index].shape in shapes, f"its input {index} is {node[index].type}, but must have the shape {expected}")
    return node[index]


def ranked(node: OnnxNode, index: int, *ranks: int) -> Value:
    x, expected = node[index], " or ".join(map(str, ranks))
    require(x.type.rank in ranks and x.type.size, f"its input {index} is {x.type}, but must have {expected} full axes")
    return x


def single(node: OnnxNode, name: str, default: T) -> T:
    value = node.get(name, default)
    if not isinstance(value, type(default)):
        raise IRError(f"its attribute {name!r} must be one {type(default).__name__}")
    return value


def positive(node: OnnxNode, name: str, default: int = 0) -> int:
    value = single(node, name, default)
    require(value > 0, f"its attribute {name!r} must be positive")
    return value


def one_of(node: OnnxNode, name: str, default: T, choices: Collection[T]) -> T:
    value = single(node, name, default)
    require(value in choices, f"its attribute {name!r} is {value!r}, not one of {', '.join(map(str, choices))}")
    return value


def numbers(node: OnnxNode, name: str, dtype: DType, *lengths: int) -> Array:
    """A list or a tensor, of one of the `lengths` if any are given. An absent one is empty."""
    array = np.asarray(node.get(f"{name}_as_tensor", node.get(name, ()))).reshape(-1)
    is_float = dtype.kind == "f"
    fits = not array.size or array.dtype.kind in ("fiu" if is_float else "iu")
    require(fits, f"its attribute {name!r} must hold {'numbers' if is_float else 'integers'}")
    expected = " or ".join(map(str, dict.fromkeys(lengths)))
    require(not lengths or array.size in lengths, f"its attribute {name!r} has {array.size} entries, not {expected}")
    with np.errstate(all="ignore"):
        return array.astype(dtype)
