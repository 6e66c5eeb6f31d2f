import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import SANITIZED, calibrated, check_platform, edited_architecture, on_cpu


def pool(g, kind, x):
    return getattr(g, kind)(x, kernel_shape=[2, 2], strides=[2, 2])


def every_stage():
    g = OnnxGraph(opset=18)
    x = pool(g, "MaxPool", g.LeakyRelu(g.conv(g.input(1, 3, 20, 24), 3, 6, 3)))
    x = g.Add(g.batch_norm(g.Mish(g.conv(x, 6, 6, 1)), 6), x)
    x = pool(g, "AveragePool", g.Clip(g.conv(x, 6, 8, 3), 0.0, 6.0))
    x = g.Relu(pool(g, "MaxPool", g.conv(x, 8, 8, 3, pads=[2, 1, 1, 1])))
    return g.model(g.Resize(g.conv(x, 8, 5, 3), "", np.float32([1, 1, 2, 2])))


@pytest.mark.parametrize("mode", ["SAF_POLLING", "SAF_INTERRUPT"])
def test_layers_merge_into_the_engine_and_run_in_bands(mode, tmp_path):
    arch = edited_architecture("selene", tmp_path / "arch.yaml", ("hmax: 128", "hmax: 2"))
    variables = {"CFLAGS": f"{SANITIZED} -DSELENE_MODE={mode}"}
    steps = check_platform(every_stage(), tmp_path / "out", "selene", 1e-5, variables, arch=arch)
    kernels = [step["kernel"] for step in steps]
    first = kernels.index("hlsinf")
    assert kernels[first : first + 5] == ["hlsinf"] * 5
    assert set(kernels[:first] + kernels[first + 5 :]) == {"copy"}


def test_a_relu_after_an_add_stays_in_blocks_on_the_cpu(tmp_path):
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 4, 6, 6), 4, 8, 3))
    x = g.Concat(g.Relu(g.Add(g.conv(x, 8, 8, 3), x)), x, axis=1)
    steps = check_platform(g.model(g.conv(x, 16, 4, 3)), tmp_path, "selene", 1e-5)
    assert [step["op"] for step in steps[1:-1]] == ["blocked_conv", "blocked_conv", "map", "blocked_conv"]


def test_the_channels_that_fill_a_block_never_reach_a_result(tmp_path):
    g = OnnxGraph()
    x = g.conv(g.input(1, 4, 5, 5), 4, 3, 3)
    padded = g.Pad(g.Add(x, 1.0), [0] * 5 + [1, 0, 0])
    check_platform(g.model(g.conv(padded, 4, 4, 3), g.conv(g.Log(g.Abs(x)), 3, 4, 3)), tmp_path, "selene", 1e-4)


@pytest.mark.parametrize("preset", ["hlsinf-1.2", "hlsinf-1.3"])
def test_blocks_of_inputs_may_be_wider_than_those_of_outputs(preset, tmp_path):
    g = OnnxGraph()
    x = pool(g, "MaxPool", g.Relu(g.conv(g.input(1, 3, 8, 8), 3, 32, 3)))
    model, is_integer = g.model(g.dense(g.Flatten(g.Relu(g.conv(x, 32, 9, 3))), 144, 4)), preset == "hlsinf-1.2"
    options = calibrated(model) if is_integer else {}
    steps = check_platform(model, tmp_path, "selene", 0.1 if is_integer else 1e-5, arch=preset, **options)
    assert [step["op"] for step in on_cpu(steps)] == ["dense"]
    assert "pool" not in {step["op"] for step in steps}


def test_a_result_is_not_put_in_a_concatenation_where_the_engine_cannot_write(tmp_path):
    g = OnnxGraph()
    x = g.Tanh(g.conv(g.input(1, 8, 3, 3), 8, 1, 3, pads=[0] * 4))
    model = g.model(g.HardSwish(g.Concat(x, g.conv(x, 1, 16, 3), axis=1)))
    steps = check_platform(model, tmp_path, "selene", 0.3, **calibrated(model))
    assert sum(step["accelerated"] for step in steps) == 2
