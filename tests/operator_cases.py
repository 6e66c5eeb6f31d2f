"""Small uses of every supported operator, by family. Each yields the tensors to compare."""

import numpy as np
from onnx import TensorProto


def activations(g):
    x = g.Mul(g.input(3, 37), 4.0)
    yield from (g.Abs(x), g.Ceil(x), g.Celu(x), g.Cos(x), g.Elu(x), g.Erf(x), g.Exp(x), g.Floor(x), g.Gelu(x))
    yield from (g.HardSigmoid(x), g.HardSwish(x), g.LeakyRelu(x), g.Mish(x), g.Neg(x), g.Relu(x), g.Round(x))
    yield from (g.Selu(x), g.Sigmoid(x), g.Sign(x), g.Sin(x), g.Softplus(x), g.Softsign(x), g.Tanh(x))
    yield g.ThresholdedRelu(x)
    positive = g.Add(g.Abs(x), 0.5)
    yield from (g.Log(positive), g.Sqrt(positive), g.Reciprocal(positive), g.Pow(positive, x), g.Pow(x, 2.0))
    yield from (
        g.Gelu(x, approximate="tanh"),
        g.Clip(x, "", 1.0),
        g.Clip(x, -1.0, 2.0),
        g.PRelu(x, g.normal(37)),
    )
    huge = g.Mul(x, 1e4)
    yield from (g.Sigmoid(huge), g.Tanh(huge), g.Erf(huge), g.Exp(huge), g.Softplus(huge), g.Softmax(huge))


def arithmetic(g):
    a, b, column, scalar = g.input(2, 5, 19), g.input(19), g.input(2, 5, 1), g.input()
    yield from (
        g.Add(a, b),
        g.Sub(column, b),
        g.Mul(a, scalar),
        g.Div(a, g.Add(g.Abs(column), 1.0)),
        g.Neg(scalar),
    )
    yield from (g.Sum(a, b, column), g.Mean(a, b), g.Max(a, b, column), g.Min(a, column))
    less, more = g.Less(a, b), g.GreaterOrEqual(a, column)
    yield from (less, g.Where(less, a, column), g.And(less, more), g.Or(less, g.Not(more)), g.Xor(less, more))
    i, j, u = g.input(4, 9, dtype=np.int32), g.input(9, dtype=np.int32), g.input(6, dtype=np.uint8)
    yield from (
        g.Mul(i, j),
        g.Abs(i),
        g.Equal(i, j),
        g.Div(i, np.int32(-2)),
        g.Mul(i, np.int32(2**30)),
        g.Max(i, j),
    )
    yield from (
        g.Cast(u, to=TensorProto.FLOAT),
        g.Cast(g.Mul(a, 9.0), to=TensorProto.INT64),
        g.Sub(u, np.uint8(3)),
    )
    yield from (g.Cast(i, to=TensorProto.BOOL), g.Sqrt(g.Abs(g.Cast(b, to=TensorProto.DOUBLE))))


def products(g):
    x, batched = g.input(1, 4), g.input(2, 7, 33)
    for bias in (g.normal(3), g.normal(1, 3), g.normal()):
        yield g.Gemm(x, g.normal(3, 4), bias, transB=1)
    tall = g.input(33, 5)
    yield g.Gemm(tall, g.normal(33, 21), g.normal(5, 1), transA=1, alpha=0.5, beta=2.0)
    yield from (
        g.Relu(g.MatMul(batched, g.normal(33, 70))),
        g.MatMul(batched, tall),
        g.MatMul(batched, g.normal(33)),
    )
    yield from (g.MatMul(g.normal(6, 33), tall), g.MatMul(batched, g.Transpose(batched, perm=[0, 2, 1])))
    yield g.MatMul(g.input(3, 4, dtype=np.int32), g.input(4, 2, dtype=np.int32))
    yield g.Sigmoid(g.dense(g.input(1, 300), 300, 230))


def convolutions(g):
    x = g.input(1, 6, 9, 11)
    yield from (g.conv(x, 6, 20, 1, stride=2), g.conv(x, 6, 4, 1, groups=2), g.conv(x, 6, 12, 3, groups=6))
    yield g.conv(g.input(1, 4, 1, 13), 4, 5, 3)
    yield g.conv(x, 6, 6, 3, groups=6, dilations=[7, 7], pads=[7] * 4)
    yield g.conv(x, 6, 3, 1, pads=[2, 20, 3, 20])
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield g.Conv(x, g.normal(3, 6, 2, 4), auto_pad=mode, strides=[2, 3])
    yield g.Conv(x, g.input(4, 6, 3, 3), g.input(4))
    yield g.Conv(g.input(2, 2, 4, 5, 6), g.normal(3, 2, 2, 3, 3), pads=[1, 0, 1, 0, 1, 1])
    yield g.Conv(g.input(2, 5, 40), g.normal(5, 1, 11), group=5, pads=[10, 0])
    yield g.Mul(g.conv(x, 6, 4, 3), g.input(1, 1, 9, 11))
    yield g.ConvTranspose(x, g.normal(6, 2, 3, 4), g.normal(4), strides=[2, 3], pads=[1, 0, 0, 1], group=2)


def pools(g):
    x = g.input(2, 19, 9, 12)
    for counted in (0, 1):
        yield g.AveragePool(x, kernel_shape=[3, 3], pads=[1, 2, 1, 0], count_include_pad=counted)
        yield g.AveragePool(x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=counted)
    yield g.MaxPool(g.Sub(x, 9.0), kernel_shape=[3, 2], pads=[1] * 4, dilations=[1, 2])
    yield g.MaxPool(g.Pad(g.Sub(x, 9.0), [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2])
    yield g.AveragePool(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3], pads=[1] * 4)
    yield from (g.GlobalAveragePool(x), g.GlobalMaxPool(x), g.AveragePool(x, kernel_shape=[9, 12]))
    volume = g.input(1, 2, 4, 5, 6)
    yield from (
        g.MaxPool(volume, kernel_shape=[2] * 3),
        g.AveragePool(volume, kernel_shape=[2] * 3, pads=[1] * 6),
    )
    yield from (g.LRN(x, size=3), g.InstanceNormalization(x, g.normal(19), g.normal(19)), g.batch_norm(x, 19))


def reductions(g):
    x = g.input(3, 70, 5)
    for name in ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"]:
        yield from (getattr(g, f"Reduce{name}")(x, axes, keepdims=0) for axes in ([1], [0, 2]))
    yield from (
        g.ReduceProd(x, [2]),
        g.ReduceMax(x),
        g.ReduceMin(x),
        g.ReduceSum(g.input(4, 6, dtype=np.int64), [1]),
    )
    long = g.Add(g.input(70001), 3.0)
    yield from (g.ReduceMean(long), g.Softmax(long), g.ReduceSum(g.input(1100, 3), [0]))
    yield from (g.ArgMax(x, axis=1), g.ArgMin(g.Round(x), axis=1, select_last_index=1, keepdims=0))
    yield from (g.Softmax(x, axis=1), g.Softmax(x), g.Softmax(g.input(21, 2)), g.LogSoftmax(x, axis=0))
    yield from g.LayerNormalization(x, g.normal(70, 5), axis=1, outputs=3)
    yield from (g.LayerNormalization(x, g.normal(5), g.normal(5)), g.MeanVarianceNormalization(x, axes=[0, 2]))
    yield g.GroupNormalization(x, g.normal(70), g.normal(70), num_groups=7)


def movements(g):
    x = g.input(2, 8, 6, 20)
    yield from (x, g.Reshape(x, [0, -1]), g.Identity(x), g.Transpose(x), g.Transpose(x, perm=[0, 3, 1, 2]))
    yield from (
        g.Transpose(g.input(37, 50)),
        g.Squeeze(g.Unsqueeze(x, [0, -1])),
        g.Flatten(x, axis=3),
        g.Dropout(x),
    )
    yield from g.Split(x, [3, 5], axis=1, outputs=2)
    first, second = g.Split(g.Relu(x), num_outputs=2, outputs=2)
    yield from (
        g.Concat(second, g.Tanh(first), second, axis=0),
        g.Concat(x, x, g.normal(2, 8, 6, 1), axis=-1),
    )
    yield from (
        g.Slice(x, [-1, 1], [-99, 5], [3, 2], [-3, 2]),
        g.Tile(x, [1, 2, 1, 3]),
        g.Expand(g.input(3, 1), [2, 1, 4]),
    )
    yield from (g.Gather(x, [[5, 0], [-1, 2]], axis=2), g.Gather(g.normal(30, 4), g.input(7, dtype=np.int64)))
    pads = [0, 1, 2, -1, 0, 0, 1, 3]
    yield from (g.Pad(x, pads, ""), g.Pad(x, pads, 2.5), g.Pad(x, pads, mode="edge"))
    yield g.Pad(x, [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect")
    yield from (
        g.DepthToSpace(x, blocksize=2),
        g.DepthToSpace(x, blocksize=2, mode="CRD"),
        g.SpaceToDepth(x, blocksize=2),
    )
    sizes = g.Concat(g.Slice(g.Shape(x), [0], [2]), [9, 30], axis=0)
    yield from (g.Resize(x, "", "", sizes, mode="linear"), g.Resize(x, "", np.float32([1, 1, 2, 2])))
    yield from (g.Shape(x), g.Add(g.Range(0.0, 20.0, 1.0), x), g.ConstantOfShape([2, 3]))


def recurrences(g):
    x = g.input(5, 2, 7)

    def layer(name, gates, units, directions=1, states=(), **attributes):
        weights = [g.normal(directions, gates * units, width, scale=0.3) for width in (7, units)]
        bias = g.normal(directions, 2 * gates * units, scale=0.3)
        return getattr(g, name)(
            x, *weights, bias, "", *states, hidden_size=units, outputs=2 + (name == "LSTM"), **attributes
        )

    yield from layer("RNN", 1, 9, activations=["Relu"], direction="reverse")
    yield from layer("RNN", 1, 4, activations=["Softplus"])
    yield from layer("GRU", 3, 21, 2, direction="bidirectional")
    yield from layer("GRU", 3, 16, states=[g.input(1, 2, 16)], linear_before_reset=1)
    yield layer("LSTM", 4, 83, clip=0.7)[1]
    yield from layer("LSTM", 4, 5, states=[g.input(1, 2, 5), g.input(1, 2, 5), g.normal(1, 15)])


FAMILIES = [activations, arithmetic, products, convolutions, pools, reductions, movements, recurrences]
