"""Compiles ONNX models to fast, self-contained C.

build = alohac.compile("model.onnx", target="host")
build.save("build/")
scores = build(image)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alohac.build import Build
    from alohac.compiler import compile
    from alohac.exploring import explore
    from alohac.ir.errors import AlohacError, ConstraintError, InputError

__all__ = ["AlohacError", "Build", "ConstraintError", "InputError", "compile", "explore"]

_MODULES = {"Build": "build", "compile": "compiler", "explore": "exploring"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts without NumPy and ONNX."""
    if name not in __all__:
        raise AttributeError(f"module 'alohac' has no attribute {name!r}")
    return getattr(importlib.import_module(f"alohac.{_MODULES.get(name, 'ir.errors')}"), name)
