"""Tensors whose length the data decides, against onnxruntime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_graph import OnnxGraph
from support import check_samples, inputs_for

import alohac


def rows_above(g, x, threshold):
    """As PyTorch exports `x[x[:, 0] > threshold]`."""
    where = g.Transpose(g.NonZero(g.Greater(g.Gather(x, 0, axis=1), threshold)))
    return where, g.GatherND(x, where)


def selections():
    g = OnnxGraph(opset=18)
    x, threshold = g.input(23, 4), g.input()
    where, rows = rows_above(g, x, threshold)
    count, column = g.Shape(rows, end=1), g.Gather(rows, 1, axis=1)
    at_least_one = g.Concat(rows, g.Slice(x, [0], [2]), rows, axis=0)
    return g.model(
        *(rows, g.Shape(rows), g.Size(rows), g.NonZero(g.Greater(x, threshold)), g.NonZero(g.Greater(column, 0.0))),
        *(g.Reshape(rows, [-1]), g.Reshape(rows, g.Concat(count, [2, 2], axis=0)), g.Transpose(g.Unsqueeze(rows, [0]))),
        *(g.Softmax(g.dense(rows, 4, 3)), g.LayerNormalization(rows, g.normal(4)), g.ReduceSum(rows, [0])),
        *(g.Slice(rows, [0], [5]), g.Slice(rows, [-3], [99]), g.Slice(rows, [1], [-1], [0], [2])),
        *(g.Slice(at_least_one, [-1], [-99], [0], [-1]), g.Slice(x, [0], count), g.Slice(rows, [1], [3], [1])),
        *(
            g.ReduceMean(at_least_one, [0]),
            g.ReduceMax(at_least_one),
            g.ArgMin(at_least_one),
            g.Softmax(at_least_one, axis=0),
        ),
        *(g.Gather(at_least_one, -1), g.MatMul(g.Transpose(at_least_one), at_least_one), g.CumSum(column, 0)),
        *g.TopK(column, g.Min(count, [4]), outputs=2),
        *(g.Range(np.int64(0), g.Squeeze(count), np.int64(1)), g.ConstantOfShape(g.Concat(count, [3], axis=0))),
        *(g.ScatterND(x, where, g.Neg(rows)), g.Compress(x, g.Less(g.Gather(x, 2, axis=1), threshold), axis=0)),
        *g.Unique(g.Cast(g.Mul(x, 2.0), to=TensorProto.INT64), outputs=4, sorted=0),
        *g.Unique(g.Sign(x), outputs=4, axis=0),
    )


@pytest.mark.parametrize("target", ["c", "host"])
def test_what_follows_a_selection_matches_onnxruntime(target, tmp_path):
    samples = [[inputs_for(selections(), seed)[0], np.float32(at)] for seed, at in enumerate((0, -9, 1, 9, 0.5))]
    check_samples(selections(), tmp_path, samples, target=target)


def test_a_count_of_one_broadcasts_and_lengths_follow_shapes(tmp_path):
    g = OnnxGraph(opset=18)
    x, some, one = g.input(6, 4), g.input(6, dtype=bool), g.input(6, dtype=bool)
    rows, row = g.Compress(x, some, axis=0), g.Compress(g.Neg(x), one, axis=0)
    trues = g.ReduceSum(g.Cast(some, to=TensorProto.INT64))
    model = g.model(
        *(g.Sub(row, rows), g.Sub(rows, g.Slice(rows, [0], [1])), g.Mul(row, x), g.Expand(row, g.Shape(rows))),
        *(g.MatMul(g.Unsqueeze(row, [1]), g.Unsqueeze(x, [2])), g.Expand(2.0, trues), g.Compress(rows, one, axis=0)),
        *(g.Hardmax(rows, axis=0), g.EyeLike(rows), g.Dropout(rows, outputs=2)[1], g.Pad(rows, [0, 5, 0, -4])),
    )
    samples = [[inputs_for(model)[0], np.arange(6) < count, np.arange(6) == 3] for count in (1, 2, 6)]
    check_samples(model, tmp_path, samples)


def detections(boxes=70, **attributes):
    g = OnnxGraph(opset=18)
    corners, scores = g.input(2, boxes, 4), g.input(2, 3, boxes)
    corners = g.Abs(corners) if attributes else corners
    each = g.NonMaxSuppression(
        corners, g.Round(g.Mul(scores, 4.0)), np.int64([9]), np.float32([0.3]), np.float32([0]), **attributes
    )
    _, rows = rows_above(g, g.Concat(g.Gather(corners, 0), g.Transpose(g.Gather(scores, 0)), axis=1), 0.1)
    candidates, best = g.Slice(rows, [0], [4], [1]), g.ReduceMax(g.Slice(rows, [4], [7], [1]), [1], keepdims=0)
    kept = g.NonMaxSuppression(
        g.Unsqueeze(candidates, [0]), g.Unsqueeze(best, [0, 1]), np.int64([2**63 - 1]), np.float32([0.1])
    )
    return g.model(each, g.Gather(rows, g.Slice(g.Gather(kept, 2, axis=1), [0], [20])))


@pytest.mark.parametrize(("target", "attributes"), [("c", {}), ("cortex-m4", {"center_point_box": 1})])
def test_suppression_matches_onnxruntime(target, attributes, tmp_path):
    model = detections(**attributes)
    build = check_samples(model, tmp_path, [inputs_for(model, seed) for seed in range(8)], target=target)
    assert [port["shape"] for port in build.manifest["outputs"]] == [(54, 3), (20, 7), (), ()]


def test_counts_follow_the_outputs_in_every_interface(cli, tmp_path):
    g = OnnxGraph()
    onnx.save(g.model(g.NonZero(g.Greater(g.input(5), 0.5), outputs=["found"])), path := tmp_path / "m.onnx")
    assert alohac.compile(path)([0, 1, 0, 1, 0]).tolist() == [[1, 3]]
    out = tmp_path / "out"
    assert cli(path, "-o", out)[0] == 0
    assert "int64_t *output_found, int32_t *output_found_count);" in (out / "model.h").read_text()
    count = json.loads((out / "manifest.json").read_text())["outputs"][1]
    assert (count["counts"], count["axis"]) == ("found", 1)
    np.savez(data := tmp_path / "x.npz", x=[[0, 0, 1, 0, 1], [0] * 5])
    assert cli("run", out, "--data", data, "-o", tmp_path / "y.npz")[0] == cli("verify", out, "--data", data)[0] == 0
    results = np.load(tmp_path / "y.npz")
    assert (results["found"].tolist(), results["found_count"].tolist()) == ([[[2, 4, 0, 0, 0]], [[0] * 5]], [2, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda g, rows: g.Pad(rows, [0, 0, 1, 0]),
        lambda g, rows: g.Pad(rows, [1, 0, 0, 0], mode="wrap"),
        lambda g, rows: g.Reshape(g.Transpose(rows), [-1]),
        lambda g, rows: g.Reshape(rows, [2, -1]),
        lambda g, rows: g.Reshape(rows, g.Concat(g.Shape(rows_above(g, "input", 1.0)[1], end=1), [-1], axis=0)),
        lambda g, rows: g.SequenceLength(g.SplitToSequence(rows, np.int64(6))),
        lambda g, rows: g.Tile(rows, [2, 1]),
        lambda g, rows: g.CumSum(rows, 0, reverse=1),
        lambda g, rows: g.MaxPool(g.Unsqueeze(rows, [0, 1]), kernel_shape=[2, 2]),
        lambda g, rows: g.GridSample(g.Unsqueeze(rows, [0, 1]), g.normal(1, 2, 2, 2)),
        lambda g, rows: g.Resize(rows, "", "", [6, 8]),
        lambda g, rows: g.LayerNormalization(g.normal(6, 4), rows, axis=0),
    ],
)
def test_what_would_mix_in_unused_entries_is_refused(use):
    g = OnnxGraph(opset=19)
    with pytest.raises(alohac.InputError, match="length"):
        alohac.compile(g.model(use(g, rows_above(g, g.input(6, 4), 0.0)[1])))
