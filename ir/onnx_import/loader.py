"""Reads an ONNX file, and says what is wrong with one that cannot be read."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from alohac.ir.errors import InputError
from alohac.ir.onnx_import.dependencies import subgraphs

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit


def load_model(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty; export the model again")
    if size > MAX_MODEL_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit for a model is 2 GiB")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = None
    # A file that is cut between two fields still decodes.
    if model is None or not model.graph.output or not model.opset_import or not _has_only_text(model):
        raise InputError(f"{path} is not an ONNX model, or is cut short or damaged; export or copy it again")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InputError(f"{path}: cannot read the model's external weights: {error}") from None
    return model


def checked_model(model: object) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"the model must be a path or an onnx.ModelProto, not {type(model).__name__}")
    return model


def _names(nodes: Iterable[onnx.NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield from (node.op_type, node.domain, node.name, *node.input, *node.output)
        for graph in subgraphs(node):
            yield from _names(graph.node)


def _has_only_text(model: onnx.ModelProto) -> bool:
    """Protobuf gives bytes for a string that is not UTF-8."""
    nodes = itertools.chain(model.graph.node, *(function.node for function in model.functions))
    ports = [info.name for info in (*model.graph.input, *model.graph.output)]
    return all(
        isinstance(name, str) for name in (*_names(nodes), *ports, *(entry.domain for entry in model.opset_import))
    )


def serialized(model: onnx.ModelProto) -> bytes:
    if model.ByteSize() > MAX_MODEL_BYTES:
        raise InputError("the model and its weights exceed the limit of 2 GiB")
    return bytes(model.SerializeToString(deterministic=True))
