import numpy as np
import pytest
from lowering_cases import FAMILIES, images, indexing, sampling, sequences
from onnx.reference import ReferenceEvaluator
from onnx_graph import OnnxGraph
from support import assert_close, check_c, inputs_for, reference, run_c

import alohac
from alohac.ir.interpreter import interpret
from alohac.sources import load_source


def model_of(family):
    g = OnnxGraph(opset=24 if family in (indexing, sequences) else 21)  # onnxruntime lacks later forms of the others
    return g.model(*family(g))


@pytest.mark.parametrize("family", FAMILIES)
def test_sanitized_c_and_the_interpreter_match_onnxruntime(family, tmp_path):
    check_c(model := model_of(family), tmp_path)
    inputs = inputs_for(model)
    assert_close(interpret(load_source(model).module, inputs), reference(model, inputs))


@pytest.mark.parametrize("family", [images, sampling])
def test_vector_code_matches_onnxruntime(family, tmp_path):
    check_c(model_of(family), tmp_path, "host", flags="-O0")


def test_windows_in_float64():
    g = OnnxGraph(opset=21)
    x, weights = g.input(2, 4, 5, 6, dtype=np.float64), g.input(4, 2, 2, 3, dtype=np.float64)
    window = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 2], "strides": [1, 2]}
    convolved = g.Conv(x, weights, g.input(4, dtype=np.float64), group=2, **window)
    model = g.model(convolved, g.MaxPool(x, **window), g.AveragePool(x, **window), g.Softmax(x, axis=1))
    inputs = inputs_for(model)
    expected = ReferenceEvaluator(model).run(None, {i.name: x for i, x in zip(model.graph.input, inputs, strict=True)})
    assert_close(interpret(load_source(model).module, inputs), expected, 1e-12)


def test_wild_indices_and_positions_stay_in_bounds(tmp_path):
    g = OnnxGraph(opset=21)
    x, wild, at = g.input(1, 2, 2, 4), g.input(1, 2, 2, 2), g.input(1, 2, 2, 2, dtype=np.int64)
    boxes = g.Reshape(wild, [2, 4])
    model = g.model(
        g.ScatterElements(x, at, wild, axis=3),
        g.TopK(g.Reshape(wild, [8]), [8], outputs=2)[1],
        g.GatherND(x, at),
        g.GridSample(x, wild, padding_mode="reflection"),
        g.RoiAlign(x, boxes, g.Slice(g.Reshape(at, [8]), [0], [2])),
    )
    positions = np.float32([-3e38, 1e9, np.inf, np.nan, -1e9, -1e9, 3e38, np.nan]).reshape(1, 2, 2, 2)
    indices = np.int64([-(2**63), 2**63 - 1, 2**32, -(2**32) + 1, 4, -5, 2**31, -(2**31)]).reshape(1, 2, 2, 2)
    image = g.normal(1, 2, 2, 4)
    ((scattered, order, *_),) = run_c(alohac.compile(model), tmp_path, [[image, positions, indices]])
    np.testing.assert_array_equal(scattered, image)
    assert order.tolist() == [3, 7, 2, 6, 1, 4, 5, 0]


def test_a_cache_is_updated_in_place():
    g = OnnxGraph(opset=24)
    model = g.model(g.TensorScatter(g.input(1, 4, 256, 16), g.input(1, 4, 1, 16), g.input(1, dtype=np.int64)))
    assert alohac.compile(model).manifest["arena_bytes"] < 1.1 * 4 * 256 * 16 * 4


def test_upsampling_between_layers_needs_no_transposes():
    g = OnnxGraph(opset=21)
    x = g.conv(g.input(1, 3, 4, 4), 3, 8, 3)
    for mode in ("nearest", "linear"):
        x = g.conv(g.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode), 8, 8, 1)
    x = g.ConvTranspose(x, g.normal(8, 8, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    assert "transpose" not in {step["op"] for step in alohac.compile(g.model(g.GlobalMaxPool(x))).manifest["steps"]}


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda g: g.Add(g.input(1), g.Range(0.0, 1e15, 1.0)), "2 GiB"),
        (lambda g: g.Resize(g.input(1, 1, 2, 2), "", np.float32([1, 1, 1e12, 1]), mode="cubic"), "2 GiB"),
        (lambda g: g.DFT(g.input(1, 4, 1), 2**40), "2 GiB"),
        (lambda g: g.Einsum(g.input(2, 3), g.input(4, 2), equation="ij,jk"), "both 3 and 4"),
        (lambda g: g.GatherElements(g.input(2, 3), [[3]], axis=1), "outside the 3 entries"),
    ],
)
def test_malformed_uses_are_refused(use, message):
    g = OnnxGraph(opset=21)
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(g.model(use(g)))
