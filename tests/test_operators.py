import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graph import OnnxGraph
from operator_cases import FAMILIES
from support import CPU_TARGETS, CROSS_TARGETS, assert_close, check_c, inputs_for, reference

import alohac
from alohac.ir.interpreter import interpret
from alohac.sources import load_source


def model_of(family):
    g = OnnxGraph(opset=21)
    return g.model(*family(g))


def assert_imports(model):
    inputs = inputs_for(model)
    module = load_source(model).module
    names = [info.name for info in model.graph.output]
    assert_close(interpret(module, inputs[: len(module.graph.inputs)]), reference(model, inputs), names=names)


@pytest.mark.parametrize("family", FAMILIES)
def test_import_means_what_onnxruntime_computes(family):
    assert_imports(model_of(family))


@pytest.mark.parametrize("target", CPU_TARGETS + CROSS_TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_generated_kernels_match_onnxruntime(family, target, tmp_path):
    check_c(model_of(family), tmp_path, target)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_reference_kernels_match_onnxruntime(family, tmp_path):
    build = check_c(model_of(family), tmp_path, reference_kernels=True)
    assert not {step["kernel"] for step in build.manifest["steps"]} & {"conv", "pool", "softmax", "recurrent"}


def test_opset_7_gives_arguments_as_attributes():
    g = OnnxGraph(opset=7)
    x = g.input(2, 3, 4, 5)
    outputs = [
        g.Clip(x, min=-0.5),
        g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.0),
        g.Slice(x, starts=[1], ends=[3], axes=[2]),
        g.Squeeze(g.Unsqueeze(x, axes=[1]), axes=[1]),
        g.Softmax(x, axis=2),
        g.ReduceMean(x, axes=[1, 3]),
        g.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0]),
    ]
    assert_imports(g.model(*outputs))


def test_a_local_function_is_inlined():
    g = OnnxGraph()
    model = g.model(g.Block(g.input(1, 2, 5, 5), g.normal(3, 2, 3, 3), domain="local"))
    body = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Relu", ["c"], ["y"])]
    model.functions.append(
        helper.make_function("local", "Block", ["x", "w"], ["y"], body, [helper.make_opsetid("", 17)])
    )
    assert_imports(onnx.shape_inference.infer_shapes(model))


def test_nodes_out_of_order_and_weights_listed_as_inputs():
    g = OnnxGraph()
    tidy = g.model(g.Tanh(g.dense(g.Relu(g.input(2, 4)), 4, 3)))
    g.nodes.reverse()
    g.inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in g.weights]
    inputs = inputs_for(tidy)
    assert_close(interpret(load_source(g.model(tidy.graph.output[0].name)).module, inputs), reference(tidy, inputs))


@pytest.mark.parametrize("target", ["c", "host"])
def test_transcendental_functions_keep_their_relative_accuracy(target):
    g = OnnxGraph()
    x = g.input(4001)
    build = alohac.compile(g.model(g.Exp(x), g.Sigmoid(x), g.Tanh(x)), target=target)
    values = np.concatenate([np.linspace(-80, 80, 2000), np.geomspace(1e-20, 9, 2000), [np.nan]]).astype(np.float32)
    wide = values.astype(np.float64)
    for got, wanted in zip(build(values), (np.exp(wide), 1 / (1 + np.exp(-wide)), np.tanh(wide)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_layer_normalization_survives_a_large_mean():
    g = OnnxGraph()
    build, noise = alohac.compile(g.model(g.LayerNormalization(g.input(64), np.ones(64, np.float32)))), g.normal(64)
    np.testing.assert_allclose(build(np.full(64, 13.7)), 0, atol=0.01)
    np.testing.assert_allclose(build(noise + 1000), (noise - noise.mean()) / noise.std(), atol=1e-3)
