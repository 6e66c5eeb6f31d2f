"""Winograd's method: its matrices, and the kernel in floats, in bytes and on threads."""

import itertools
from collections import Counter

import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import assert_close, calibrated, check_c, check_exact, inputs_for, needs_cpu, reference, run_c

import alohac
from alohac.backends.kernels.interpolation import transform_of


def kernels(build):
    return Counter(step["kernel"] for step in build.manifest["steps"])


@pytest.mark.parametrize("is_whole", [False, True])
def test_every_transform_computes_its_filter(is_whole):
    shapes = itertools.product(range(1, 7), range(1, 12), range(1, 4))
    transforms = {shape: transform for shape in shapes if (transform := transform_of(*shape, is_whole))}
    assert {(4, 3, 1), (4, 5, 1), (4, 3, 2)} < set(transforms)
    for (side, taps, stride), own in transforms.items():
        expected = np.zeros((side, own.span, taps))
        for result, tap in itertools.product(range(side), range(taps)):
            expected[result, result * stride + tap, tap] = own.gain
        np.testing.assert_allclose(np.einsum("rp,pi,pt->rit", own.collect, own.spread, own.weigh), expected, atol=1e-12)
        if is_whole:
            assert not any((matrix % 1).any() for matrix in (own.collect, own.spread, own.weigh))
            assert abs(own.spread).sum(axis=1).max() ** 2 * 255 < 2**15 > abs(own.weigh).sum(axis=1).max() ** 2 * 128


def layers(is_few):
    g = OnnxGraph()
    large = g.conv(g.Relu(g.input(1, 35, 30, 35)), 35, 35, 3)
    residual = g.Add(g.PRelu(g.conv(large, 35, 35, 5), g.normal(35, 1, 1)), g.conv(large, 35, 35, 1))
    if is_few:
        return g.model(residual)
    small = g.conv(g.input(24, 64, 3, 4), 64, 96, 3, pads=[1, 0, 0, 0])
    line = g.Conv(g.input(1, 64, 201), g.normal(64, 64, 5, scale=0.05), pads=[4, 0])
    first = g.Relu(g.conv(g.input(2, 3, 45, 37), 3, 37, 7, stride=2))
    trimmed = g.conv(g.input(1, 96, 13, 14), 96, 64, 3)
    return g.model(residual, small, line, first, trimmed, g.conv(g.input(1, 64, 31, 32), 64, 64, 5, stride=2))


@pytest.mark.parametrize(("target", "optimize"), [("x86-avx512", "speed"), ("x86-avx2", "ram")])
def test_floats_at_borders_and_with_extras(target, optimize, tmp_path):
    build = check_c(layers(optimize == "ram"), tmp_path, target, tolerance=2e-5, optimize=optimize)
    if optimize == "speed":
        assert kernels(build)["winograd"] == 7
        assert all(
            way in (tmp_path / "model_kernels.c").read_text() for way in ("in strips", "in batches", "counts[point]")
        )


@pytest.mark.parametrize(("target", "count"), [("x86-avx512", 1), ("x86-avx2", 3)])
@pytest.mark.slow
def test_bytes_are_exact(target, count, tmp_path):
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 68, 15, 16), 68, 92, 3))
    model = g.model(g.conv(g.Relu(g.conv(x, 92, 24, 5)), 24, 29, 3))
    build = alohac.compile(model, target=target, **calibrated(model, "int8"))
    assert kernels(build)["winograd"] >= count
    check_exact(build, tmp_path)


@pytest.mark.parametrize(("channels", "count"), [(112, 1), (120, 0)])
def test_the_largest_sums_are_exact_or_left_to_direct_products(channels, count, tmp_path):
    g = OnnxGraph()
    model = g.model(g.Conv(g.input(1, channels, 18, 18), np.ones((64, channels, 3, 3), np.float32)))
    build = alohac.compile(model, target="x86-avx512", **calibrated(model, "int8"))
    check_exact(build, tmp_path)
    assert (tmp_path / "model_kernels.c").read_text().count("tiles of 4x4") == count


def test_threads_share_batches_blocks_or_phases_in_the_same_arena(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    g = OnnxGraph()
    wide = g.conv(g.conv(g.input(1, 3, 48, 50), 3, 32, 5), 32, 32, 3)
    model = g.model(wide, g.conv(g.input(1, 128, 8, 8), 128, 184, 3), g.conv(g.input(1, 256, 14, 14), 256, 32, 3))
    needs_cpu("x86-avx512")
    one, two = (alohac.compile(model, target="x86-avx512", threads=threads) for threads in (1, 2))
    (outputs,) = run_c(two, tmp_path, [inputs_for(model)])
    text = " ".join((tmp_path / "model_kernels.c").read_text().split())
    assert all(way in text for way in ("int first = (share)", "% 2 == share", "ALOHAC_PARALLEL(2) for (int point "))
    assert one.manifest["arena_bytes"] == two.manifest["arena_bytes"]
    assert_close(outputs, reference(model, inputs_for(model)), 2e-5)
