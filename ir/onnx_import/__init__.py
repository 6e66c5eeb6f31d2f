"""ONNX to graph IR. Nothing outside this package sees a protobuf."""

import importlib
import pkgutil

from alohac.ir.onnx_import.importer import import_model
from alohac.ir.onnx_import.inputs import with_fixed_inputs
from alohac.ir.onnx_import.loader import checked_model, load_model, serialized

__all__ = ["checked_model", "import_model", "load_model", "serialized", "with_fixed_inputs"]

# Each module registers its operators when it is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
