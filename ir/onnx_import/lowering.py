"""The registry of lowerings, and the view of an ONNX node that each one gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from alohac.ir.builder import Builder
from alohac.ir.errors import IRError, require
from alohac.ir.graph import Value
from alohac.ir.types import DTYPE_NAMES, Array, DType, Ints

Item: TypeAlias = Value | tuple[Value, ...] | None  # a tensor, a sequence, or an absent optional


class NotKnownError(IRError):
    """Compiling needs a value that is only there at run time."""

    def __init__(self, message: str, value: Value) -> None:
        super().__init__(message)
        self.value = value


@dataclass(frozen=True)
class OnnxNode:
    op_type: str
    opset: int
    inputs: Sequence[Value | None]  # None where an optional input is left out
    attributes: dict[str, Any]
    wanted: Sequence[bool]  # for each output, whether anything reads it
    given: Sequence[Item]  # the inputs in the model's own types, whereas `inputs` have types with arithmetic
    items: Sequence[Item]  # `inputs`, with the sequences among them

    def stored(self, index: int) -> Value:
        return item if index < len(self.given) and isinstance(item := self.given[index], Value) else self[index]

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise IRError(f"input {index} is missing")
        return value

    @property
    def present(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def known(self, index: int, name: str) -> Array | None:
        """An argument that older opsets give as the attribute `name`, and newer ones as a constant input."""
        if name in self.attributes:
            return np.asarray(self.attributes[name])
        value = self.optional(index)
        if value is not None and not value.is_constant:
            raise NotKnownError(f"its {name!r} input is computed at run time, but must be known when compiling", value)
        return None if value is None else value.array

    def ints(self, index: int, name: str, default: Sequence[int] = ()) -> Ints:
        array = self.known(index, name)
        return tuple(default) if array is None else tuple(map(int, array.flat))

    def axis(self, default: int) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        return normalized_axis(self.get("axis", default), self[0].type.rank)


Lowering: TypeAlias = Callable[[OnnxNode, Builder], Value | Sequence[Value | None]]

LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register


def normalized_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def numpy_dtype(element_type: int) -> DType:
    require(element_type in onnx.helper.get_all_tensor_dtypes(), f"{element_type} is not an ONNX element type")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    require(
        dtype in DTYPE_NAMES,
        f"tensors of type {onnx.TensorProto.DataType.Name(element_type).lower()} are not supported",
    )
    return dtype


def lower_as(node: OnnxNode, b: Builder, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
    """The first result of another operator's lowering. `attributes` add to the node's own."""
    results = LOWERINGS[op_type](
        replace(node, op_type=op_type, inputs=inputs, attributes=node.attributes | attributes), b
    )
    first = results if isinstance(results, Value) else results[0]
    assert isinstance(first, Value)
    return first
