"""If, Loop and Scan, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graph import OnnxGraph
from support import assert_close, check_c, check_samples, inputs_for, reference

import alohac
from alohac import onnx_backend
from alohac.ir.ops import Loop
from alohac.sources import load_source

FOR_EVER = np.int64(2**63 - 1)


def loops_of(model):
    return [node.op for node in load_source(model).module.graph.nodes if isinstance(node.op, Loop)]


def body_with(g, *carried):
    """A subgraph with a loop's number and condition, and carried tensors of these shapes."""
    body = g.subgraph()
    return body, body.input(dtype=np.int64), body.input(dtype=bool), *(body.input(*shape) for shape in carried)


def branches(g, condition, then, otherwise, **attributes):
    graphs = {}
    for name, make in (("then_branch", then), ("else_branch", otherwise)):
        results = make(body := g.subgraph())
        graphs[name] = body.graph(*[results] if isinstance(results, str) else results)
    return g.If(condition, **graphs, **attributes)


def control_flow():
    g = OnnxGraph(opset=18)
    x, image, flag, count = g.input(12, 8), g.input(1, 4, 12, 12), g.input(dtype=bool), g.input(dtype=np.int64)
    results = [
        branches(g, flag, lambda b: b.Relu(b.conv(image, 4, 6, 3)), lambda b: b.conv(b.Tanh(image), 4, 6, 1)),
        branches(g, flag, lambda b: b.Neg(x), lambda b: b.Identity(x)),
        branches(g, flag, lambda b: b.Slice(x, [0], [3]), lambda b: b.Concat(x, x, axis=0)),
    ]
    cell = g.subgraph()
    hidden, step = cell.input(1, 8), cell.input(8)
    new = cell.Tanh(cell.Add(cell.dense(hidden, 8, 8), step))
    scan = {"num_scan_inputs": 1, "scan_input_directions": [1], "scan_output_axes": [1], "outputs": 2}
    results += g.Scan(g.normal(1, 8), x, body=cell.graph(new, cell.Neg(new)), **scan)

    # Two carried tensors swap, inside a loop whose length is an input.
    outer, number, go, a, b = body_with(g, (12, 8), (12, 8))
    inner, _, inner_go, c = body_with(outer, (12, 8))
    inner_graph = inner.graph(inner.Identity(inner_go), inner.Add(inner.Mul(c, 0.5), b))
    nested = outer.Loop(np.int64(7), "", a, body=inner_graph)
    body = outer.graph(outer.Identity(go), outer.Identity(b), nested, outer.Gather(x, number))
    results += g.Loop(g.Abs(count), "", x, g.Neg(x), body=body, outputs=3)

    # While the sum is small.
    body, _, _, total = body_with(g, (8,))
    grown = body.Add(body.Mul(total, 1.5), 0.1)
    graph = body.graph(body.Less(body.ReduceSum(grown, keepdims=0), 500.0), grown, body.Identity(grown))
    results += g.Loop("", np.array(True), g.Abs(g.Gather(x, 0)), body=graph, outputs=2)
    return g.model(*results)


def samples():
    x, image, *_ = inputs_for(control_flow())
    return [[x, image, np.array(flag), np.array(count)] for flag, count in ((True, 5), (False, 1), (True, 12))]


@pytest.mark.parametrize(
    "options", [{"target": "c"}, {"target": "host", "weights_blob": True}, {"target": "cortex-m4", "optimize": "ram"}]
)
def test_branches_and_loops_match_onnxruntime(options, tmp_path):
    check_samples(control_flow(), tmp_path, samples(), max_rounds=40, **options)


def test_loops_survive_the_text_form_and_an_accelerator(cli, tmp_path):
    onnx.save(control_flow(), path := tmp_path / "m.onnx")
    assert cli(path, "--target", "orlando", "--max-rounds", 40, "--dump-ir", "-o", tmp_path / "a")[0] == 0
    assert cli("verify", tmp_path / "a")[0] == 0
    assert cli(tmp_path / "a/ir/00-import.air", "-o", tmp_path / "b")[0] == 0
    assert (tmp_path / "a/model.c").read_text() == (tmp_path / "b/model.c").read_text()


def test_a_long_scan_is_not_unrolled():
    g = OnnxGraph()
    body = g.subgraph()
    total = body.Add(body.input(3), body.input(3))
    model = g.model(g.Scan(g.normal(3), g.input(5000, 3), body=body.graph(total), num_scan_inputs=1))
    assert [(loop.limit, loop.body.macs) for loop in loops_of(model)] == [(5000, 0)]


def test_a_trip_count_bounds_a_loop_that_may_not_start():
    g = OnnxGraph()
    body, _, go, x = body_with(g, (3,))
    graph = body.graph(body.Identity(go), body.Tanh(x))
    model = g.model(g.Loop(np.int64(2000), g.input(dtype=bool), g.input(3), body=graph))
    assert [loop.limit for loop in loops_of(model)] == [2000]


def test_a_loop_that_grows_its_tensors_is_unrolled(tmp_path):
    g = OnnxGraph()
    x = g.input(9, 4)
    body, number, go, grown = body_with(g, (None, 4))
    body.inputs.append(helper.make_tensor_sequence_value_info("parts", TensorProto.FLOAT, None))
    row = body.Slice(x, body.Unsqueeze(number, [0]), body.Unsqueeze(body.Add(number, 1), [0]))
    graph = body.graph(body.Identity(go), body.Concat(grown, row, axis=0), body.SequenceInsert("parts", body.Exp(row)))
    grown, parts = g.Loop(np.int64(9), "", g.normal(1, 4), g.SequenceEmpty(), body=graph, outputs=2)
    last = g.SequenceAt(g.SequenceErase(g.SplitToSequence(x, axis=1, keepdims=0), np.int64(1)), np.int64(-2))
    check_c(model := g.model(grown, g.ConcatFromSequence(parts, axis=1, new_axis=1), last), tmp_path)
    assert not loops_of(model)


def test_a_loop_past_its_bound_is_an_error_not_a_short_result():
    build, (x, image, flag, _) = alohac.compile(control_flow(), max_rounds=40), samples()[0]
    assert len(build(x, image, flag, 0)[-3]) == 0
    with pytest.raises(alohac.ConstraintError, match="--max-rounds"):
        build(x, image, flag, 41)
    with pytest.raises(alohac.InputError, match="needs more than 3 rounds; raise --max-rounds"):
        alohac.compile(control_flow(), max_rounds=3)


def test_the_onnx_backend_takes_the_bound_of_loops():
    g = OnnxGraph()
    body, _, go, x = body_with(g, ())
    model = g.model(g.Loop(g.input(dtype=np.int64), "", 0.0, body=body.graph(body.Identity(go), body.Add(x, 1.0))))
    assert onnx_backend.prepare(model, max_rounds=2000).run([2000]) == (2000,)
    with pytest.raises(alohac.InputError, match="`fix` does not apply"):
        onnx_backend.prepare(model, fix={"input": 3})


def test_an_input_that_decides_a_branch_or_a_shape_can_be_fixed(cli, tmp_path):
    g = OnnxGraph()
    x, rate, shape = g.input(2, 6), g.input(name="rate", dtype=np.int64), g.input(2, name="shape", dtype=np.int64)
    chosen = branches(g, g.Equal(rate, 8000), lambda b: b.Mystery(x, domain="acme"), lambda b: b.Relu(x))
    model = g.model(g.Reshape(chosen, shape))
    onnx.save(model, path := tmp_path / "m.onnx")
    np.save(tmp_path / "shape.npy", [3, 4])
    assert "acme.Mystery: 1 node(s)" in cli(path, "-o", tmp_path / "out")[2]
    assert "add --fix shape=VALUE" in cli(path, "--fix", "rate=16000", "-o", tmp_path / "out")[2]
    assert "int64 cannot hold" in cli(path, "--fix", "rate=0.5", "-o", tmp_path / "out")[2]
    assert "do not fit the input's shape [2]" in cli(path, "--fix", "shape=1,2,6", "-o", tmp_path / "out")[2]
    for value in ("3,-1", tmp_path / "shape.npy"):
        assert cli(path, "--fix", "rate=16000", "--fix", f"shape={value}", "-o", tmp_path / "out")[0] == 0
    assert cli("verify", tmp_path / "out")[0] == 0
    values = np.arange(-6, 6, dtype=np.float32).reshape(2, 6)
    got = alohac.compile(model, fix={"rate": 16000, "shape": [4, 3]})(values)
    np.testing.assert_array_equal(got, np.maximum(values, 0).reshape(4, 3))


def test_branches_of_different_ranks_name_the_input_to_fix():
    g = OnnxGraph()
    x, flag = g.input(1, 6), g.input(name="flag", dtype=bool)
    model = g.model(branches(g, flag, lambda b: b.Squeeze(x), lambda b: b.Relu(x)))
    with pytest.raises(alohac.InputError, match=r"give f32\[6\] and f32\[1,6\].*--fix flag="):
        alohac.compile(model)
    inputs = [g.normal(1, 6), np.array(True)]
    assert_close([alohac.compile(model, fix={"flag": True})(inputs[0])], reference(model, inputs))
