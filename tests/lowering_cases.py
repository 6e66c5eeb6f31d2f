"""Operators that become several of those in the IR, by family. Each yields the tensors to compare."""

import numpy as np


def _indices(g, *shape, low, high, dtype=np.int64):
    return g.Clip(g.input(*shape, dtype=dtype), dtype(low), dtype(high))


def indexing(g):
    x, updates, indices = g.input(3, 17, 5), g.input(2, 4, 5), _indices(g, 2, 4, 5, low=-17, high=16)
    ties, tuples = g.Round(x), _indices(g, 3, 2, low=-3, high=2)
    yield g.GatherElements(x, indices, axis=1)
    yield from (g.ScatterElements(x, indices, updates, axis=1, reduction=kind) for kind in ("none", "mul", "max"))
    yield from (g.GatherND(x, tuples), g.GatherND(x, tuples, batch_dims=1))
    yield g.ScatterND(g.Relu(x), tuples, g.input(3, 5), reduction="add")
    yield g.TensorScatter(x, g.input(3, 4, 5), _indices(g, 3, low=0, high=30), mode="circular")
    yield from (*g.TopK(ties, [17], axis=1, outputs=2), *g.TopK(indices, [2], largest=0, outputs=2))
    yield from (g.Hardmax(ties, axis=1), g.OneHot(indices, 4, g.input(2), axis=1))
    yield from (g.Trilu(x, g.input(dtype=np.int64), upper=0), g.Add(g.EyeLike(tuples, k=-1), tuples))
    yield from (g.CumSum(x, 1, exclusive=1, reverse=1), g.CumSum(indices, -1))
    yield g.ReverseSequence(x, _indices(g, 3, low=1, high=17), batch_axis=0, time_axis=1)
    yield from (g.Pad(x, [0, -2, 1, 1, 0, 2], g.input()), g.Pad(indices, [1, 0, 0, 0, 0, 2], 2**62 + 1))
    yield from (g.ReduceMax(g.Less(x, -1.0), [2]), g.ReduceMean(indices, [1]), g.ReduceL2(indices, [0]))


def images(g):
    x, twice = g.input(2, 4, 5, 7), np.float32([1, 1, 2, 2])
    yield g.Resize(x, "", twice, mode="linear", coordinate_transformation_mode="align_corners")
    yield g.Resize(g.input(1, 3, 4, 3), "", twice, mode="cubic", exclude_outside=1)
    yield g.Resize(x, "", "", [2, 9], mode="cubic", antialias=1, axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    region = g.Add(g.Mul(g.input(8), np.float32([0, 0, 0.2, 0.2] * 2)), np.float32([0] * 4 + [1] * 4))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    yield g.Resize(x, region, "", [2, 4, 6, 4], mode="linear", **crop)
    yield g.ConvTranspose(x, g.normal(4, 3, 3, 3), g.normal(3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 0])
    yield g.ConvTranspose(x, g.input(4, 1, 2, 3), g.input(2), strides=[3, 1], dilations=[1, 2], group=2)
    yield g.Col2Im(g.input(2, 12, 9), [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1])
    pooled, winners = g.MaxPool(g.Round(x), kernel_shape=[2, 3], strides=[2, 3], pads=[0, 1, 1, 1], outputs=2)
    yield from (
        winners,
        g.MaxUnpool(pooled, winners, [2, 4, 5, 7], kernel_shape=[2, 3], strides=[2, 3], pads=[0, 1, 1, 1]),
    )
    yield from (g.LpPool(x, kernel_shape=[2, 2], pads=[1] * 4, p=3), g.GlobalLpPool(x), g.LpNormalization(x, axis=1))
    yield from g.BatchNormalization(x, *[g.input(4) for _ in range(4)], training_mode=1, outputs=3)


def sampling(g):
    x, grid = g.input(2, 18, 5, 7), g.input(2, 3, 4, 2)
    yield from (g.GridSample(x, grid), g.GridSample(x, grid, mode="cubic", padding_mode="reflection", align_corners=1))
    volume = g.AffineGrid(g.input(1, 3, 4), [1, 1, 2, 3, 4])
    yield g.GridSample(g.input(1, 2, 3, 4, 5), volume, mode="nearest", padding_mode="border")
    offsets, mask = g.input(2, 16, 4, 3), g.input(2, 8, 4, 3)
    yield g.DeformConv(x, g.normal(6, 6, 2, 2), offsets, g.normal(6), mask, strides=[1, 2], group=3, offset_group=2)
    corners = g.Mul(g.input(4, 2), 3.0)
    sides = g.Abs(g.Mul(g.input(4, 2), np.float32([[2], [5], [9], [200]])))
    boxes = g.Concat(g.Sub(corners, g.Mul(sides, 0.3)), g.Add(corners, sides), axis=1)
    yield g.RoiAlign(x, boxes, [1, 0, 0, 1], output_height=2, output_width=3)
    yield g.RoiAlign(x, boxes, [1, 0, 0, 1], mode="max", output_height=2, sampling_ratio=2, spatial_scale=0.5)
    yield g.MaxRoiPool(x, g.Concat(np.float32([[0], [1], [1], [0]]), boxes, axis=1), pooled_shape=[2, 3])


def algebra(g):
    x, square = g.input(2, 3, 4), g.input(3, 4, 4)
    yield from (g.Einsum(x, x, equation="...id,...jd->...ji"), g.Einsum(square, equation="bii->i"), g.Det(square))
    yield g.Einsum(g.normal(5, 4), x, square, equation="ad,bcd,cde")
    yield g.Einsum(x, g.input(1, 4), equation="abc,bc->cab")
    yield g.DFT(g.input(2, 70, 2, 2), 72, 1, inverse=1)
    yield g.DFT(g.input(1, 67, 1), onesided=1)  # a prime
    yield g.DFT(g.input(2, 6, 2), inverse=1, onesided=1)
    spectra = g.STFT(g.input(1, 150, 1), 24, g.HannWindow(64))
    yield g.MatMul(g.ReduceL2(spectra, [3], keepdims=0), g.MelWeightMatrix(6, 64, 16000, 20.0, 7600.0))


def sequences(g):
    x, lengths = g.input(5, 4, 3), _indices(g, 4, low=0, high=5, dtype=np.int32)
    weights, states = [g.normal(2, 8, 3), g.normal(2, 8, 2), g.normal(2, 16)], [g.input(2, 4, 2) for _ in range(2)]
    yield from g.LSTM(
        x, *weights, lengths, *states, hidden_size=2, direction="bidirectional", input_forget=1, outputs=3
    )
    yield g.GRU(x, g.normal(1, 6, 3), g.normal(1, 6, 2), "", lengths, hidden_size=2, outputs=2)[1]
    query, key, value = g.input(2, 4, 3, 8), g.input(2, 2, 3, 8), g.input(2, 2, 3, 5)
    past = g.input(2, 2, 4, 8), g.input(2, 2, 4, 5)
    yield from g.Attention(query, key, value, g.input(3, 7), *past, is_causal=1, softcap=2.0, outputs=3)


FAMILIES = [indexing, images, sampling, algebra, sequences]
