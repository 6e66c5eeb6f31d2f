"""Collects tensors and operators, and packs them as a `.tflite` file."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

BUFFER_ALIGNMENT = 16


class AlignedBuffer(schema.BufferT):
    def Pack(self, builder):  # noqa: N802
        builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class TfliteFile:
    """A tensor is its index."""

    def __init__(self):
        self.tensors, self.operators, self.codes, self.buffers = [], [], [], [schema.BufferT()]

    def tensor(self, shape, dtype, scales=None, zero_point=0, axis=0):
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor = schema.TensorT(shape=list(shape), type=kind, name=f"t{len(self.tensors)}")
        if scales is not None:
            scales = np.ravel(scales).astype(np.float32)
            zero_points = np.full(len(scales), zero_point, np.int64)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, array, scales=None, axis=0):
        index = self.tensor(array.shape, array.dtype, scales, axis=axis)
        self.tensors[index].buffer = len(self.buffers)
        self.buffers.append(AlignedBuffer(np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def integers(self, numbers):
        return self.constant(np.array(numbers, np.int32))

    def like(self, tensor, shape):
        """Another tensor of the same number format."""
        model = self.tensors[tensor]
        name = f"t{len(self.tensors)}"
        self.tensors.append(schema.TensorT(list(shape), model.type, name=name, quantization=model.quantization))
        return len(self.tensors) - 1

    def add(self, name, inputs, output, options=None, **fields):
        """`name` is that of a builtin operator, and `options` that of its table, less `Options`."""
        code = getattr(schema.BuiltinOperator, name)
        self.codes += [code] * (code not in self.codes)
        operator = schema.OperatorT(self.codes.index(code), list(inputs), [output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.operators.append(operator)
        return output

    def packed(self, inputs, outputs):
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code) for code in self.codes]
        graph, builder = schema.SubGraphT(self.tensors, inputs, outputs, self.operators), flatbuffers.Builder()
        builder.Finish(schema.ModelT(3, codes, [graph], buffers=self.buffers).Pack(builder), b"TFL3")
        return bytes(builder.Output())
