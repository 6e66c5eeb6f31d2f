import re

import numpy as np
import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, check_c, inputs_for, make, needs, reference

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


@pytest.mark.parametrize("matrix", [4, 2])
def test_the_emulator_equals_the_interpreter_and_nears_float(cli, matrix, tmp_path):
    text = re.sub(r"(rows|columns): 4", rf"\1: {matrix}", find_target("neuraghe").architecture.read_text())
    (tmp_path / "arch.yaml").write_text(text.replace("256 KiB", "4 KiB"))  # so that weights come in several sets
    build = check_c(engine_layers(), tmp_path / "out", "neuraghe", tolerance=0.01, arch=tmp_path / "arch.yaml")
    steps = build.manifest["steps"]
    assert sum(step["macs"] for step in steps if step["accelerated"]) == build.manifest["macs"]
    status, report, _ = cli("verify", tmp_path / "out")
    assert status == 0
    assert int(re.search(r"(\d+) integer result", report)[1]) > sum(step["accelerated"] for step in steps) > 25


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_stay_near_float(seed, tmp_path):
    check_c(random_cnn(seed + 20), tmp_path, "neuraghe", tolerance=0.02)


def test_accuracy_does_not_depend_on_the_inputs_scale():
    g = OnnxGraph()
    model = g.model(g.Conv(g.Relu(g.Conv(g.input(1, 3, 8, 8), g.normal(16, 3, 3, 3))), g.normal(4, 16, 3, 3)))
    build = alohac.compile(model, target="neuraghe")
    for scale in (0, 1e-20, 1 / 256, 1, 100, 1e20):
        inputs = inputs_for(model, scale=scale)
        assert_close([build(*inputs)], reference(model, inputs), 0.005)


def test_the_worst_input_does_not_saturate():
    g = OnnxGraph()
    weights = g.normal(1, 40, 3, 3)
    model = g.model(g.Conv(g.input(1, 40, 3, 3), weights))
    build = alohac.compile(model, target="neuraghe")
    for sign in (1, -1):
        assert build(sign * np.sign(weights)).item() == pytest.approx(sign * np.abs(weights).sum(), rel=1e-3)


def test_the_summary_says_why_layers_stay_on_the_cpu():
    g = OnnxGraph()
    x = g.input(1, 4, 12, 12)
    outputs = (
        g.conv(x, 4, 4, 3, groups=4),
        g.conv(x, 4, 4, 7),
        g.conv(x, 4, 4, 3, 3),
        g.conv(x, 4, 4, 3, dilations=[2, 2]),
    )
    summary = alohac.compile(g.model(*outputs), target="neuraghe").summary()
    assert all(reason in summary for reason in ("grouped", "at most 5x5", "strides", "dilate"))


@pytest.mark.parametrize(
    ("pattern", "new", "complaint"),
    [
        (r"if \(convolution_wait.*", "", "FAILED"),
        (r"stride\[\] = \{1, 1\}", "stride[] = {3, 3}", "strides must be 1, 2 or 4"),
        (r"pad\[\] = \{1, 1\}", "pad[] = {2, 2}", "padding must be none or half"),
        (r"false, 16\)", "false, 17)", "qf must be"),
        (r"(convolution_hw\(state->conv, AT\(int16_t, )ddr_memory", r"\1arena", "must lie in neu_DDRmalloc memory"),
        (r"(state->jobs\[0\] = convolution_hw)", r"for (int i = 0; i < 16; i++) \1", "job slots are in use"),
        (r"(if \(convolution_wait)", r"state->weights[0]++; \1", "changed while it was running"),
    ],
)
def test_the_emulator_refuses_what_the_hardware_would(pattern, new, complaint, tmp_path):
    alohac.compile(small_cnn(), target="neuraghe").save(tmp_path)
    (tmp_path / "model.c").write_text(re.sub(pattern, new, (tmp_path / "model.c").read_text()))
    with pytest.raises(AssertionError, match=complaint):
        make(tmp_path, "CFLAGS=-O0", "check")


def test_the_project_runs_on_a_cortex_a9(tmp_path):
    needs("arm-linux-gnueabihf-gcc", "qemu-arm")
    alohac.compile(small_cnn(), target="neuraghe").save(tmp_path)
    assert "self-test passed" in make(tmp_path, "CROSS=1", "check")
    assert (tmp_path / "obj/selftest").read_bytes()[18] == 40  # ELF's number for ARM


def test_input_channels_may_have_different_units():
    g = OnnxGraph()
    units = np.float32([1, 1, 1e4]).reshape(3, 1, 1)
    model, x = g.model(g.Conv(g.input(1, 3, 6, 6), g.normal(4, 3, 3, 3) / units)), g.normal(1, 3, 6, 6) * units
    assert_close([alohac.compile(model, target="neuraghe")(x)], reference(model, [x]), 0.002)
