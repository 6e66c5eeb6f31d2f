"""The x86 kernels for bytes: sliding depthwise windows, packed stores, folded pixels and interleaved planes."""

import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import assert_close, calibrated, check_c, check_exact, inputs_for, reference

import alohac

X86 = ["x86-avx2", "x86-avx512"]


def depthwise_layers(seed, count=7):
    g, random = OnnxGraph(seed), np.random.default_rng(seed)
    outputs = []
    for _ in range(count):
        channels, batch = int(random.choice([2, 4, 8, 16, 19, 40])), int(random.choice([1, 1, 2]))
        taps, strides = random.integers(2, 7, 2).tolist(), random.choice([1, 1, 2, 3], 2).tolist()
        sizes = [int(random.integers(7, 24)), 4 * int(random.integers(3, 7))]
        before = random.integers(0, 4, 2).tolist()
        pads = [*before, int(random.integers(0, 3)), max(0, taps[1] - 1 - before[1])]
        x = g.input(batch, channels, *sizes)
        x = g.Relu(x) if random.random() < 0.5 else x  # with a zero point, or without
        y = g.Conv(x, g.normal(channels, 1, *taps), g.normal(channels), group=channels, strides=strides, pads=pads)
        outputs.append(g.Clip(y, 0.0, 2.0) if random.random() < 0.5 else y)
    return g.model(*outputs)


@pytest.mark.parametrize("target", X86)
def test_sliding_windows_are_exact(target, tmp_path):
    build = alohac.compile(
        model := depthwise_layers(X86.index(target)), target=target, io="quantized", **calibrated(model)
    )
    assert "sliding" in {step["kernel"] for step in build.manifest["steps"]}
    check_exact(build, tmp_path)


def narrow_layers():
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 3, 12, 16), 3, 4, 3, stride=2))
    x = g.LeakyRelu(g.Add(x, g.PRelu(g.conv(x, 4, 4, 3), g.normal(4, 1, 1))))
    return g.model(g.conv(g.MaxPool(g.Sigmoid(x), kernel_shape=[2, 2], strides=[2, 2]), 4, 27, 1))


@pytest.mark.parametrize("target", X86)
def test_narrow_layers_take_neighbours_as_channels(target, tmp_path):
    model, inputs = narrow_layers(), inputs_for(narrow_layers())
    steps = check_c(model, tmp_path / "float", target).manifest["steps"]
    assert steps[0]["shape"][-1] > 4 and steps[0]["macs"] == 6 * 8 * 4 * 27
    check_exact(build := alohac.compile(model, target=target, **calibrated(model)), tmp_path / "bytes")
    assert_close([build(*inputs)], [alohac.compile(model, target="c", **calibrated(model))(*inputs)], 0)
    assert_close([build(*inputs)], reference(model, inputs), 0.1)
