"""Integer C equals the interpreter bit for bit, and the interpreter stays near float."""

import os

import numpy as np
import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import CPU_TARGETS, CROSS_TARGETS, assert_close, check_exact, inputs_for, reference, samples_for

import alohac

PRECISIONS = ["int8", "q16", "int4", "q8", "q8w16"]
SEEDS = range(int(os.environ.get("ALOHAC_TEST_SEEDS", "5")))


def quantized(model, precision, **options):
    return alohac.compile(model, calibrate=samples_for(model), precision=precision, **{"max_loss": 100} | options)


def operators():
    g = OnnxGraph(opset=20)
    x = g.conv(g.input(1, 3, 9, 10), 3, 18, 3)
    gate = g.Sigmoid(g.conv(g.GlobalAveragePool(x), 18, 18, 1))
    tokens = g.dense(g.input(6, 7), 7, 12)
    outputs = [
        g.conv(g.Mul(g.HardSwish(x), gate), 18, 5, 3, stride=2),
        g.conv(g.PRelu(x, g.normal(18, 1, 1)), 18, 6, 3, groups=2),
        g.conv(g.Mul(x, g.Sigmoid(x)), 18, 18, 5, groups=18),
        g.conv(g.Concat(g.Clip(x, 0.0, 1.0), g.Gelu(g.Sub(x, gate)), axis=1), 36, 4, 1),
        g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
        g.AveragePool(g.Tanh(x), kernel_shape=[2, 2], pads=[1, 0, 0, 1], count_include_pad=1),
        g.MaxPool(g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1], 0.5), kernel_shape=[3, 2], pads=[1] * 4),
        g.Resize(g.batch_norm(g.Relu(x), 18), "", np.float32([1, 1, 2, 2])),
        g.Softmax(x, axis=1),
        g.ReduceMax(x, [2]),
        g.dense(g.MatMul(tokens, g.Transpose(g.Relu(tokens))), 6, 3),
        g.Conv(g.input(1, 2, 3, 4, 4), g.normal(3, 2, 2, 2, 2), pads=[1] * 6),
    ]
    return g.model(*outputs)


def recurrences():
    g = OnnxGraph()
    x = g.input(6, 2, 7)

    def layer(name, gates, units, directions=1, states=(), **attributes):
        weights = [g.normal(directions, gates * units, width, scale=width**-0.5) for width in (7, units)]
        bias = g.normal(directions, 2 * gates * units, scale=0.3)
        outputs = 2 + (name == "LSTM")
        return getattr(g, name)(x, *weights, bias, "", *states, hidden_size=units, outputs=outputs, **attributes)

    states = g.Unsqueeze(g.Tanh(g.dense(g.input(2, 4), 4, 37)), [0]), g.input(1, 2, 37)
    return g.model(
        *layer("RNN", 1, 9, direction="reverse"),
        *layer("GRU", 3, 21, 2, direction="bidirectional"),
        *layer("GRU", 3, 16, linear_before_reset=1),
        *layer("LSTM", 4, 37, states=states),
        layer("LSTM", 4, 3, activations=["HardSigmoid", "Tanh", "Tanh"])[1],
    )


@pytest.mark.parametrize("target", CPU_TARGETS + CROSS_TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_are_exact(seed, target, tmp_path):
    build = quantized(random_cnn(seed + 40), PRECISIONS[seed % 5], target=target, io="quantized")
    check_exact(build, tmp_path)
    assert build.manifest["integer_macs"] == build.manifest["macs"]


@pytest.mark.parametrize("target", CPU_TARGETS + CROSS_TARGETS)
@pytest.mark.parametrize("precision", ["int8", "q16"])
@pytest.mark.parametrize("family", [operators, recurrences])
def test_every_operator_is_exact_and_needs_no_float(family, precision, target, tmp_path):
    build = quantized(family(), precision, target=target)
    check_exact(build, tmp_path)
    assert [step["name"] for step in build.manifest["steps"] if step["float"]] == []


@pytest.mark.parametrize(("precision", "tolerance"), [("q16", 0.003), ("q8w16", 0.05), ("int8", 0.12)])
@pytest.mark.parametrize("family", [operators, recurrences])
def test_every_operator_stays_near_float(family, precision, tolerance):
    model = family()
    inputs = inputs_for(model, seed=3)  # a calibration sample, so that nothing is clipped for being new
    assert_close(quantized(model, precision)(*inputs), reference(model, inputs), tolerance)


@pytest.mark.parametrize("family", [small_cnn, recurrences])
def test_reference_kernels_are_exact(family, tmp_path):
    check_exact(quantized(family(), "int8", reference_kernels=True), tmp_path)


@pytest.mark.parametrize("target", CPU_TARGETS + CROSS_TARGETS)
def test_four_bit_weights_are_stored_two_to_a_byte(target):
    g = OnnxGraph()
    model = g.model(g.dense(g.input(1, 512), 512, 64))
    eight, four = (quantized(model, p, target=target).manifest["weight_bytes"] for p in ("int8", "int4"))
    assert eight - four == pytest.approx(512 * 64 / 2, abs=300)


def test_what_has_no_integer_form_stays_in_float_and_is_named():
    g = OnnxGraph()
    y = g.dense(g.input(1, 8), 8, 8)
    model = g.model(g.dense(g.Div(y, g.Add(g.Abs(y), g.Exp(g.input(1, 8))), name="ratio"), 8, 3))
    build, inputs = quantized(model, "q16"), inputs_for(model)
    assert "in float " in build.summary()
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    assert_close([build(*inputs)], reference(model, inputs), 0.01)
