"""Row-by-row schedules give the same results in less RAM."""

import re

import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, check_c, check_exact, inputs_for
from test_quantized_kernels import SEEDS, quantized

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.ir.text.printer import print_module
from alohac.ir.text.weights import WeightStore


def tall_network():
    """Residuals, a strided branch, depthwise layers, pools and a global mean, on a channels-last input."""
    g = OnnxGraph()
    x = g.Relu(g.conv(g.Transpose(g.input(1, 41, 12, 3), perm=[0, 3, 1, 2]), 3, 16, 3))
    x = g.Relu(g.Add(x, g.conv(g.Relu(g.conv(x, 16, 16, 3, groups=16)), 16, 16, 1)))
    x = g.Tanh(g.Add(g.conv(x, 16, 24, 1, stride=2), g.conv(x, 16, 24, 5, stride=2)))
    x = g.MaxPool(g.conv(x, 24, 24, 3, dilations=[2, 1], pads=[3, 1, 1, 1]), kernel_shape=[2, 2])
    return g.model(g.dense(g.Flatten(g.GlobalAveragePool(g.conv(x, 24, 40, 1))), 40, 5))


@pytest.mark.parametrize("target", ["c", "x86-avx2", "cortex-m4", "cortex-m55"])
@pytest.mark.slow
def test_streaming_changes_no_bit_and_shrinks_the_arena(cli, target, tmp_path):
    fast, small = (
        quantized(tall_network(), "int8", target=target, io="quantized", optimize=o) for o in ("speed", "ram")
    )
    assert small.manifest["arena_bytes"] < fast.manifest["arena_bytes"] * 0.6
    check_exact(small, tmp_path / "small")
    assert cli("verify", tmp_path / "small")[0] == 0
    fast.save(tmp_path / "fast")
    modules = [load_module(tmp_path / name / "source/final.air") for name in ("fast", "small")]
    assert print_module(modules[1], WeightStore()) == (tmp_path / "small/source/final.air").read_text()
    inputs = [modules[0].graph.inputs[0].format.quantize(*inputs_for(tall_network()))]
    assert_close(*(interpret(module, inputs) for module in modules))


@pytest.mark.parametrize("optimize", ["ram", "flash"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_in_float_and_integers(seed, optimize, tmp_path):
    check_c(random_cnn(seed + 60), tmp_path, ["c", "host"][seed % 2], optimize=optimize)
    check_exact(
        quantized(random_cnn(seed + 60), "int8", target=["host", "cortex-m4"][seed % 2], optimize=optimize), tmp_path
    )


def test_a_limit_streams_only_as_much_as_it_must():
    fast, small = (alohac.compile(tall_network(), optimize=o).manifest["arena_bytes"] for o in ("speed", "ram"))
    assert alohac.compile(tall_network(), ram_limit=fast).manifest["arena_bytes"] == fast
    assert small < alohac.compile(tall_network(), ram_limit=fast - 100).manifest["arena_bytes"] <= fast - 100
    with pytest.raises(
        alohac.ConstraintError, match=rf"(?s)at least {small:,} bytes, but --ram-limit is 2,048.*result of conv"
    ):
        alohac.compile(tall_network(), ram_limit="2 KiB")


def test_the_verifier_refuses_a_ring_that_is_too_short(tmp_path):
    alohac.compile(tall_network(), optimize="ram").save(tmp_path)
    dump = tmp_path / "source/final.air"
    dump.write_text(
        re.sub(r"bytes=(\d+)(.*)ring=3", lambda m: f"bytes={int(m[1]) // 3 * 2}{m[2]}ring=2", dump.read_text())
    )
    with pytest.raises(alohac.InputError, match="before its operands are complete"):
        alohac.compile(dump)


def test_an_engines_jobs_stay_whole(tmp_path):
    check_c(small_cnn(), tmp_path, "neuraghe", tolerance=0.01, optimize="ram")
