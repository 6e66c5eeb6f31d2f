"""Models from onnxruntime's quantizer run in integers, and mean what they mean to onnxruntime."""

import logging

import numpy as np
import onnx
import pytest
from onnx_graph import OnnxGraph
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic
from quantized_accuracy import onnxruntime_int8
from support import assert_close, check_exact, check_platform, inputs_for, reference, samples_for

import alohac

logging.disable(logging.WARNING)


def network():
    g = OnnxGraph(opset=21)
    x = g.Relu(g.conv(g.input(1, 3, 12, 12), 3, 8, 3))
    x = g.MaxPool(g.Add(x, g.Clip(g.conv(x, 8, 8, 3, groups=8), 0.0, 6.0)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Concat(g.LeakyRelu(g.conv(x, 8, 6, 1)), g.Mul(x, g.Sigmoid(x)), axis=1)
    x = g.GlobalAveragePool(g.AveragePool(g.conv(x, 14, 20, 3), kernel_shape=[2, 2]))
    logits = g.dense(g.MatMul(g.Flatten(x), g.normal(20, 30, scale=0.2)), 30, 10)
    return g.model(logits, g.Softmax(logits))


def static(**options):
    return onnxruntime_int8(network(), samples_for(network())["input"][:, 0], **options)


FORMS = {
    "qdq int8": {},
    "qdq uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8, "per_channel": False},
    "qdq int16": {"activation_type": QuantType.QInt16},
    "qdq uint16 with int16 weights": {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16},
    "qdq int4 weights": {"weight_type": QuantType.QInt4},
    "qoperator uint8": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
    "qoperator int8": {"quant_format": QuantFormat.QOperator, "per_channel": False},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_static_models_stay_in_integers(form, tmp_path):
    model = static(**FORMS[form])
    build, inputs = alohac.compile(model, target="host"), inputs_for(model)
    assert [step["name"] for step in build.manifest["steps"] if step["float"]] == []
    assert_close(build(*inputs), reference(model, inputs), 0.003 if "16" in form else 0.04)
    check_exact(alohac.compile(model, target="host", io="quantized"), tmp_path)
    assert "f32" not in (tmp_path / "source/final.air").read_text()


def test_four_bit_weights_stay_four_bit():
    steps = alohac.compile(static(**FORMS["qdq int4 weights"])).manifest["steps"]
    assert 4 in {step.get("weight_bits") for step in steps}


@pytest.mark.parametrize(
    ("target", "precision"),
    [("neuraghe", "int16"), ("orlando", "int16"), ("selene", "int8"), ("arc-mli", "int16"), ("snapdragon", "int8")],
)
def test_a_quantized_model_goes_to_the_engine_in_its_integers(target, precision, tmp_path):
    steps = check_platform(static(), tmp_path, target, 0.04)
    convolutions = [step for step in steps if "conv" in step["op"] and step["accelerated"]]
    assert {step["precision"] for step in convolutions} == {precision}
    assert len({step["name"] for step in convolutions}) >= 3
    assert not any(step["float"] for step in steps)


def test_float32_keeps_the_rounding_but_multiplies_in_float():
    model = static()
    build, inputs = alohac.compile(model, precision="float32"), inputs_for(model)
    assert build.manifest["integer_macs"] == 0
    assert_close(build(*inputs), reference(model, inputs), 0.04)
    with pytest.raises(alohac.InputError, match="quantized already"):
        alohac.compile(model, calibrate=samples_for(model))


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_models_multiply_in_integers(weight_type, tmp_path):
    quantize_dynamic(network(), tmp_path / "m.onnx", weight_type=weight_type)
    model = onnx.load(tmp_path / "m.onnx")
    build, inputs = alohac.compile(model, target="host"), inputs_for(model)
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    assert_close(build(*inputs), reference(model, inputs), 0.02)


def test_a_dynamic_lstm_runs_with_its_rounded_weights(tmp_path):
    g = OnnxGraph()
    _, last = g.LSTM(
        g.input(5, 1, 6), g.normal(1, 32, 6, scale=0.4), g.normal(1, 32, 8, scale=0.4), hidden_size=8, outputs=2
    )
    quantize_dynamic(g.model(last), tmp_path / "m.onnx", per_channel=True)
    model = onnx.load(tmp_path / "m.onnx")
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    assert_close([alohac.compile(model)(*inputs_for(model))], reference(model, inputs_for(model)), 0.03)


def test_integer_ports_and_four_bit_activations():
    g = OnnxGraph(opset=21)
    x = g.DequantizeLinear(g.input(40, dtype=np.uint8), 0.5, np.uint8(3))
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    narrow = g.DequantizeLinear(g.QuantizeLinear(x, 0.125, zero), 0.125, zero)
    model = g.model(g.QuantizeLinear(g.Neg(narrow), 0.125, np.int8(-9)))
    build, inputs = alohac.compile(model), inputs_for(model)
    assert [port["zero_point"] for port in build.manifest["inputs"] + build.manifest["outputs"]] == [3, -9]
    assert_close([build(*inputs)], reference(model, inputs))


def test_a_models_own_integer_input_takes_values_as_they_are():
    g = OnnxGraph()
    build = alohac.compile(g.model(g.DequantizeLinear(g.input(2, dtype=np.uint8), 0.25)))
    assert build([8, 200]).tolist() == [2, 50]
