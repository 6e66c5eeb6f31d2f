import re

import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import assert_close, calibrated, check_platform, edited_architecture, on_cpu

import alohac


def called(folder):
    return re.findall(r"mli_krn_(\w+)", (folder / "model.c").read_text())


@pytest.mark.parametrize(
    ("precision", "kind", "tolerance"), [("q16", "fx16", 0.002), ("q8w16", "fx8w16d", 0.03), ("q8", "fx8", 0.2)]
)
def test_layers_call_the_specialised_kernels(precision, kind, tolerance, tmp_path):
    g = OnnxGraph()
    x = g.MaxPool(g.Relu(g.conv(g.input(1, 1, 12, 12), 1, 8, 5)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 8, 8, 3, groups=8)), 8, 6, 1)), 6, 6, 3, 2))
    model = g.model(g.dense(g.Relu(g.dense(g.Flatten(x), 54, 9)), 9, 4))
    assert not on_cpu(check_platform(model, tmp_path, "arc-mli", tolerance, **calibrated(model, precision)))
    assert called(tmp_path)[:6] == [
        f"conv2d_chw_{kind}_k5x5_ch1_str1_krnpad",
        f"maxpool_chw_{'fx8' if kind == 'fx8' else 'fx16'}_k2x2_nopad",
        f"depthwise_conv2d_chw_{kind}_k3x3_str1_krnpad",
        f"conv2d_chw_{kind}_k1x1_str1_nopad",
        f"conv2d_chw_{kind}_k3x3_krnpad",
        f"fully_connected_{kind}",
    ]
    assert "mli_in_tiles" not in (tmp_path / "model.c").read_text()


def test_pools_and_depthwise_layers_run_in_tiles(tmp_path):
    g = OnnxGraph()
    x = g.MaxPool(g.conv(g.input(1, 5, 30, 41), 5, 5, 3, groups=5), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    model, arch = (
        g.model(g.conv(x, 5, 5, 4, 2, groups=5)),
        edited_architecture("arc-mli", tmp_path / "a.yaml", ("64 KiB", "1 KiB")),
    )
    check_platform(model, tmp_path / "out", "arc-mli", 0.002, arch=arch, **calibrated(model))
    assert (tmp_path / "out/model.c").read_text().count("mli_in_tiles") == 3


@pytest.mark.parametrize(("precision", "arch"), [("q16", None), ("q8w16", "hs47d")])
def test_cells_run_in_mli(precision, arch, tmp_path):
    g = OnnxGraph()

    def tables(directions, gates, inputs):
        return [g.normal(directions, gates * 8, size, scale=0.25) for size in (inputs, 8)] + [
            g.normal(directions, gates * 16, scale=0.2)
        ]

    x = g.input(50, 1, 6)
    outputs = g.LSTM(x, *tables(2, 4, 6), hidden_size=8, direction="bidirectional", outputs=3)
    model = g.model(*outputs, g.RNN(x, *tables(1, 1, 6), hidden_size=8, outputs=2)[1])
    arch = arch or edited_architecture("arc-mli", tmp_path / "a.yaml", ("64 KiB", "1 KiB"), ("448 KiB", "2 KiB"))
    steps = check_platform(
        model,
        tmp_path / "out",
        "arc-mli",
        0.01 if precision == "q16" else 0.06,
        arch=arch,
        **calibrated(model, precision),
    )
    kind = "fx16" if precision == "q16" else "fx8w16d"
    assert not on_cpu(steps)
    assert called(tmp_path / "out") == [f"lstm_cell_{kind}"] * 2 + [f"basic_rnn_cell_{kind}"]


def test_a_long_sum_gives_up_bits_instead_of_overflowing():
    g = OnnxGraph()
    model, ones = (
        g.model(g.MatMul(g.input(1, 4000), np.full((4000, 2), 0.99, np.float32))),
        np.ones((1, 4000), np.float32),
    )
    data = np.random.default_rng(0).choice(np.float32([-1, 1]), (10, 1, 1)) * ones
    build = alohac.compile(model, target="arc-mli", calibrate={"x": data})
    assert not on_cpu(build.manifest["steps"])
    assert_close(
        [build(ones), build(-2 * ones)], [np.full((1, 2), total, np.float32) for total in (3960, -7920)], 0.002
    )


def test_a_gru_says_why_it_stays_on_the_cpu():
    g = OnnxGraph()
    model = g.model(g.GRU(g.input(5, 1, 3), g.normal(1, 12, 3), g.normal(1, 12, 4), hidden_size=4))
    assert "MLI has no GRU" in alohac.compile(model, target="arc-mli", **calibrated(model)).summary()
