import re

import pytest
from onnx_graph import OnnxGraph
from support import calibrated, check_platform, edited_architecture, make

import alohac


def wide_then_narrow():
    g = OnnxGraph()
    x = g.LeakyRelu(g.conv(g.input(1, 8, 24, 24), 8, 32, 3))
    x = g.Relu(g.conv(g.conv(x, 32, 32, 3, groups=32), 32, 8, 3))
    return g.model(g.dense(g.Flatten(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])), 8 * 144, 20))


def test_layers_are_split_and_chained_over_the_units_and_instantiated_once(tmp_path):
    model = wide_then_narrow()
    steps = check_platform(model, tmp_path, "orlando", 0.002, **calibrated(model))
    cores = {step["core"] for step in steps}
    assert {f"dsp{n}" for n in range(16)} <= cores
    start, run = (tmp_path / "model.c").read_text().split("int model_run")
    assert start.count("InstantiateConv") == run.count("ExecuteConv") == sum(s["op"] == "fixed_conv" for s in steps)
    assert all(f"ORLANDO_CA({n})" in "".join(re.findall(r"\.units = [^,]*", start)) for n in range(8))
    assert "| ORLANDO_CA(7)" in start
    assert run.count("WaitEpoch") < len(steps) / 3


def test_tensors_go_to_the_banks_that_have_room_and_those_are_gated(tmp_path):
    arch = edited_architecture(
        "orlando", tmp_path / "arch.yaml", ("size: 1 MiB", "size: 10 KiB"), (" size: 64 KiB", " size: 3 KiB")
    )
    model = wide_then_narrow()
    roomy = alohac.compile(model, target="orlando", **calibrated(model)).manifest
    build = alohac.compile(model, target="orlando", arch=arch, **calibrated(model))
    sections = {entry["memory"]: entry["bytes"] for entry in build.manifest["sections"]}
    assert 0 < sections["sram0"] <= 10240 and 0 < sections["local0"] <= 3072
    assert build.manifest["arena_bytes"] > roomy["arena_bytes"] + 30_000
    build.save(tmp_path / "out")
    run = (tmp_path / "out/model.c").read_text().split("int model_run")[1]
    for switch in ("PowerBank\\(16", "PowerUnits\\(ORLANDO_CA\\(0\\)"):
        assert re.fullmatch("(truefalse){2,}", "".join(re.findall(rf"{switch}, (\w+)", run)))
    assert "self-test passed" in make(tmp_path / "out", "CFLAGS=-O0", "check")


@pytest.mark.parametrize(("precision", "data", "tolerance"), [("q8w16", "int16", 0.01), ("q8", "int8", 0.1)])
def test_weights_take_a_byte(precision, data, tolerance, tmp_path):
    g = OnnxGraph()
    model = g.model(g.conv(g.Relu(g.conv(g.input(1, 32, 3, 3), 32, 16, 3)), 16, 8, 3))
    steps = check_platform(model, tmp_path, "orlando", tolerance, **calibrated(model, precision))
    assert {step["weight_bits"] for step in steps if step["macs"]} == {8}
    assert next(step["precision"] for step in steps if step["macs"]) == data
    assert ("codebook" in (tmp_path / "model.c").read_text()) == (precision == "q8w16")


def test_few_distinct_weights_take_four_bits(tmp_path):
    g = OnnxGraph()
    model = g.model(g.Conv(g.input(1, 9, 4, 4), g.normal(3, 9, 3, 3).round().clip(-3, 3)))
    steps = check_platform(model, tmp_path, "orlando", 0.001, **calibrated(model))
    assert [step["weight_bits"] for step in steps if step["macs"]] == [4]


def test_the_operating_point_is_the_fastest_allowed(tmp_path):
    for preset, point in (("prototype", "1175, 1100"), ("low-power", "200, 575")):
        alohac.compile(wide_then_narrow(), target="orlando", arch=preset).save(tmp_path)
        assert f"SetOperatingPoint(ORLANDO_ALL_CAS, {point});" in (tmp_path / "model.c").read_text()
