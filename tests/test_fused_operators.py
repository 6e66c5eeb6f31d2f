import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_graph import OnnxGraph
from support import assert_close, reference, run_c

import alohac
from alohac.ir.interpreter import interpret
from alohac.sources import load_source


class FusedGraph(OnnxGraph):
    """`g.fused("Gelu", x)` adds one of onnxruntime's operators, and `g.fed(array)` an input with that value."""

    def __init__(self):
        super().__init__(opset=20)
        self.feeds = []

    def fused(self, op_type, *inputs, **attributes):
        return getattr(self, op_type)(*inputs, domain="com.microsoft", **attributes)

    def fed(self, array, dtype=None):
        self.feeds.append(array := np.asarray(array, dtype))
        return self.input(*array.shape, dtype=array.dtype)

    def floats(self, *shape):
        return self.fed(self.normal(*shape))

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def scales(self, *shape):
        return self.random.uniform(0.002, 0.004, shape).astype(np.float32)


def untyped(model):
    """onnxruntime infers what ONNX cannot."""
    for info in model.graph.output:
        info.ClearField("type")
    del model.graph.value_info[:]
    return model


def layers(g):
    image, x, cube = g.floats(1, 4, 6, 5), g.floats(3, 8), g.floats(3, 2, 8)
    conv = image, g.normal(4, 2, 3, 3), g.normal(4)
    activations = {"Relu": None, "Clip": [-1.0, 2.0], "LeakyRelu": [0.3], "HardSigmoid": [0.1, 0.4], "Tanh": None}
    return [
        *(
            g.fused("FusedConv", *conv, group=2, strides=[2, 1], activation=name, activation_params=parameters)
            for name, parameters in activations.items()
        ),
        g.fused("FusedConv", *conv, image, group=2, auto_pad="SAME_UPPER", activation="Sigmoid"),
        g.fused("NhwcMaxPool", g.fed(g.bytes(1, 5, 6, 3)), kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        g.fused("FusedGemm", x, g.normal(5, 8), g.normal(5), transB=1, alpha=0.5, activation="Relu"),
        g.fused("FusedGemm", x, g.normal(8, 5), alpha=2.0, activation="LeakyRelu", activation_alpha=0.2),
        g.fused("FusedMatMul", cube, cube, transB=1, alpha=0.25),
        g.fused("FusedMatMul", cube, cube, transA=1, transBatchA=1, transBatchB=1),
        g.fused("Gelu", x),
        g.fused("BiasGelu", x, g.normal(8)),
        g.fused("FastGelu", x),
        g.fused("FastGelu", x, g.normal(8)),
        g.fused("QuickGelu", x),
        g.fused("QuickGelu", x, alpha=1.0),
    ]


def normalisations(g):
    x, skip, (gain, shift, bias) = g.floats(2, 3, 8), g.floats(2, 3, 8), g.normal(3, 8)
    ids, kinds = (g.fed(g.random.integers(0, count, (2, 3)), np.int32) for count in (5, 2))
    tables, mask = (g.normal(5, 8), g.normal(6, 8)), g.fed([[1, 1, 0], [1, 1, 1]], np.int32)
    with_sum = [
        g.fused("SkipLayerNormalization", x, skip, gain, shift, bias, outputs=["a", "", "", "a_sum"]),
        g.fused("SkipSimplifiedLayerNormalization", x, skip, gain, bias, epsilon=0.1, outputs=["b", "", "", "b_sum"]),
    ]
    return [
        *(name for names in with_sum for name in names if name),
        g.fused("SkipLayerNormalization", x, g.floats(3, 8), gain, epsilon=0.1),
        g.SimplifiedLayerNormalization(x, gain),
        g.SimplifiedLayerNormalization(x, g.normal(3, 8), axis=1, epsilon=0.1),
        *g.fused("EmbedLayerNormalization", ids, kinds, *tables, g.normal(2, 8), gain, shift, mask, outputs=3),
        *g.fused("EmbedLayerNormalization", ids, "", *tables, "", gain, shift, "", kinds, outputs=2),
    ]


def quantized_products(g):
    x, small, zero = g.floats(2, 3, 40), g.fed(g.bytes(2, 3, 40)), np.uint8(120)
    signed, ids = (g.bytes(40, 6) // 4).astype(np.int8) - 32, g.fed([[4, 0], [-2, 9]])
    nibbles = helper.make_tensor("nibbles", TensorProto.UINT4, (5, 32), g.bytes(160) // 16)
    g.weights.append(nibbles)
    words, tables = g.fed([[4, 0, 2]], np.int32), [*g.bytes(3, 5, 8), *g.bytes(2, 8)]

    def n_bits(bits, *rest):
        weights = g.bytes(6, 3, 2 * bits), g.scales(6, 3)
        return g.fused("MatMulNBits", x, *weights, *rest, K=40, N=6, bits=bits, block_size=16)

    return [
        g.fused("DynamicQuantizeMatMul", x, signed, g.scales(6), "", g.normal(6)),
        g.fused("DynamicQuantizeMatMul", x, g.bytes(40, 6), 0.01, zero),
        g.fused("MatMulIntegerToFloat", small, g.bytes(40, 6), 0.02, g.scales(6), zero, g.bytes(6), g.normal(6)),
        g.fused("QAttention", small, signed, g.normal(6), 0.02, g.scales(6), "", zero, num_heads=2),
        *g.fused("QEmbedLayerNormalization", words, words, *tables, "", *g.scales(5), *g.bytes(5), outputs=2),
        n_bits(4),
        n_bits(4, g.bytes(6, 2), "", g.normal(6)),
        n_bits(4, g.normal(6, 3)),
        n_bits(8, g.bytes(6, 3)),
        n_bits(2),
        g.fused("GatherBlockQuantized", g.bytes(5, 24), ids, g.scales(5, 3), g.bytes(5, 2), block_size=16),
        g.fused("GatherBlockQuantized", g.bytes(5, 32), ids, g.scales(5, 2), block_size=16, bits=8),
        g.fused("GatherBlockQuantized", nibbles.name, ids, g.scales(5, 2), block_size=16),
    ]


def attention(g):
    x, key, value, bias = g.floats(2, 3, 8), g.floats(2, 5, 8), g.floats(2, 5, 12), g.floats(1, 2, 3, 5)
    weights, past = (g.normal(8, 24, scale=0.4), g.normal(24)), (g.floats(2, 2, 2, 4), g.floats(2, 2, 2, 4))
    flags, ends = g.fed([[1, 0, 1, 1, 0], [1] * 5], np.int32), g.fed([2, 3], np.int32)
    spans, square = (
        g.fed([3, 2, 1, 0], np.int32),
        g.fed(g.random.integers(0, 2, (2, 3, 3)) | np.eye(3, dtype=int), "i4"),
    )
    angles, places = (g.normal(9, 2), g.normal(9, 2)), g.fed([[4, 0, 8], [1, 2, 3]])
    return [
        *(g.fused("Attention", x, *weights, mask, num_heads=2) for mask in ("", ends, spans, square)),
        g.fused("Attention", x, *weights, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3, unidirectional=1),
        *g.fused("Attention", x, *weights, flags, g.floats(2, 2, 2, 2, 4), num_heads=2, unidirectional=1, outputs=2),
        g.fused("Attention", x, *weights, ends, "", g.floats(2, 1, 3, 3), num_heads=2, mask_filter_value=-1.0),
        g.fused("MultiHeadAttention", x, key, value, g.normal(28), flags, bias, num_heads=2),
        g.fused("MultiHeadAttention", x, *past, g.normal(24), num_heads=2),
        *g.fused("MultiHeadAttention", x, x, x, "", flags, "", *past, num_heads=2, unidirectional=1, outputs=3),
        g.fused("RotaryEmbedding", x, places, *angles),
        g.fused("RotaryEmbedding", x, g.fed([5]), *angles, interleaved=1),
        g.fused("RotaryEmbedding", g.floats(2, 3, 12), places, *angles, num_heads=2, rotary_embedding_dim=4),
        g.fused("RotaryEmbedding", g.floats(2, 2, 3, 4), places, *angles),
    ]


def grouped_attention(g):
    angles = g.normal(12, 8, scale=0.7), g.normal(12, 8, scale=0.7)

    def step(length, lasts, capacity, *rest, packed=False, known=False, **attributes):
        """What lies beyond a sequence in the cache is zero, as onnxruntime leaves it."""
        batch, total = len(lasts), np.int32(max(lasts) + 1)
        used = np.arange(capacity)[:, None] <= np.reshape(lasts, (-1, 1, 1, 1)) - length
        past = [g.fed(g.normal(batch, 2, capacity, 16) * used) if capacity else "" for _ in "kv"]
        new = [g.floats(batch, length, width) if width else "" for width in ((128, 0, 0) if packed else (64, 32, 32))]
        inputs = *new, *past, g.fed(lasts, np.int32), total if known else g.fed(total), *rest
        return g.fused("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes)

    return [
        *step(3, [2, 2], 0, *angles, do_rotary=1),
        *step(3, [2], 8, scale=0.4, smooth_softmax=1),
        *step(1, [5, 2], 8, *angles, packed=True, do_rotary=1, rotary_interleaved=1),
        *step(1, [4], 4, known=True, softcap=1.5),
        *step(3, [6], 8, local_window_size=3),
        *step(2, [4], 8, *angles, g.fed([[7, 2]]), g.floats(1, 4, 2, 5), g.normal(4), do_rotary=1, softcap=2.0),
        *step(2, [1], 8, *angles, g.fed([[3, 4]]), do_rotary=1),
    ]


@pytest.mark.parametrize("family", [layers, normalisations, quantized_products, attention, grouped_attention])
def test_fused_operators_match_onnxruntime(family, tmp_path):
    g = FusedGraph()
    model = untyped(g.model(*(names := family(g))))
    (outputs,) = run_c(alohac.compile(model), tmp_path, [g.feeds])
    assert_close(outputs, reference(model, g.feeds), names=names)


def test_operators_of_gpus_match_their_parts():
    """onnxruntime has no kernels for these on a CPU."""
    g = FusedGraph()
    image, x, bias, mask = g.floats(1, 5, 4, 6), g.floats(2, 3, 8), g.normal(8), g.floats(2, 1, 8)
    planar, filters, (gain, shift) = g.Transpose(image, perm=[0, 3, 1, 2]), g.normal(2, 6, 3, 3), g.normal(2, 6)
    groups = g.InstanceNormalization(g.Reshape(planar, [1, 2, 60]), np.ones(2, "f4"), np.zeros(2, "f4"))
    normed = g.Add(g.Mul(g.Transpose(g.Reshape(groups, [1, 6, 5, 4]), perm=[0, 2, 3, 1]), gain), shift)
    left, right = g.Split(g.Add(x, bias), axis=2, num_outputs=2, outputs=2)
    parts = [
        g.Add(g.Add(x, bias), x),
        g.Mul(left, g.Gelu(right)),
        g.Softmax(g.Add(x, mask)),
        g.Softmax(g.Add(x, rows := g.floats(3, 8))),
        g.Mul(normed, g.Sigmoid(normed)),
        g.Transpose(g.Conv(planar, filters, pads=[1, 0, 1, 0]), perm=[0, 2, 3, 1]),
    ]
    expected = reference(g.model(*parts), g.feeds)
    fused = [
        g.fused("BiasAdd", x, bias, x),
        g.fused("BiasSplitGelu", x, bias),
        g.fused("BiasSoftmax", x, mask, axis=2, is_inner_broadcast=1),
        g.fused("BiasSoftmax", x, rows, axis=2, is_inner_broadcast=0),
        g.fused("GroupNorm", image, gain, shift, groups=2, activation=1),
        g.fused("NhwcConv", image, filters.transpose(0, 2, 3, 1), pads=[1, 0, 1, 0]),
    ]
    assert_close(interpret(load_source(g.model(*fused)).module, g.feeds), expected, names=fused)


def test_a_sequence_beyond_its_cache_gives_no_number(tmp_path):
    g = FusedGraph()
    caches, lasts = [g.floats(2, 1, 4, 8) for _ in "kv"], g.fed([3, 2**31 - 1], np.int32)
    inputs = g.floats(2, 1, 24), "", "", *caches, lasts, g.fed(4, np.int32)
    model = g.model(g.fused("GroupQueryAttention", *inputs, num_heads=1, kv_num_heads=1))
    ((y,),) = run_c(alohac.compile(model), tmp_path, [g.feeds])
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "message"),
    [
        ("Attention", [(1, 3, 8), (8, 24)], {"num_heads": 0}, "must be positive"),
        ("Attention", [(1, 3, 8), (8, 24)], {"num_heads": 3}, "does not hold 3 heads"),
        ("Attention", [(1, 3, 8), (8, 24)], {"num_heads": 2, "do_rotary": 1}, "'do_rotary' is not supported"),
        ("BiasGelu", [(3, 8), (3,)], {}, r"must have the shape \[8\]"),
        ("FusedConv", [(1, 2, 4, 4), (2, 2, 1, 1)], {"activation": "Clip"}, "has 0 entries, not 2"),
        ("QuickGelu", [(3,)], {"beta": 1.0}, "'beta' is not supported"),
        ("Gelu", [(3,)] * 3, {}, "input 2 is not supported"),
    ],
)
def test_unknown_forms_are_refused(op_type, shapes, attributes, message):
    g = FusedGraph()
    with pytest.raises(alohac.InputError, match=message):
        load_source(g.model(g.fused(op_type, *(g.input(*shape) for shape in shapes), **attributes)))


def encoder_layer():
    """As PyTorch wrote BERT's, with its normalisations and activation spelled out."""
    g, width = OnnxGraph(opset=12), 16

    def dense(x, inputs=width, outputs=width):
        return g.Add(g.MatMul(x, g.normal(inputs, outputs, scale=inputs**-0.5)), g.normal(outputs, scale=0.1))

    def norm(x):
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
        return g.Add(g.Mul(g.Div(centred, deviation), g.normal(width)), g.normal(width))

    x, mask = (
        norm(g.input("batch", 5, width)),
        g.Unsqueeze(g.Unsqueeze(g.input("batch", 5, dtype=np.int64), axes=[1]), axes=[2]),
    )
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    query, key, value = (g.Transpose(g.Reshape(dense(x), [0, 0, 4, 4]), perm=perm) for perm in orders)
    scores = g.Add(g.Div(g.MatMul(query, key), 2.0), g.Mul(g.Sub(1.0, g.Cast(mask, to=1)), -10000.0))
    mixed = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores, axis=3), value), perm=orders[0]), [0, 0, width])
    x = norm(g.Add(dense(mixed), x))
    wide = dense(x, outputs=32)
    gelu = g.Mul(g.Mul(wide, g.Add(g.Erf(g.Div(wide, 2**0.5)), 1.0)), 0.5)
    return g.model(norm(g.Add(dense(gelu, inputs=32), x)))


def test_a_transformer_that_onnxruntime_optimized_matches_its_original(tmp_path):
    model, options = encoder_layer(), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert {node.op_type for node in onnx.load(path).graph.node} >= {"Attention", "BiasGelu", "SkipLayerNormalization"}
    inputs = OnnxGraph().normal(1, 5, 16), np.array([[1, 1, 1, 0, 0]])
    (outputs,) = run_c(alohac.compile(path), tmp_path / "project", [inputs])
    assert_close(outputs, reference(model, inputs))
