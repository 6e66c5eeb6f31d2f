"""The kernels and the fusions that exported transformers, video and recurrent networks rely on."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx_graph import OnnxGraph
from support import assert_close, check_c, inputs_for, needs_cpu, reference, run_c

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module


def attention(g, length=13, heads=3, width=18):
    """As PyTorch writes it: one projection that is split, and both factors scaled."""
    projected = g.Reshape(g.input(2, length, 3 * heads * width), [2, length, 3, heads, width])
    q, k, v = (g.Gather(g.Transpose(projected, perm=[2, 0, 3, 1, 4]), np.int64(index)) for index in range(3))
    scores = g.MatMul(g.Mul(q, 0.5), g.Transpose(g.Div(k, 2.0), perm=[0, 1, 3, 2]))
    attended = g.MatMul(g.Softmax(g.Add(scores, g.input(2, 1, 1, length))), v)
    return g.Reshape(g.Transpose(attended, perm=[0, 2, 1, 3]), [2, length, heads * width])


def normalisations(g):
    x, gain = g.input(3, 4, 70), g.normal(70)
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
    yield g.Add(g.Mul(g.Div(centred, spread), gain), g.normal(70))
    x = g.input(5, 21)
    yield g.Mul(g.Mul(x, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[1]), 1e-6)))), g.input(5, 1))
    yield g.LayerNormalization(g.LayerNormalization(g.input(2, 19), g.normal(19)), g.normal(19), g.normal(19))
    x = g.input(3, 5)
    shifted = g.Sub(x, g.ReduceMax(x, axes=[1]))
    yield g.Div(shifted, g.ReduceSum(g.Exp(shifted), [1]))


def products(g):
    a, b = g.input(2, 1, 5, 6), g.input(3, 6, 7)
    yield g.Mul(g.MatMul(a, b), g.input(5, 1))
    yield g.Add(g.MatMul(g.input(3, 1, 70), g.Transpose(g.input(3, 4, 70), perm=[0, 2, 1])), g.input(4))
    yield g.MatMul(g.Transpose(b, perm=[0, 2, 1]), g.Slice(b, [-1], [-8], [2], [-2]))
    yield g.MatMul(g.Reshape(g.Transpose(a, perm=[0, 1, 3, 2]), [10, 6]), g.Expand(g.input(6, 1), [6, 5]))
    yield g.Transpose(g.MatMul(g.input(3, 2, 1, dtype=np.int32), g.input(1, 19, dtype=np.int32)), perm=[1, 0, 2])


def convolutions(g):
    x, volume = g.input(1, 6, 4, 5), g.input(2, 4, 5, 3, 3)
    yield g.Relu(g.Conv(x, g.input(10, 3, 2, 2), g.input(10), group=2, pads=[1, 0, 0, 0]))
    yield g.Conv(x, g.input(6, 1, 3, 3), group=6)
    window = {"strides": [2, 1, 1], "pads": [1, 0, 1, 2, 0, 0]}
    yield g.Relu(g.Conv(volume, g.normal(6, 2, 3, 2, 1), g.normal(6), group=2, dilations=[2, 1, 1], **window))
    yield from (pool(volume, kernel_shape=[3, 2, 2], **window) for pool in (g.MaxPool, g.AveragePool))


def masks(g):
    x, y, known = g.input(2, 19), g.Round(g.input(19)), g.input(2, 19, dtype=np.bool_)
    root, whole = g.Sqrt(x), g.input(19, dtype=np.int32)
    yield g.Where(g.Not(g.Equal(root, root)), 0.0, root)
    yield g.Or(
        g.And(known, g.LessOrEqual(g.Round(root), y)), g.Xor(g.Greater(x, y), g.Cast(y, to=onnx.TensorProto.BOOL))
    )
    yield g.Where(g.Or(g.Equal(whole, np.int32(1)), g.Less(x, 0.0)), whole, g.Cast(known, to=onnx.TensorProto.INT32))
    yield g.Where(g.GreaterOrEqual(whole, np.int32(0)), g.Pow(x, 5.0), g.Pow(g.Abs(x), 0.75))
    yield from (g.Transpose(g.input(2, 21, 6), perm=[0, 2, 1]), g.Concat(x, g.Log(g.Abs(x)), axis=1))


def recurrences(g):
    """With enough weights and steps for the input's products to be taken ahead."""
    for name, gates, attributes in (("LSTM", 4, {"direction": "reverse"}), ("GRU", 3, {"linear_before_reset": 1})):
        weights = [g.normal(1, gates * 10, size, scale=size**-0.5) for size in (210, 10)]
        yield getattr(g, name)(g.input(29, 2, 210), *weights, g.normal(1, 20 * gates), hidden_size=10, **attributes)


def everything():
    g = OnnxGraph()
    families = normalisations, products, convolutions, masks, recurrences
    return g.model(attention(g), *(output for family in families for output in family(g)))


@pytest.mark.parametrize("target", ["c", "x86-avx2", "x86-avx512", "cortex-m55", "riscv64"])
def test_the_c_matches_onnxruntime_without_a_reference_loop(target, tmp_path):
    steps = check_c(everything(), tmp_path, target).manifest["steps"]
    assert not [step for step in steps if step["kernel"].startswith("reference")]


def test_the_fused_graph_reads_back_and_means_the_same(tmp_path):
    alohac.compile(model := everything()).save(tmp_path)
    inputs = inputs_for(model)
    assert_close(interpret(load_module(tmp_path / "source/final.air"), inputs), reference(model, inputs))


def test_attention_moves_no_data_and_a_normalisation_is_one_step():
    g = OnnxGraph()
    steps = alohac.compile(g.model(attention(g), *normalisations(g))).manifest["steps"]
    assert Counter(step["op"] for step in steps) == {"strided_matmul": 2, "softmax": 1, "rowwise": 5}


def test_transposes_cancel_across_a_reshape_and_copies_merge():
    g = OnnxGraph()
    tokens = g.Transpose(g.Reshape(g.conv(g.input(1, 3, 8, 8), 3, 6, 3, 2), [1, 6, 16]), perm=[0, 2, 1])
    window = g.Reshape(g.Slice(g.input(6, 10), [1], [9], [1], [2]), [2, 3, 4])
    model = g.model(g.LayerNormalization(tokens, g.normal(6)), g.Transpose(window, perm=[2, 0, 1]))
    build, inputs = alohac.compile(model), inputs_for(model)
    assert_close(build(*inputs), reference(model, inputs))
    assert Counter(step["op"] for step in build.manifest["steps"]) == {"conv": 1, "rowwise": 1, "strided": 1}


@pytest.mark.parametrize("target", ["x86-avx2", "x86-avx512"])
def test_large_recurrent_weights_serve_two_steps_and_zeros_skip_their_weights(target, tmp_path):
    g, outputs = OnnxGraph(), []
    cells = ("LSTM", 4, 70, {"direction": "reverse"}), ("GRU", 3, 96, {"linear_before_reset": 1}), ("RNN", 1, 121, {})
    for name, gates, units, attributes in cells:
        weights = [g.normal(1, gates * units, size, scale=size**-0.5) for size in (3, units)]
        rest = g.normal(1, 2 * gates * units), "", g.input(1, 2, units)
        outputs.append(getattr(g, name)(g.input(5, 2, 3), *weights, *rest, hidden_size=units, **attributes))
    hidden = g.Relu(g.dense(g.Relu(g.input(1, 147)), 147, 501))
    build = check_c(g.model(*outputs, g.Add(g.dense(hidden, 501, 7), g.input(1, 7))), tmp_path, target)
    assert Counter(step["kernel"] for step in build.manifest["steps"])["sparse"] == 2
    assert (tmp_path / "model_kernels.c").read_text().count("? forwards : backwards") == len(cells)


@pytest.mark.parametrize(("weight", "first"), [(np.inf, 0), (1, np.nan)])
def test_skipping_zeros_loses_no_nan(weight, first):
    g, weights, x = OnnxGraph(), np.ones((64, 3), np.float32), np.ones((1, 64), np.float32)
    weights[0], x[0, 0] = weight, first
    assert np.isnan(alohac.compile(g.model(g.MatMul(g.Relu(g.input(1, 64)), weights)), target="host")(x)).all()


def test_logarithms_and_powers_keep_their_relative_accuracy_and_their_edges():
    g = OnnxGraph()
    edges = [0, -0.0, -1, 1, np.inf, -np.inf, np.nan, 1e-42]
    values = np.concatenate([np.geomspace(1e-30, 1e30, 999), np.linspace(0.5, 2, 999), edges]).astype(np.float32)
    x, wide = g.input(len(values)), values.astype(np.float64)
    build = alohac.compile(g.model(g.Log(x), g.Pow(x, -0.75), g.Pow(x, -1.0), g.Softplus(g.Log(x))), target="host")
    with np.errstate(all="ignore"):
        expected = [np.float32(y) for y in (np.log(wide), wide**-0.75, 1 / wide, np.log1p(np.exp(np.log(wide))))]
    for got, wanted, tolerance in zip(build(values), expected, (4e-7, 1e-5, 2e-7, 1e-5), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=1e-44)


@pytest.mark.parametrize("target", ["x86-avx2", "x86-avx512"])
def test_long_sums_lose_few_bits(target, tmp_path):
    """In one chain, the same term is rounded the same way each time, and the sum is off by 1e-4."""
    needs_cpu(target)
    g, depth = OnnxGraph(), 20_011
    x, ones = g.input(7, depth), np.ones((depth, 40), np.float32)
    build = alohac.compile(g.model(g.MatMul(x, ones), g.MatMul(x, g.input(depth, 40))), target=target)
    (outputs,) = run_c(build, tmp_path, [[np.full((7, depth), 0.1, np.float32), ones]])
    assert_close(outputs, [np.full((7, 40), depth / 10, np.float32)] * 2, 5e-6)
