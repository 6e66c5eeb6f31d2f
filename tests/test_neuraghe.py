import re

import pytest
from onnx_graph import OnnxGraph
from support import calibrated, check_platform, make, on_cpu

import alohac
from alohac.backends.registry import find_target


def engine_layers():
    """Every kernel size, stride and kind of padding that the engine is given."""
    g = OnnxGraph()
    x = g.input(1, 5, 9, 11)
    outputs = [g.conv(x, 5, 6, taps, stride) for taps in (1, 3, 5) for stride in (1, 2, 4)]
    outputs += [g.conv(x, 5, 3, 3, 2, pads=pads) for pads in ([0] * 4, [0, 0, 1, 1], [2, 3, 0, 1])]
    outputs += [g.Conv(x, g.normal(2, 5, 2, 4), pads=[1, 0, 0, 2]), g.conv(g.input(1, 2, 1, 1), 2, 9, 3)]
    return g.model(*outputs, g.conv(g.input(1, 700, 3, 4), 700, 10, 3))


@pytest.mark.parametrize("preset", ["zc706", "zedboard"])
def test_both_engines_equal_the_interpreter_and_near_float(preset, tmp_path):
    text = find_target("neuraghe").presets[preset].read_text()
    (tmp_path / "arch.yaml").write_text(re.sub(r"(engine_weights, size: )\d+", r"\g<1>4", text))  # for several sets
    steps = check_platform(engine_layers(), tmp_path / "out", "neuraghe", arch=tmp_path / "arch.yaml")
    assert not on_cpu(steps)


def test_a_calibrated_network_needs_the_cpu_only_for_neudnn(tmp_path):
    g = OnnxGraph()
    x = g.MaxPool(g.LeakyRelu(g.conv(g.input(1, 12, 16, 16), 12, 12, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.MaxPool(
        g.Relu(g.conv(g.Relu(g.conv(x, 12, 12, 3)), 12, 12, 3)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    model = g.model(g.dense(g.Flatten(x), 12 * 16, 5))
    kernels = [step["kernel"] for step in check_platform(model, tmp_path, "neuraghe", **calibrated(model))]
    engine, own = "engine_conv", ["neudnn_maxpool", "neudnn_fully_connected"]
    assert kernels == ["map", engine, "map", engine, engine, "map", *own, "map"]
    assert len(re.findall(r"IF_TRACED\(if", (tmp_path / "model.c").read_text())) == 1
    assert "self-test passed" in make(tmp_path, "CFLAGS=-O0", "check")


def test_the_cpu_works_while_jobs_run_and_shares_its_loops(tmp_path):
    g = OnnxGraph()
    check_platform(g.model(g.conv(g.input(1, 12, 32, 128), 12, 32, 3)), tmp_path, "neuraghe")
    order = "".join(re.findall(r"(?m)^  (?:run %|(?=wait))(\w)", (tmp_path / "source/final.air").read_text()))
    assert order.endswith("sssswmwmwmwm")
    assert "ALOHAC_PARALLEL(2)" in (tmp_path / "model_kernels.c").read_text()


def test_a_long_chain_of_jobs_never_overfills_the_queue(tmp_path):
    g = OnnxGraph()
    x = g.input(1, 12, 4, 4)
    for _ in range(20):
        x = g.Relu(g.conv(x, 12, 12, 3))
    alohac.compile(model := g.model(x), target="neuraghe", **calibrated(model)).save(tmp_path)
    assert "self-test passed" in make(tmp_path, "CFLAGS=-O0", "check")
    assert len(re.findall(r"(?m)^ +if \(convolution_wait", (tmp_path / "model.c").read_text())) == 2
