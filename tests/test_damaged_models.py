"""A damaged or absurd model gives a clear refusal."""

import os
from collections import Counter

import numpy as np
import onnx
import pytest
from models import small_cnn
from mutation import ends_of_mutants
from onnx import TensorProto, helper
from onnx_graph import OnnxGraph
from test_control_flow import body_with, control_flow
from test_state import STATES, streaming
from test_varying_lengths import detections

import alohac

MUTANTS = 40 * int(os.environ.get("ALOHAC_TEST_SEEDS", "4"))


@pytest.mark.parametrize("suffix", ["onnx", "air"])
@pytest.mark.slow
def test_mutants_compile_or_are_refused(suffix, tmp_path):
    models = [(small_cnn(), {}), (control_flow(), {}), (detections(), {}), (streaming(), {"state": STATES})]
    for number, (model, options) in enumerate(models):
        alohac.compile(model, dump_ir=True, **options).save(tmp_path / str(number))
    paths = [
        path
        for name in ("source/model", "source/final", "ir/00-import")
        for path in tmp_path.glob(f"*/{name}.{suffix}")
    ]
    ends = Counter(ends_of_mutants(sorted(paths), range(MUTANTS)))
    assert ends.keys() == {"compiled", "refused"}, "\n".join(ends)


def huge_input(g):
    return g.Relu(g.input(2**20, 2**20))


def huge_constant(g):
    return g.Add(g.input(1), g.ConstantOfShape([2**40]))


def huge_weight(g):
    g.weights.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2**30, 2**30]))
    return g.Add(g.input(1), "w")


def huge_work(g):
    x = g.input(20000, 20000)
    return g.MatMul(x, x)


def endless_loop(g):
    body, _, go, carried = body_with(g, (1,))
    return g.Loop(np.int64(2**40), "", g.input(1), body=body.graph(body.Identity(go), body.Neg(carried)))


def cycle(g):
    g.Relu("b", outputs=["a"])
    return g.Add(g.input(1), "a", outputs=["b"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *((make, "the limit for one tensor") for make in (huge_input, huge_constant, huge_weight)),
        (huge_work, "MACs; the limit"),
        (endless_loop, "the limit"),
        (cycle, "has a cycle"),
    ],
)
def test_absurd_models_are_refused(make, message):
    g = OnnxGraph()
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(g.model(make(g)))


@pytest.mark.parametrize(("last", "message"), [("Relu", "more than 500,000 nodes"), ("f0", "call themselves")])
def test_functions_that_expand_without_end_are_refused(last, message):
    g = OnnxGraph()
    model, opsets = (
        g.model(g.f0(g.input(1), domain="own")),
        [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)],
    )
    for level in range(25):
        inner = f"f{level + 1}" if level < 24 else last
        body = [helper.make_node(inner, [a], [b], domain="own" * (inner != "Relu")) for a, b in ("xh", "hy")]
        model.functions.append(helper.make_function("own", f"f{level}", ["x"], ["y"], body, opsets))
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(model)


@pytest.mark.parametrize("location", ["weights.bin", "../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_external_data_must_lie_in_the_models_folder(location, tmp_path):
    g = OnnxGraph()
    model, folder = g.model(g.Add(g.input(2), np.float32([3, 4]))), tmp_path / "model"
    folder.mkdir()
    (weight,) = model.graph.initializer
    for path in (folder / "weights.bin", tmp_path / "outside.bin"):
        path.write_bytes(weight.raw_data)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    onnx.external_data_helper.set_external_data(weight, location.format(folder=tmp_path))
    weight.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(alohac.InputError, match="not loaded; pass a path"):
        alohac.compile(model)
    if location == "weights.bin":
        assert alohac.compile(folder / "m.onnx")([1, 1]).tolist() == [4, 5]
    else:
        with pytest.raises(alohac.InputError, match="external weights"):
            alohac.compile(folder / "m.onnx")
