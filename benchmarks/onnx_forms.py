"""The int8 form of an ONNX model, and the equivalent files that a runtime may be faster on."""

import copy
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from alohac.ir.formats import Format

CALIBRATION_SAMPLES = 4


@dataclass
class Form:
    model: onnx.ModelProto
    formats: dict[str, Format]  # of the inputs and outputs that have become integers


def write_int8(source, path):
    """By onnxruntime's quantizer, so that the file does not favour alohac. It is calibrated on noise from 0 to 1.

    Only its dynamic quantization has an integer LSTM. With 7-bit weights, that cannot saturate without VNNI.
    """
    import onnxruntime as ort
    from onnxruntime import quantization

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC  # folds batch normalisations
    options.optimized_model_filepath, options.intra_op_num_threads = str(path), 1
    ports = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"]).get_inputs()
    model, random = onnx.load(path), np.random.default_rng(1)
    del model.opset_import[:]  # onnxruntime lists every domain that it knows
    model.opset_import.extend(onnx.load(source).opset_import)
    operators = sorted({node.op_type for node in model.graph.node})
    if "LSTM" in operators:
        quantization.quantize_dynamic(model, path, reduce_range=True)
        return
    samples = ({x.name: random.random(x.shape, np.float32) for x in ports} for _ in range(CALIBRATION_SAMPLES))
    reader = SimpleNamespace(get_next=partial(next, samples, None))
    quantization.quantize_static(model, path, reader, op_types_to_quantize=operators, per_channel=True)


def unsigned(model, weights_too):
    """The same numbers, with int8 tensors and their zero points moved up by 128."""
    model = copy.deepcopy(model)
    constants, moved = {tensor.name: tensor for tensor in model.graph.initializer}, {}
    for node in model.graph.node:
        is_conversion = node.op_type in ("QuantizeLinear", "DequantizeLinear") and len(node.input) == 3
        if is_conversion and (weights_too or node.input[0] not in constants):
            for index in (0, 2):
                if (tensor := constants.get(node.input[index])) and tensor.data_type == TensorProto.INT8:
                    node.input[index] += "_unsigned"
                    moved[node.input[index]] = (numpy_helper.to_array(tensor).astype(np.int32) + 128).astype(np.uint8)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in moved.items())
    del model.graph.value_info[:]
    return model


def with_integer_ends(model):
    """Without the QuantizeLinear after each input, and the DequantizeLinear before each output."""
    graph, formats = (model := copy.deepcopy(model)).graph, {}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for ports, op_type in ((graph.input, "QuantizeLinear"), (graph.output, "DequantizeLinear")):
        for port in ports:
            nodes = [node for node in graph.node if port.name in (*node.input, *node.output)]
            if [node.op_type for node in nodes] != [op_type] or len(constants.keys() & nodes[0].input[1:]) != 2:
                continue
            scale, zero_point = (numpy_helper.to_array(constants[name]) for name in nodes[0].input[1:])
            if scale.size == 1:
                port.name = nodes[0].output[0] if op_type == "QuantizeLinear" else nodes[0].input[0]
                port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(zero_point.dtype)
                formats[port.name] = Format.whole(zero_point.dtype, scale.item(), zero_point.item())
                graph.node.remove(nodes[0])
    return Form(model, formats)


def qdq_forms(model):
    """Float ends are among them, because a runtime may find its integer layers only from a QuantizeLinear.

    Unsigned weights are slower, but do not saturate on a processor without VNNI.
    """
    forms = {"uint8, unsigned weights": with_integer_ends(unsigned(model, weights_too=True))}
    for name, variant in (("int8", model), ("uint8", unsigned(model, weights_too=False))):
        forms |= {name: with_integer_ends(variant), f"{name}, float ends": Form(variant, {})}
    return forms
