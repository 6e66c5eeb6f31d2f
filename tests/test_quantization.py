"""Calibration, the accuracy guard, export, and the faults that quantizers are known for."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import small_cnn
from onnx_graph import OnnxGraph
from support import CPU_TARGETS, assert_close, check_exact, inputs_for, needs_cpu, reference, samples_for
from test_quantized_kernels import PRECISIONS, operators, quantized, recurrences

import alohac
from alohac.ir.formats import Format
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.ir.text.printer import print_module
from alohac.ir.text.weights import WeightStore
from alohac.passes.quantize.rounding import Grid, Moments, round_weights

EXAMPLES = Path(__file__).parent.parent / "examples"


def qdq(g, x, scale, zero=0):
    parameters = np.float32(scale), np.int8(zero)
    return g.DequantizeLinear(g.QuantizeLinear(x, *parameters), *parameters)


@pytest.mark.parametrize(("target", "precision"), [*(("c", p) for p in PRECISIONS), ("neuraghe", "q16")])
@pytest.mark.slow
def test_the_example_keeps_its_accuracy(cli, target, precision, tmp_path):
    options = "--target", target, "--precision", precision, "--calibrate", EXAMPLES / "digits_calib.npz"
    status, summary, _ = cli(EXAMPLES / "digits.onnx", *options, "-o", tmp_path)
    assert status == 0
    assert re.search(r"(?s)SNR, dB +saturated.*on 40 held-out samples", summary)
    status, report, _ = cli("verify", tmp_path, "--data", EXAMPLES / "digits_test.npz")
    ours, original = map(float, re.search(r"accuracy ([\d.]+)%; the original has ([\d.]+)%", report).groups())
    assert (status, original) == (0, 98.5)
    assert ours >= 97.5


def fragile():
    """The second layer undoes the first's large offset, so the tensor between them needs more than 8 bits."""
    g = OnnxGraph()
    offset, weights = g.normal(16, scale=60), g.normal(16, 16, scale=0.25)
    x = g.Gemm(g.Tanh(g.dense(g.input(1, 16), 16, 16)), g.normal(16, 16, scale=0.25), offset, name="first")
    return g.model(g.dense(g.Tanh(g.Gemm(x, weights, -offset @ weights, name="second")), 16, 4))


def test_the_guard_raises_only_what_hurts():
    model, data = fragile(), samples_for(fragile(), 100)
    unguarded, guarded = (alohac.compile(model, calibrate=data, max_loss=b).manifest["quantization"] for b in (9, None))
    assert guarded["loss"] <= guarded["max_loss"] == 0.05 < unguarded["loss"] / 2
    assert [layer["name"] for layer in guarded["layers"] if layer["raised"]] == ["first"]


def test_the_guard_fails_when_no_precision_is_enough(cli, tmp_path):
    arguments = "--calibrate", EXAMPLES / "digits_calib.npz", "--max-loss", "1e-15", "-o", tmp_path / "out"
    status, _, error = cli(EXAMPLES / "digits.onnx", *arguments)
    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert "even with 16 bits in every layer" in error


def test_the_guard_judges_on_samples_that_calibration_never_saw():
    g = OnnxGraph()
    model = g.model(g.dense(g.input(1, 4), 4, 4))
    outcomes = []
    for outlier in range(5):
        data = g.normal(5, 4)
        data[outlier] *= 50
        try:
            outcomes.append(bool(alohac.compile(model, calibrate=data)))
        except alohac.ConstraintError:
            outcomes.append(False)
    assert outcomes.count(False) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--precision", "int8"], "--precision int8 needs samples"),
        (["--precision", "int3"], "--precision takes float32, int8"),
        (["--io", "quantized"], "needs a layer in integers"),
        (["--export-qdq", "out.onnx"], "no quantized model to export"),
        (
            ["--calibrate", EXAMPLES / "digits_calib.npz", "--target", "neuraghe", "--precision", "q8"],
            "takes --precision q16",
        ),
        (["--calibrate", EXAMPLES / "digits_calib.npz", "--export-qdq", EXAMPLES / "digits.onnx"], "name a new file"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, options, message, tmp_path):
    status, _, error = cli(EXAMPLES / "digits.onnx", *options, "-o", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert message in error


def test_quantized_ports_take_integers_and_say_what_they_mean(cli, tmp_path):
    arguments = "--calibrate", EXAMPLES / "digits_calib.npz", "--io", "quantized", "-o", tmp_path
    assert cli(EXAMPLES / "digits.onnx", *arguments)[0] == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (image,), (scores,) = manifest["inputs"], manifest["outputs"]
    assert (image["dtype"], scores["dtype"], scores["scale"], scores["zero_point"]) == ("int8", "int8", 1 / 256, -128)
    assert "const int8_t *input, int8_t *output" in (tmp_path / "model.h").read_text()
    assert "f32" not in (tmp_path / "source/final.air").read_text()
    test = np.load(EXAMPLES / "digits_test.npz")
    np.save(tmp_path / "integers.npy", np.rint(test["x"] / image["scale"] + image["zero_point"]).astype(np.int8))
    for data in (tmp_path / "integers.npy", EXAMPLES / "digits_test.npz"):
        assert cli("run", tmp_path, "--data", data, "-o", tmp_path / "out.npz")[0] == 0
        assert (np.load(tmp_path / "out.npz")["scores"].argmax(axis=-1).ravel() == test["y"]).mean() > 0.97


@pytest.mark.parametrize("precision", ["int8", "int4", "q16"])
@pytest.mark.parametrize("family", [small_cnn, operators, recurrences])
@pytest.mark.slow
def test_the_exported_model_means_the_same_to_onnxruntime(family, precision):
    build, inputs = quantized(family(), precision), inputs_for(family())
    exported = build.to_qdq()
    onnx.checker.check_model(exported, full_check=True)
    expected = reference(exported, inputs)
    for outputs in (build(*inputs), alohac.compile(exported)(*inputs)):
        assert_close(outputs if isinstance(outputs, tuple) else [outputs], expected, 0.03)


@pytest.mark.parametrize(("family", "target"), [(operators, "x86-avx2"), (recurrences, "c"), (small_cnn, "neuraghe")])
@pytest.mark.slow
def test_quantized_dumps_print_back_and_resume(family, target, tmp_path):
    quantized(family(), None, target=target, io="quantized", dump_ir=True).save(tmp_path / "first")
    for dump in sorted((tmp_path / "first/ir").glob("*.air"))[8:]:
        assert print_module(load_module(dump), WeightStore()) == dump.read_text()
        alohac.compile(dump).save(tmp_path / "again")
        assert (tmp_path / "again/model_kernels.c").read_text() == (tmp_path / "first/model_kernels.c").read_text()


def test_compensated_rounding_beats_nearest_on_correlated_inputs():
    random = np.random.default_rng(0)
    x = random.standard_normal((2000, 12)) @ random.standard_normal((12, 150)) + random.standard_normal((2000, 150)) / 5
    weights = random.standard_normal((20, 150))

    def error(moments):
        integers, steps = round_weights(weights, Grid(4), None, moments)
        return np.square(x @ (weights - integers * steps[:, None]).T).mean()

    assert error(Moments(x.mean(axis=0)[None], [np.cov(x.T)[None]])) < error(None) / 10


def test_equalization_rescues_uneven_channels():
    g = OnnxGraph()
    sizes = np.geomspace(0.01, 1, 16, dtype=np.float32)
    hidden = g.Relu(g.MatMul(g.input(1, 16), g.normal(16, 16) * sizes))
    report = quantized(g.model(g.MatMul(hidden, g.normal(16, 8) / sizes[:, None])), "q8").manifest["quantization"]
    assert report["equalized"]
    assert report["loss"] < 0.1


def test_qm_n_takes_negative_integer_bits():
    g = OnnxGraph()
    model = g.model(g.MatMul(g.input(1, 8), np.full((8, 3), 0.01, np.float32)))
    assert quantized(model, "q8").manifest["quantization"]["layers"][1]["weights"] == "Q-6.13"
    assert str(Format("i16", 4.0, 0, -32768, 32767)) == "Q17.-2"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_worst_input_cannot_overflow_a_sum(precision):
    g = OnnxGraph()
    weights = np.sign(g.normal(6000, 1))
    worst = np.stack([weights[:, 0], -weights[:, 0]] * 5)
    build = alohac.compile(
        g.model(g.MatMul(g.input(1, 6000), weights)), calibrate=worst, precision=precision, max_loss=9
    )
    assert build(worst[0] * 1e6).item() > 5000 > -5000 > build(worst[1] * 1e6).item()


def test_a_scalar_constant_node_is_a_scale_and_a_bias_is_int32():
    g = OnnxGraph()
    scale = g.Constant(value=onnx.numpy_helper.from_array(np.float32(0.05)))
    x = g.DequantizeLinear(g.QuantizeLinear(g.input(1, 2, 4, 4), scale), scale)
    weights = g.DequantizeLinear(g.random.integers(-127, 128, (3, 2, 3, 3), np.int8), 0.01)
    model = g.model(qdq(g, g.Conv(x, weights, g.DequantizeLinear(np.int32([900, -9000, 5]), 0.0005)), 0.1))
    build, inputs = alohac.compile(model), inputs_for(model)
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    np.testing.assert_allclose(build(*inputs), reference(model, inputs)[0], atol=0.101)


def test_channel_scales_100_times_apart():
    g = OnnxGraph()
    weights = g.DequantizeLinear(np.int8([[100, -50], [100, -50]]), np.float32([0.0001, 0.01]), np.int8([0, 0]), axis=0)
    parameters = np.float32(1e-4), np.int16(0)
    g.opset = 21
    y = g.DequantizeLinear(
        g.QuantizeLinear(g.Gemm(qdq(g, g.input(1, 2), 0.5), weights, transB=1), *parameters), *parameters
    )
    np.testing.assert_allclose(alohac.compile(g.model(y))([[2, 1]]), [[0.015, 1.5]], atol=1e-6)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_ties_round_up_in_tuned_and_reference_kernels_alike(target):
    needs_cpu(target)
    g = OnnxGraph()
    weights = g.DequantizeLinear(np.ones((1, 1, 1, 1), np.int8), 1.0)
    model = g.model(qdq(g, g.Conv(qdq(g, g.input(1, 1, 1, 40), 1), weights), 2))
    x = np.arange(-39, 41, 2, dtype=np.float32).reshape(1, 1, 1, 40)
    for reference_kernels in (False, True):
        assert (alohac.compile(model, target=target, reference_kernels=reference_kernels)(x) == x + 1).all()


def test_a_branch_keeps_its_own_format_beside_a_concatenation():
    g = OnnxGraph()
    x = g.input(1, 8)
    small, large = g.Tanh(g.dense(x, 8, 8)), g.Mul(g.Tanh(g.dense(x, 8, 8)), 100.0)
    model = g.model(g.dense(small, 8, 4), g.dense(g.Concat(small, large, axis=1), 16, 4))
    inputs = inputs_for(model, seed=3)
    assert_close(quantized(model, "int8")(*inputs), reference(model, inputs), 0.04)


def test_a_bias_finer_than_the_products_survives():
    g = OnnxGraph()
    model = g.model(g.Gemm(g.input(1, 2), np.float32([[64, 64], [-64, -64]]), np.float32([0.003, -0.002])))
    data = np.repeat(np.arange(-60, 60, 8, dtype=np.float32)[:, None], 2, axis=1)
    np.testing.assert_allclose(
        alohac.compile(model, calibrate=data, precision="q8")([[4, 4]]), [[0.003, -0.002]], rtol=0.01
    )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_bias_far_beyond_the_products_does_not_overflow(precision):
    g = OnnxGraph()
    model = g.model(g.Conv(g.input(1, 2, 3, 3), g.normal(2, 2, 3, 3, scale=1e-7), np.float32([5, -5])))
    build = quantized(model, precision)
    assert build.manifest["integer_macs"]
    np.testing.assert_allclose(build(*inputs_for(model)).ravel(), [5, -5], rtol=0.001)


@pytest.mark.parametrize("precision", ["q8", "q16"])
def test_relu_survives_symmetric_formats(precision):
    g = OnnxGraph()
    model = g.model(g.Relu(g.Gemm(g.input(1, 2), np.eye(2, dtype=np.float32))))
    assert quantized(model, precision, io="quantized")([[-1.0, 1.0]]).astype(bool).tolist() == [[False, True]]


@pytest.mark.parametrize("precision", ["int8", "q16"])
def test_pools_of_maximal_values_keep_their_divisors(precision, tmp_path):
    g = OnnxGraph()
    x = g.input(1, 1, 200, 200)
    padded = [g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=counted) for counted in (0, 1)]
    model, ones = g.model(g.GlobalAveragePool(x), *padded), np.ones((1, 1, 200, 200), np.float32)
    build = alohac.compile(
        model, calibrate=[ones * 0.999, ones * 0.999], precision=precision, io="quantized", dump_ir=True
    )
    build.save(tmp_path)
    module = load_module(tmp_path / "source/final.air")
    outputs = [port.format.dequantize(y) for port, y in zip(module.graph.outputs, build(ones * 0.999), strict=True)]
    assert_close(outputs, reference(model, [ones]), 0.01)
    assert_close(interpret(module, [module.graph.inputs[0].format.quantize(ones * 0.999)]), build(ones * 0.999))


def test_calibration_memory_does_not_grow_with_the_samples(tmp_path):
    g = OnnxGraph()
    model, peaks = g.model(g.GlobalAveragePool(g.conv(g.input(1, 4, 48, 48), 4, 4, 1))), []
    for count in (32, 32, 512):  # the first run pays for imports
        np.savez_compressed(tmp_path / "data.npz", x=g.normal(count, 4, 48, 48))
        tracemalloc.start()
        alohac.compile(model, calibrate=tmp_path / "data.npz", max_loss=9)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 512 * 4 * 48 * 48 * 4 / 20


@pytest.mark.parametrize("io", ["model", "quantized"])
def test_neuraghe_runs_a_chain_of_layers_without_the_cpu(io, tmp_path):
    g = OnnxGraph()
    x = g.MaxPool(g.Relu(g.conv(g.input(1, 12, 32, 32), 12, 12, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.conv(g.Relu(g.conv(x, 12, 12, 5)), 12, 24, 3, stride=2))
    model = g.model(g.AveragePool(g.conv(x, 24, 6, 3), kernel_shape=[4, 4], strides=[4, 4]))
    build = quantized(model, "q16", target="neuraghe", io=io, max_loss=0.002)
    assert [step["accelerated"] for step in build.manifest["steps"]] == [False, *[True] * 4, False]
    check_exact(build, tmp_path)


@pytest.mark.parametrize("io", ["model", "quantized"])
def test_large_boxes_do_not_hide_the_scores_beside_them(io):
    g = OnnxGraph()
    x = g.input(1, 8)
    model = g.model(g.Concat(g.Mul(g.Sigmoid(g.dense(x, 8, 4)), 640.0), g.Sigmoid(g.dense(x, 8, 4)), axis=1))
    build, inputs = alohac.compile(model, calibrate=samples_for(model, 50), io=io), inputs_for(model)
    scores = build(*inputs)[:, 4:] * build.manifest["outputs"][0].get("scale", 1)
    np.testing.assert_allclose(scores, reference(model, inputs)[0][:, 4:], atol=0.03)


def test_what_no_layer_touches_or_precedes_them_all_is_not_rounded():
    g = OnnxGraph()
    model = g.model(g.dense(g.Div(g.Sub(g.input(1, 4), 101325.0), 20.0), 4, 3), g.Add(g.input(1), 1.0))
    data = {"input": g.normal(50, 4, scale=20) + 101325, "input1": g.normal(50, 1)}
    assert alohac.compile(model, calibrate=data)(data["input"][0], [1000])[1] == 1001


def test_a_mask_that_no_format_can_hold_stays_in_float():
    g = OnnxGraph()
    x = g.dense(g.input(6, 8), 8, 8)
    attention = g.Softmax(g.Add(g.MatMul(x, g.Transpose(x)), np.triu(np.full((6, 6), -1e9, np.float32), 1)))
    model = g.model(g.dense(g.MatMul(attention, x), 8, 3))
    build = alohac.compile(model, calibrate=samples_for(model, 50))
    assert build.manifest["quantization"]["loss"] <= 0.05
    assert "in float" in build.summary()


def test_an_embedding_table_is_quantized():
    g = OnnxGraph()
    model = g.model(g.dense(g.Flatten(g.Gather(g.normal(400, 8), g.input(1, 3, dtype=np.int64))), 24, 2))
    manifest = quantized(model, "int8").manifest
    assert (manifest["integer_macs"], manifest["weight_bytes"] < 400 * 8 * 2) == (48, True)


def test_a_dump_keeps_its_precision_and_refuses_another(tmp_path):
    quantized(small_cnn(), "q16", dump_ir=True).save(tmp_path)
    early = alohac.compile(tmp_path / "ir/03-cse.air", calibrate=samples_for(small_cnn()))
    assert early.manifest["quantization"]["precision"] == "q16"
    for dump, options, message in (
        ("03-cse", {}, "needs samples"),
        ("08-quantize", {"precision": "float32"}, "--precision comes too late"),
        ("14-plan-memory", {"io": "quantized"}, "--io comes too late"),
    ):
        with pytest.raises(alohac.InputError, match=message):
            alohac.compile(tmp_path / f"ir/{dump}.air", **options)
