"""Reads what a compile starts from: an ONNX model, or IR text."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from alohac.ir import text
from alohac.ir.errors import InputError
from alohac.ir.interface import Interface
from alohac.ir.module import Module

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto | Module"


@dataclass(frozen=True)
class Source:
    module: Module
    onnx_bytes: bytes | None  # with its weights inside


def load_source(model: ModelSource, interface: Interface | None = None) -> Source:
    """ONNX and Lark are each slow to import, so only the one that is needed is."""
    interface = interface or Interface()
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    is_ir = isinstance(model, Module) or (path and path.suffix.lower() == text.SUFFIX)
    if is_ir and interface != Interface():
        raise InputError("--shape, --fix, --state and --max-rounds do not apply to IR, which has settled them")
    if isinstance(model, Module):
        return Source(model, None)
    if path and not path.is_file():
        raise InputError(f"{path} is a folder, not a model" if path.is_dir() else f"{path}: there is no such file")
    if path and path.suffix.lower() == text.SUFFIX:
        from alohac.ir.text.parser import load_module

        return Source(load_module(path), None)
    from alohac.ir.onnx_import import checked_model, import_model, load_model, serialized, with_fixed_inputs

    proto = with_fixed_inputs(load_model(path) if path else checked_model(model), interface)
    contents = serialized(proto)
    try:
        graph = import_model(proto, interface)
    except InputError as error:
        error.args = (f"{path}: {error}",) if path else error.args
        raise
    return Source(Module(graph), contents)
