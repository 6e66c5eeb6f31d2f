"""Gives every input of a model a static shape, or a fixed value."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from alohac.ir.errors import InputError, IRError, require
from alohac.ir.graph import Port, Value
from alohac.ir.interface import Interface
from alohac.ir.onnx_import.lowering import numpy_dtype
from alohac.ir.types import Array, Ints, TensorType, computed_as, widened


def _declared_inputs(graph: onnx.GraphProto, named: Iterable[str], flag: str) -> dict[str, onnx.TypeProto]:
    # Before IR version 4, weights were listed as inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {info.name: info.type for info in graph.input if info.name not in weights}
    for name in named:
        if name not in inputs:
            raise InputError(f"{flag} names {name!r}, but the inputs are {', '.join(map(repr, inputs))}")
    return inputs


def with_fixed_inputs(model: onnx.ModelProto, interface: Interface) -> onnx.ModelProto:
    """A copy in which those inputs are weights."""
    if not interface.fix:
        return model
    inputs, fixed = _declared_inputs(model.graph, interface.fix, "--fix"), onnx.ModelProto()
    fixed.CopyFrom(model)
    fixed.ir_version = max(model.ir_version, 4)
    for name, values in interface.fix.items():
        try:
            array = _fixed_array(np.asarray(values), inputs[name].tensor_type, interface.shape.get(name))
        except (IRError, ValueError) as error:
            raise InputError(f"--fix {name}: {error}") from None
        fixed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    del fixed.graph.input[:]
    fixed.graph.input.extend(info for info in model.graph.input if info.name not in interface.fix)
    return fixed


def _fixed_array(values: Array, tensor: onnx.TypeProto.Tensor, shape: Sequence[int] | None) -> Array:
    """One number fills the input. A list takes its shape, and settles one dynamic size."""
    dtype, values = numpy_dtype(tensor.elem_type), widened(values)
    require(values.dtype.kind in "biuf", "the value must be numbers")
    with np.errstate(all="ignore"):
        array = values.astype(dtype)
    require(computed_as(dtype).kind == "f" or np.array_equal(widened(array), values), f"{dtype} cannot hold that value")
    sizes = list(shape or [dim.dim_value if dim.dim_value > 0 else -1 for dim in tensor.shape.dim])
    if not (shape or tensor.HasField("shape")) or (array.ndim == len(sizes) and all(map(_allows, sizes, array.shape))):
        return array
    if array.size == 1:
        return np.full(TensorType(tuple(map(abs, sizes)), dtype).shape, array.item(), dtype)
    known = math.prod(size for size in sizes if size >= 0)
    fits = array.ndim == 1 and (
        array.size == known if -1 not in sizes else sizes.count(-1) == 1 and not array.size % known
    )
    require(fits, f"values of shape {list(array.shape)} do not fit the input's shape {sizes}")
    return array.reshape(sizes)


def _allows(declared: int, size: int) -> bool:
    return declared in (-1, size)


def input_ports(graph: onnx.GraphProto, interface: Interface) -> tuple[Port, ...]:
    shapes = {name: tuple(map(int, shape)) for name, shape in interface.shape.items() if name not in interface.fix}
    inputs = _declared_inputs(graph, shapes, "--shape")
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
            raise InputError(
                f"input {name!r} is a {(declared.WhichOneof('value') or 'blank').removesuffix('_type')}, not a tensor"
            )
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
