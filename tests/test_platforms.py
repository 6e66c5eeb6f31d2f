"""What holds on all five platforms."""

import os

import numpy as np
import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import (
    PLATFORMS,
    WARNINGS,
    calibrated,
    check_platform,
    edited_architecture,
    inputs_for,
    make,
    needs,
    on_cpu,
)

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module

SEEDS = range(int(os.environ.get("ALOHAC_TEST_SEEDS", "4")) // 2)
TOLERANCES = {"snapdragon": 0.15, "selene": 0.3}  # of 8 bits; the others have 16
SMALL_MEMORIES = {
    "neuraghe": [("384 KiB", "6 KiB")],
    "orlando": [("line: 512", "line: 16"), ("taps: 11", "taps: 5")],
    "selene": [("wmax: 1024", "wmax: 16"), (r"hmax: \d+", "hmax: 4")],
    "arc-mli": [("64 KiB", "1 KiB"), ("448 KiB", "2 KiB")],
}


def awkward_layers():
    """Of a large kernel, a dilation, odd strides, long pads, groups, a batch, one axis, and many rows."""
    g = OnnxGraph()
    x = g.input(1, 4, 13, 31)
    outputs = [
        g.conv(x, 4, 5, 7, 2),
        g.conv(x, 4, 3, 3, dilations=[6, 2], pads=[6, 2, 6, 2]),
        g.conv(x, 4, 9, 3, strides=[3, 2], pads=[4, 0, 1, 5]),
        g.conv(x, 4, 6, 1, groups=2),
        g.conv(g.input(2, 3, 5, 4), 3, 4, 2),
        g.Conv(g.input(2, 3, 20), g.normal(4, 3, 9, scale=0.2), strides=[2]),
        g.dense(g.input(18, 7), 7, 5),
    ]
    return g.model(*map(g.Relu, outputs))


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("target", SMALL_MEMORIES)
@pytest.mark.slow
def test_every_layer_is_rewritten_until_the_engine_takes_it(target, with_data, tmp_path):
    model, arch = awkward_layers(), edited_architecture(target, tmp_path / "arch.yaml", *SMALL_MEMORIES[target])
    options = calibrated(model) if with_data else {}
    steps = check_platform(
        model, tmp_path / "out", target, TOLERANCES.get(target, 0.01) if with_data else 0.005, arch=arch, **options
    )
    assert not on_cpu(steps)
    assert sum(step["macs"] for step in steps) == alohac.compile(model).manifest["macs"]


@pytest.mark.parametrize("target", PLATFORMS)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_random_networks_equal_the_interpreter_and_near_float(seed, target, tmp_path):
    model = random_cnn(seed + 20)
    options, tolerance = (calibrated(model), TOLERANCES.get(target, 0.02)) if seed % 2 else ({}, 0.02)
    check_platform(model, tmp_path, target, tolerance, **options)


@pytest.mark.parametrize("target", ["neuraghe", "orlando", "arc-mli"])
def test_an_image_or_a_row_does_not_depend_on_the_others_in_its_batch(target, tmp_path):
    g = OnnxGraph()
    model = g.model(g.conv(g.input(2, 3, 6, 6), 3, 4, 3), g.dense(g.input(3, 7), 7, 5))
    check_platform(model, tmp_path, target)
    module, inputs = load_module(tmp_path / "source/final.air"), inputs_for(model)
    loud = [np.concatenate([10_000 * x[:1], x[1:]]) for x in inputs]
    for usual, beside_loud in zip(interpret(module, inputs), interpret(module, loud), strict=True):
        assert np.array_equal(usual[1:], beside_loud[1:])


def test_an_output_can_be_read_by_an_accelerator_too(tmp_path):
    g = OnnxGraph()
    y = g.Sin(g.input(1, 64))
    steps = check_platform(g.model(y, g.dense(y, 64, 64)), tmp_path, "snapdragon")
    assert not on_cpu(steps)


def test_the_summary_says_why_each_layer_stays_on_the_cpu():
    g = OnnxGraph()
    x = g.input(1, 20, 6, 6)
    outputs = (
        g.conv(x, 20, 20, 3, groups=20),
        g.conv(x, 20, 20, 3, groups=10),
        g.Conv(g.input(1, 2, 3, 3, 3), g.normal(2, 2, 2, 2, 2)),
        g.Conv(x, g.input(2, 20, 3, 3)),
        g.dense(g.input(1, 9), 9, 4),
    )
    for node, name in zip(g.nodes, "abcde", strict=True):
        node.name = name
    summary = alohac.compile(g.model(*outputs), target="neuraghe").summary()
    for reason, name in zip(("depthwise", "more than 8 jobs", "3-D", "at run time", "dense"), "abcde", strict=True):
        assert f"'{name}'" in summary.partition(reason)[2].splitlines()[1]


@pytest.mark.parametrize(("target", "cpu"), list(zip(PLATFORMS, ["arm0", "arm", "cpu", "noelv", "arc"], strict=True)))
def test_a_model_can_be_pinned_to_the_cpu(target, cpu):
    build = alohac.compile(small_cnn(), target=target, cores=cpu)
    assert {step["core"] for step in build.manifest["steps"]} == {cpu}
    assert "no accelerator" in build.summary()


@pytest.mark.parametrize(
    ("target", "tools", "machine"),
    [
        ("neuraghe", ["arm-linux-gnueabihf-gcc", "qemu-arm"], 40),
        ("selene", ["riscv64-linux-gnu-gcc", "qemu-riscv64"], 243),
        ("arc-mli", ["arc-linux-gnu-gcc"], 195),
        ("orlando", ["arm-none-eabi-gcc"], 40),
    ],
)
def test_the_project_builds_for_the_real_processor(target, tools, machine, tmp_path):
    needs(*tools)
    g = OnnxGraph()
    x = g.conv(g.Relu(g.conv(g.input(1, 3, 40, 40), 3, 8, 3)), 8, 8, 3, groups=8)
    alohac.compile(model := g.model(x), target=target, **calibrated(model)).save(tmp_path)
    make(tmp_path, "CROSS=1", f"CFLAGS=-O1 {WARNINGS}", "check" if tools[1:] else "all")
    assert (tmp_path / "obj/model.o").read_bytes()[18] == machine  # ELF's number for it
    if not tools[1:]:
        with pytest.raises(AssertionError, match="no emulator runs this processor's code"):
            make(tmp_path, "CROSS=1", "--dry-run", "check")
