"""Reads the tensors and attributes of a file."""

from typing import Any

import onnx
from onnx import numpy_helper

from alohac.ir.errors import require
from alohac.ir.onnx_import.lowering import numpy_dtype
from alohac.ir.types import Array, TensorType


def array_of(tensor: onnx.TensorProto) -> Array:
    require(not onnx.external_data_helper.uses_external_data(tensor), "its external data is not loaded; pass a path")
    if tensor.data_type != onnx.TensorProto.STRING:
        TensorType(tuple(tensor.dims), numpy_dtype(tensor.data_type))  # refuses absurd sizes
    return numpy_helper.to_array(tensor)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    match attribute.type:
        case onnx.AttributeProto.STRING:
            return value.decode(errors="replace")
        case onnx.AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        case onnx.AttributeProto.TENSOR:
            return array_of(value)
    return value
