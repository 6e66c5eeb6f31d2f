"""Models that several tests share."""

import numpy as np
from onnx_graph import OnnxGraph


def small_cnn(seed=0):
    """Has a normalisation, a pad, a residual, a depthwise layer, a pool, a concatenation and a classifier."""
    g = OnnxGraph(seed)
    x = g.Relu(g.batch_norm(g.conv(g.input(1, 3, 10, 10), 3, 8, 3), 8))
    y = g.conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), 8, 8, 3, pads=[0] * 4)
    x = g.MaxPool(g.Relu(g.Add(x, y)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Concat(g.conv(x, 8, 8, 3, groups=8), g.conv(x, 8, 5, 1), axis=1)
    return g.model(g.Softmax(g.dense(g.Flatten(x), 13 * 25, 6), outputs=["scores"]))


def random_cnn(seed, layers=7):
    """Odd channel counts, strides, dilations, groups, uneven pads and branches."""
    g = OnnxGraph(seed)

    def pick(*options):
        return options[g.random.integers(len(options))]

    def window(sizes, pool):
        taps = [min(size, pick(1, 2, 3, 3, 5, 9)) for size in sizes]
        dilations = [
            1 if pool or (tap - 1) * 2 >= size else pick(1, 1, 2) for tap, size in zip(taps, sizes, strict=True)
        ]
        strides = [pick(1, 1, 1, 2, 3) for _ in sizes]
        pads = [int(g.random.integers(tap if pool else tap + 2)) * pick(0, 1, 1) for tap in taps * 2]
        spans = (np.array(taps) - 1) * dilations + 1
        results = (sizes + np.reshape(pads, (2, -1)).sum(axis=0) - spans) // strides + 1
        return {"kernel_shape": taps, "strides": strides, "pads": pads} | (
            {} if pool else {"dilations": dilations}
        ), results

    def conv(x, channels, sizes):
        groups = pick(1, 1, channels, pick(*[n for n in range(1, channels + 1) if channels % n == 0]))
        outputs = groups * (pick(1, 3, 8, 16, 17, 35, 70) if groups == 1 else pick(1, 1, 2, 3) if channels < 40 else 1)
        attributes, sizes = window(sizes, pool=False)
        shape = outputs, channels // groups, *attributes["kernel_shape"]
        weights = g.normal(*shape, scale=(1.5 / np.prod(shape[1:])) ** 0.5)
        return g.Conv(x, weights, g.normal(outputs, scale=0.2), group=groups, **attributes), outputs, sizes

    def pool(x, channels, sizes):
        attributes, sizes = window(sizes, pool=True)
        mean = g.AveragePool(x, count_include_pad=pick(0, 1), **attributes)
        return pick(mean, g.MaxPool(x, **attributes)), channels, sizes

    def pointwise(x, channels, outputs, rank):
        return g.Conv(x, g.normal(outputs, channels, *[1] * rank, scale=channels**-0.5))

    def residual(x, channels, sizes):
        return (
            pick(g.Add, g.Add, g.Mul)(g.Relu(pointwise(x, channels, channels, len(sizes))), x),
            channels,
            sizes,
        )

    def concat(x, channels, sizes):
        more = pick(1, 5, 16)
        return g.Concat(x, pointwise(x, channels, more, len(sizes)), axis=1), channels + more, sizes

    sizes = g.random.integers(6, 24, pick(1, 2, 2, 2, 2))
    batch, channels = pick(1, 1, 1, 2), pick(1, 3, 4, 7, 18)
    x, outputs = g.input(batch, channels, *sizes.tolist()), []
    for layer in range(layers):
        x, channels, sizes = pick(conv, conv, conv, pool, residual, concat)(x, channels, sizes)
        x = pick(g.Relu, g.Identity, g.Tanh, g.HardSwish, g.LeakyRelu, lambda x, n=channels: g.batch_norm(x, n))(x)
        outputs += [x] if layer == layers // 2 else []
    return g.model(*outputs, x, g.dense(g.Flatten(g.GlobalAveragePool(x)), channels, 5))
