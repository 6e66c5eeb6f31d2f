"""Mapping files, and the code that they give."""

import os
import random

import numpy as np
import pytest
from models import random_cnn
from onnx_graph import OnnxGraph
from support import SANITIZED, calibrated, check_platform, inputs_for, make, on_accelerators, shell

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.passes.mapping.record import Choice, Mapping
from alohac.passes.mapping.search import Goal
from alohac.passes.mapping.space import DIMENSIONS
from alohac.request import make_request
from alohac.variants import variants_of

SEEDS = range(int(os.environ.get("ALOHAC_TEST_SEEDS", "4")) // 2)


def with_a_tail():
    """Its last layers read the input too, and one output is made before them."""
    g = OnnxGraph()
    x = g.input(1, 8, 10, 10)
    y = g.Relu(g.conv(g.Relu(g.conv(x, 8, 16, 3)), 16, 8, 3))
    scores = g.dense(g.Relu(g.dense(g.Flatten(y), 800, 24)), 24, 800)
    for node, name in zip(g.nodes, ["first", "", "second", "", "", "hidden", "", "last"], strict=True):
        node.name = name
    return g.model(g.Sub(scores, g.Flatten(x)), y)


def written(folder, text):
    (folder / "mapping.yaml").write_text(text, newline="")
    return folder / "mapping.yaml"


def test_a_mapping_is_followed(tmp_path):
    text = """\ufefftarget: orlando
cores: {ca: {count: 4, frequency: 400 MHz}, dsp: {count: 2, gating: false}}
memories: {sram: {count: 1}, local: {count: 0}}
layers:
  first: {kernels: 2, channels: 2, pipeline: 2}
  second: {core: dsp, kernels: 2, memory: arena}
"""
    model, mapping = with_a_tail(), written(tmp_path, text.replace("\n", "\r\n"))
    steps = check_platform(model, tmp_path / "out", "orlando", 0.003, mapping=mapping, **calibrated(model))
    layers = [(step["name"], step["core"]) for step in steps if step["op"] == "fixed_conv"]
    assert layers[:6] == [("first", "ca0"), ("first", "ca2")] * 2 + [("second", "dsp0"), ("second", "dsp1")]
    code = (tmp_path / "out/model.c").read_text()
    assert "SetOperatingPoint(ORLANDO_ALL_CAS, 400, 700)" in code and "PowerUnits(ORLANDO_DSP" not in code
    assert "sram0_memory" in code and "sram1_memory" not in code and "local0_memory" not in code
    schedule = load_module(tmp_path / "out/source/final.air").scheduled
    results = [node.output for node in schedule.nodes if node.label == "second" and node.macs]
    assert {schedule.places[value].buffer.memory for value in results} == {"arena"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers: {frist: {}}", "'frist'.*the nearest is 'first'"),
        ("layers: {first: {core: gpu}}", "runs only on ca, dsp"),
        ("layers: {first: {pipeline: 5}}", "pipeline: 5, which ca cannot do"),
        ("layers: {first: {slices: 2}}", "slices: 2, which ca cannot do"),
        ("layers: {first: {kernels: 0}}", r"layers.first.kernels"),
        ("layers: {first: {memory: tcm}}", "'tcm'; there are: arena"),
        ("cores: {ca: {count: 9}}", "9 of ca, but the chip has 8"),
        ("cores: {npu: {}}", "'npu', but the chip has arm, ca, dsp"),
        ("cores: {ca: {frequency: 1 GHz}}", "not among its operating points: 1175 MHz"),
        ("overlap_from: second", "must run on the CPU, but 'last' does not"),
        ("target: neuraghe", "is for --target neuraghe, not orlando"),
        ("format: 2", "format"),
    ],
)
def test_a_bad_mapping_is_refused(text, message, tmp_path):
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(with_a_tail(), target="orlando", mapping=written(tmp_path, text))


def test_any_name_survives_a_mapping_file():
    names = ["", "1", "null", "a: b #c", "? ''", "größe", "'\"", "- x", "1e3", "true"]
    mapping = Mapping(target="orlando", layers=dict.fromkeys(names, Choice(core="ca", kernels=2)), overlap_from="no")
    assert Mapping.parse(mapping.text()) == mapping


@pytest.mark.parametrize("target", ["orlando", "snapdragon"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_mappings_equal_the_interpreter(seed, target, tmp_path):
    model, chance = random_cnn(seed + 40), random.Random(seed)
    options = {"target": target, "cores": None} | (calibrated(model, "q16") if seed % 2 else {})
    space = variants_of(make_request(model, **options), Goal(["latency"]), DIMENSIONS)[0].evaluator.space
    mapping = space.mapping(tuple(chance.randrange(len(gene.values)) for gene in space.genes))
    check_platform(model, tmp_path / "out", tolerance=0.02, mapping=written(tmp_path, mapping.text()), **options)


FRAMES = """
#include <stdio.h>
#include "model.h"
static __attribute__((aligned(128))) unsigned char arena[MODEL_ARENA_BYTES];
static float in[5][800], first[5][800], second[5][800];
#define SUBMIT(n) model_submit(arena, in[n], first[n], second[n])
int main(void) {
    if (fread(in, sizeof in, 1, fopen("in", "rb")) != 1 || model_init(arena)) return 1;
    if (model_wait(arena) != 2 || model_submit(arena, in[0], (void *)arena, second[0]) != 2) return 2;
    if (SUBMIT(0) || SUBMIT(1) || model_wait(arena) || !first[0][0] || first[1][0]) return 3;
    if (SUBMIT(2) || SUBMIT(3) || model_run(arena, in[4], first[4], second[4])) return 4;
    if (model_wait(arena) || model_wait(arena) || model_wait(arena) || model_wait(arena) != 2) return 5;
    model_deinit(arena);
    FILE *out = fopen("out", "wb");
    return !fwrite(first, sizeof first, 1, out) || !fwrite(second, sizeof second, 1, out) || fclose(out);
}
"""


@pytest.mark.parametrize("target", ["neuraghe", "snapdragon", "selene"])
def test_overlapped_frames_each_get_their_own_result(target, tmp_path):
    model, options = with_a_tail(), {"target": target} | on_accelerators(target)
    options |= calibrated(model) if target == "neuraghe" else {}
    build = alohac.compile(model, mapping=written(tmp_path, "overlap_from: hidden"), **options)
    estimate = build.manifest["estimate"]
    assert estimate["rate_hz"] * estimate["latency_s"] > 1.01
    build.save(tmp_path)
    frames = [inputs_for(model, seed)[0] for seed in range(5)]
    np.stack(frames).tofile(tmp_path / "in")
    (tmp_path / "main.c").write_text(FRAMES)
    make(tmp_path, f"CFLAGS={SANITIZED}")
    shell("cc", "-fsanitize=address,undefined", "main.c", "libmodel.a", "-lm", "-o", "main", cwd=tmp_path)
    shell("./main", cwd=tmp_path)
    module, got = load_module(tmp_path / "source/final.air"), np.fromfile(tmp_path / "out", np.float32)
    expected = np.array([[y.reshape(-1) for y in interpret(module, [frame])] for frame in frames]).transpose(1, 0, 2)
    np.testing.assert_allclose(got, expected.reshape(-1), atol=1e-4)


def test_layers_that_read_one_input_can_be_merged(tmp_path):
    g = OnnxGraph()
    x = g.conv(g.input(1, 4, 6, 6), 4, 4, 1)
    model = g.model(g.Concat(g.conv(x, 4, 3, 3), g.conv(x, 4, 5, 3), axis=1))
    steps = check_platform(model, tmp_path / "out", "c", 1e-5, mapping=written(tmp_path, "merge: true"))
    assert [step["op"] for step in steps].count("conv") == 2
