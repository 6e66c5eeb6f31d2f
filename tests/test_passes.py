from collections import Counter

from models import small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, inputs_for, reference

import alohac


def compiled(model):
    """The manifest, once the C has been shown to be right."""
    build, inputs = alohac.compile(model), inputs_for(model)
    outputs = build(*inputs)
    assert_close(outputs if isinstance(outputs, tuple) else [outputs], reference(model, inputs))
    return build.manifest


def operators(model):
    return Counter(step["op"] for step in compiled(model)["steps"])


def test_normalisations_pads_activations_and_transposes_leave_no_step():
    assert operators(small_cnn()) == {"conv": 4, "pool": 1, "concat": 1, "dense": 1, "softmax": 1}


def test_a_normalisation_folds_into_a_gemm():
    g = OnnxGraph()
    manifest = compiled(g.model(g.batch_norm(g.dense(g.input(2, 6), 6, 4), 4)))
    assert (len(manifest["steps"]), manifest["weight_bytes"]) == (1, (6 * 4 + 4) * 4)


def test_a_normalisation_does_not_fold_into_a_layer_that_another_reads():
    g = OnnxGraph()
    y = g.dense(g.input(2, 6), 6, 4)
    assert operators(g.model(y, g.batch_norm(y, 4))) == {"dense": 1, "map": 1}


def test_constants_dead_code_and_repeats_are_removed():
    g = OnnxGraph()
    x, weights = g.input(1, 5), g.normal(5, 5)
    g.NonZero(x)  # unsupported, but nothing needs it
    twins = [g.MatMul(x, g.Transpose(g.Exp(weights))) for _ in range(2)]
    assert operators(g.model(g.Mul(*twins))) == {"dense": 1}


def test_a_chain_of_maps_needs_one_buffer():
    g = OnnxGraph()
    x = g.input(256)
    for _ in range(150):
        x = g.Tanh(g.Mul(x, 1.1))
    manifest = compiled(g.model(x))
    assert 1 < len(manifest["steps"]) < 20
    assert manifest["arena_bytes"] == 256 * 4


def test_layers_reuse_dead_buffers_and_share_code(tmp_path):
    g = OnnxGraph()
    x = g.input(1, 16)
    for _ in range(450):
        x = g.Tanh(g.dense(x, 16, 16))
    model = g.model(x)
    assert compiled(model)["arena_bytes"] == 2 * 16 * 4
    alohac.compile(model).save(tmp_path)
    assert (tmp_path / "model_kernels.h").read_text().count("void model_") == 1


def test_reshapes_leading_slices_and_concatenations_are_views():
    g = OnnxGraph()
    first, second = g.Split(g.Reshape(g.input(4, 6), [2, 12]), outputs=2)
    joined = g.Concat(g.dense(first, 12, 8), g.dense(second, 12, 3), axis=1)
    assert operators(g.model(joined)) == {"dense": 2}
