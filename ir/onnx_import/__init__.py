"""ONNX to graph IR. Nothing outside this package sees a protobuf."""

from alohac.ir.onnx_import import (
    convolution,
    dense,
    elementwise,
    normalization,
    quantized,
    recurrent,
    reduction,
    resize,
    shapes,
)
from alohac.ir.onnx_import.importer import import_model
from alohac.ir.onnx_import.loader import checked_model, load_model, serialized

# Each module registers its operators when it is imported.
__all__ = [
    "checked_model",
    "convolution",
    "dense",
    "elementwise",
    "import_model",
    "load_model",
    "normalization",
    "quantized",
    "recurrent",
    "reduction",
    "resize",
    "serialized",
    "shapes",
]
