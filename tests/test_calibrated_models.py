"""Calibration of whole models: transformers, discrete choices, control flow, and the way back to float."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graph import OnnxGraph
from operator_cases import FAMILIES
from support import assert_close, inputs_for, reference, samples_for

import alohac
from alohac.ir.builder import Builder
from alohac.ir.expr import X
from alohac.ir.formats import Format
from alohac.ir.functions import FUNCTIONS
from alohac.ir.graph import Graph, Port, Value
from alohac.ir.interpreter import interpret_graph
from alohac.ir.types import I8, TensorType
from alohac.passes.quantize.ties import with_ties_turned
from alohac.verifying import verify_project


def calibrate(model, count=40, **options):
    return alohac.compile(model, calibrate=samples_for(model, count), **options)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def encoder(outlier=1):
    """One channel of each normalisation is `outlier` times as large, and its weights as much smaller."""
    g, sizes = OnnxGraph(opset=20), np.float32([outlier, *[1] * 31])

    def after_normalisation(x, *widths):
        y = g.LayerNormalization(x, sizes, sizes - 1)
        return [g.MatMul(y, g.normal(32, width, scale=32**-0.5) / sizes[:, None]) for width in widths]

    x = g.input(12, 32)
    query, key, value = after_normalisation(x, 32, 32, 32)
    scores = g.Add(g.Mul(g.MatMul(query, g.Transpose(key)), 0.1), np.triu(np.full((12, 12), -3e38, np.float32), 1))
    x = g.Add(x, g.dense(g.MatMul(g.Softmax(scores), value), 32, 32))
    x = g.Add(x, g.dense(g.Gelu(*after_normalisation(x, 64)), 64, 32))
    return g.model(*after_normalisation(x, 8))


@pytest.mark.parametrize("outlier", [1, 20])
def test_a_transformer_rounds_only_what_its_dense_layers_read(outlier):
    model = encoder(outlier)
    build, inputs = calibrate(model), inputs_for(model, seed=99)
    precisions = {(step["op"] == "dense", step["precision"]) for step in build.manifest["steps"] if step["macs"]}
    assert precisions == {(True, "int8"), (False, "float32")}
    assert [layer["format"][:4] for layer in build.manifest["quantization"]["layers"]][:-1] == ["int8"] * 5
    assert relative_error(build(*inputs), reference(model, inputs)[0]) < 0.05
    assert relative_error(reference(build.to_qdq(), inputs)[0], build(*inputs)) < 0.02


def test_near_ties_between_layers_are_turned_both_ways():
    b, x = Builder(), Value(TensorType((3,)))
    y = b.map(Format.whole(I8, 0.5).quantizer, b.map(X * 2.0, x))
    graphs = with_ties_turned(Graph((Port("x", x),), tuple(b.nodes), (Port("y", y),)))
    turned = [interpret_graph(graph, [np.float32([0.375001, -0.625, 0.3])])[0].tolist() for graph in graphs]
    assert turned == [[1, -3, 1], [2, -2, 1]]


def test_an_embedding_is_stored_in_bytes_and_covers_rows_that_no_sample_used():
    g = OnnxGraph()
    table = g.normal(400, 16) * np.float32([1] * 200 + [3] * 200)[:, None]
    words = g.Gather(table, g.input(5, dtype=np.int64))
    model = g.model(g.dense(g.LayerNormalization(words, np.ones(16, np.float32)), 16, 8))
    build, unseen = alohac.compile(model, calibrate=g.random.integers(200, size=(40, 5))), np.arange(300, 305)
    assert build.manifest["weight_bytes"] < table.nbytes / 3
    assert relative_error(build(unseen), reference(model, [unseen])[0]) < 0.06


def test_a_class_number_is_judged_by_its_scores():
    g = OnnxGraph()
    model = g.model(g.ArgMax(g.dense(g.input(1, 8), 8, 100), axis=1))
    build = calibrate(model)
    report, inputs = build.manifest["quantization"], inputs_for(model)
    assert (report["metric"], report["chosen_outputs"]) == ("relative RMS error", [model.graph.output[0].name])
    assert 0 < report["loss"] < 0.05
    assert_close([build(*inputs)], reference(build.to_qdq(), inputs))


def test_a_detector_is_judged_before_it_suppresses():
    g = OnnxGraph()
    x = g.Relu(g.dense(g.input(1, 50, 8), 8, 16))
    boxes, scores = g.Mul(g.dense(x, 16, 4), 100.0), g.Transpose(g.Sigmoid(g.dense(x, 16, 2)), perm=[0, 2, 1])
    build = calibrate(g.model(g.NonMaxSuppression(boxes, scores, [10], np.float32([0.3]))))
    report = build.manifest["quantization"]
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    assert (len(report["layers"]), 0 < report["loss"] < 0.05) == (2, True)  # the two tensors that layers read
    with pytest.raises(alohac.InputError, match="cannot export suppress"):
        build.to_qdq()


def test_an_index_that_layers_follow_is_found_without_rounding():
    g = OnnxGraph()
    x = g.input(30, 8)
    chosen = g.ArgMax(g.dense(x, 8, 30), axis=1, keepdims=0)
    model = g.model(chosen, g.dense(g.Gather(x, chosen), 8, 4))
    build = calibrate(model)
    assert (build.manifest["integer_macs"], build.manifest["quantization"]["chosen_outputs"]) == (30 * 8 * 4, [])
    for inputs in (inputs_for(model, seed) for seed in range(10)):
        assert (build(*inputs)[0] == reference(model, inputs)[0]).all()


def repeated(g, x, limit):
    """Doubles x five times, or with a `limit` until its sum of magnitudes passes that."""
    body = [
        helper.make_node("Add", ["old", "old"], ["new"]),
        helper.make_node("ReduceL1", ["new"], ["size"], keepdims=0),
        helper.make_node("Less", ["size", "limit"], ["more"])
        if limit
        else helper.make_node("Identity", ["on"], ["more"]),
    ]
    types = {"round": TensorProto.INT64, "on": TensorProto.BOOL, "more": TensorProto.BOOL}
    takes, gives = (
        [helper.make_tensor_value_info(n, types.get(n, TensorProto.FLOAT), [] if n in types else [1, 8]) for n in names]
        for names in (("round", "on", "old"), ("more", "new"))
    )
    graph = helper.make_graph(body, "body", takes, gives, [numpy_helper.from_array(np.float32(limit), "limit")])
    return g.Loop(np.int64(200), np.bool_(True), x, body=graph)


def test_what_a_loops_condition_reads_is_not_rounded(tmp_path):
    g = OnnxGraph()
    model = g.model(g.dense(repeated(g, g.dense(g.input(1, 8), 8, 8), 100), 8, 3))
    build = calibrate(model)
    assert build.manifest["integer_macs"] == 8 * 3
    build.save(tmp_path)
    np.savez(tmp_path / "data.npz", **samples_for(model, 10))
    assert verify_project(tmp_path, tmp_path / "data.npz").passed


def test_a_model_with_state_calibrates_on_its_own_states():
    g = OnnxGraph()
    state = g.Tanh(g.Add(g.dense(g.input(1, 4), 4, 16), g.dense(g.input(1, 16, name="before"), 16, 16)))
    model, frames = g.model(g.dense(state, 16, 3), state), g.normal(60, 4)
    build = alohac.compile(model, calibrate=frames, state={"before": model.graph.output[1].name})
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    assert 0 < build.manifest["quantization"]["loss"] <= 0.05


def test_a_float16_model_calibrates():
    g = OnnxGraph()
    x = g.Relu(g.MatMul(g.input(1, 16, dtype=np.float16), g.normal(16, 32).astype(np.float16)))
    model = g.model(g.Softmax(g.MatMul(x, g.normal(32, 5, scale=0.05).astype(np.float16))))
    build, inputs = calibrate(model), inputs_for(model)
    assert build.manifest["integer_macs"] == build.manifest["macs"]
    assert_close([build(*inputs)], reference(model, inputs), 0.05)


def test_only_the_layer_that_16_bits_cannot_hold_stays_in_float():
    g = OnnxGraph()
    sizes = np.float32([1e6, *[1] * 7])
    x = g.Tanh(g.MatMul(g.Mul(g.input(1, 8), sizes), g.normal(8, 16, scale=0.3) / sizes[:, None], name="wide"))
    model = g.model(g.dense(x, 16, 4))
    build, inputs = calibrate(model), inputs_for(model)
    assert (build.manifest["quantization"]["float_layers"], build.manifest["integer_macs"]) == (["wide"], 16 * 4)
    assert_close([build(*inputs)], reference(model, inputs), 0.05)


def test_a_budget_beyond_16_bits_leaves_the_whole_model_in_float():
    g = OnnxGraph()
    model = g.model(g.dense(g.Tanh(g.dense(g.input(1, 8), 8, 16)), 16, 4))
    build, inputs = calibrate(model, max_loss=2e-6), inputs_for(model)
    assert (build.manifest["quantization"]["all_float"], build.manifest["integer_macs"]) == (True, 0)
    assert "loss" in build.summary()
    assert_close([build(*inputs)], reference(model, inputs))
    with pytest.raises(alohac.ConstraintError, match="--io quantized"):
        calibrate(model, max_loss=2e-6, io="quantized")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_every_family_of_operators_calibrates(family):
    g = OnnxGraph(opset=21)
    model = g.model(*family(g))
    build, inputs = calibrate(model, 8, target="c", max_loss=10), inputs_for(model, seed=1)
    pairs = zip(build(*inputs), reference(model, inputs), strict=True)
    for got, wanted in pairs:
        if wanted.dtype.kind == "f" and np.isfinite(wanted).all():
            assert_close([got], [wanted], 0.05)
    if family.__name__ != "recurrences":  # whose clipped LSTM is refused
        onnx.checker.check_model(build.to_qdq(), full_check=True)


def test_erf_is_the_nearest_float_but_for_near_ties():
    x = np.concatenate([np.linspace(-5, 5, 20001), np.geomspace(1e-30, 1e30, 999), [-np.inf, np.nan]], dtype=np.float32)
    np.testing.assert_allclose(FUNCTIONS["erf"].evaluate(x), list(map(math.erf, x)), rtol=7e-8)
