"""Reads what a compile starts from: an ONNX model, or IR text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from alohac.ir import text
from alohac.ir.errors import InputError
from alohac.ir.module import Module

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto"
Shapes: TypeAlias = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Source:
    module: Module
    onnx_bytes: bytes | None  # with its weights inside


def load_source(model: ModelSource, shapes: Shapes | None = None) -> Source:
    """ONNX and Lark are each slow to import, so only the one that is needed is."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if path and not path.is_file():
        raise InputError(f"{path} is a folder, not a model" if path.is_dir() else f"{path}: there is no such file")
    if path and path.suffix.lower() == text.SUFFIX:
        from alohac.ir.text.parser import load_module

        if shapes:
            raise InputError(f"--shape does not apply to {path}, whose shapes are fixed")
        return Source(load_module(path), None)
    from alohac.ir.onnx_import import checked_model, import_model, load_model, serialized

    for name, shape in (shapes or {}).items():
        if min(shape, default=1) < 1:
            raise InputError(f"--shape gives {name!r} a size below 1")
    proto = load_model(path) if path else checked_model(model)
    contents = serialized(proto)
    try:
        graph = import_model(proto, {name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()})
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None
    return Source(Module(graph), contents)
