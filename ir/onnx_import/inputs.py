"""Gives every input of a model a static shape."""

from collections.abc import Mapping

import onnx

from alohac.ir.errors import InputError, IRError
from alohac.ir.graph import Port, Value
from alohac.ir.onnx_import.lowering import numpy_dtype
from alohac.ir.types import Ints, TensorType


def input_ports(graph: onnx.GraphProto, shapes: Mapping[str, Ints]) -> tuple[Port, ...]:
    # Before IR version 4, weights were listed as inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {info.name: info.type for info in graph.input if info.name not in weights}
    for name in shapes:
        if name not in inputs:
            raise InputError(f"--shape names {name!r}, but the inputs are {', '.join(map(repr, inputs))}")
    # A symbolic size that --shape fixes on one input holds for the others.
    symbols = {
        dim.dim_param: size
        for name, shape in shapes.items()
        for dim, size in zip(inputs[name].tensor_type.shape.dim, shape, strict=False)
        if dim.dim_param.isidentifier()
    }
    ports = []
    for name, declared in inputs.items():
        if not declared.HasField("tensor_type"):
            raise InputError(f"input {name!r} is not a tensor")
        shape = _static_shape(name, declared.tensor_type, shapes.get(name), symbols)
        try:
            ports.append(Port(name, Value(TensorType(shape, numpy_dtype(declared.tensor_type.elem_type)))))
        except IRError as error:
            raise InputError(f"input {name!r}: {error}") from None
    return tuple(ports)


def _static_shape(name: str, tensor: onnx.TypeProto.Tensor, given: Ints | None, symbols: dict[str, int]) -> Ints:
    dims = tensor.shape.dim
    declared = "x".join(str(dim.dim_value) if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims)
    if given is not None:
        fits = len(given) == len(dims) and all(
            dim.dim_value <= 0 or dim.dim_value == size for dim, size in zip(dims, given, strict=True)
        )
        if tensor.HasField("shape") and not fits:
            raise InputError(f"--shape gives {name!r} {'x'.join(map(str, given))}, but the model declares {declared}")
        return given
    if not tensor.HasField("shape"):
        raise InputError(f"input {name!r} declares no shape; give it one with --shape {name}=1x3x224x224, say")
    sizes = [dim.dim_value if dim.dim_value > 0 else symbols.get(dim.dim_param) for dim in dims]
    if sizes and sizes[0] is None:
        sizes[0] = 1
    if None in sizes:
        example = "x".join("N" if size is None else str(size) for size in sizes)
        raise InputError(
            f"input {name!r} has the dynamic shape {declared}; fix it with --shape {name}={example}, "
            "putting a size for each N"
        )
    return tuple(size for size in sizes if size is not None)
