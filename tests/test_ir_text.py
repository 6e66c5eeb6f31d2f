import re

import onnx
import pytest
from models import small_cnn
from onnx_graph import OnnxGraph
from operator_cases import FAMILIES
from support import assert_close, inputs_for, reference

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.ir.text.printer import print_module
from alohac.ir.text.weights import WeightStore

FORMAT_1 = """alohac-ir 1 {target="c"}

graph {
  input %x: f32[1,2] "x"   # a comment
  const %w: f32[2,2] = [1.0, 2.0, -3.0, -4.0]
  const %b: f32[2] = [0.5, 0.5]
  %y: f32[1,2] = dense(%x, %w, %b) {then=max($0, 0.0)} "layer"
  output %y "y"
}
"""


def dumps_of(model, folder, target):
    alohac.compile(model, target=target, dump_ir=True).save(folder)
    return sorted((folder / "ir").glob("*.air"))


def family_model(family):
    g = OnnxGraph(opset=21)
    return g.model(*family(g))


@pytest.mark.parametrize(
    ("model", "target"),
    [(small_cnn(), "neuraghe"), *((family_model(family), "x86-avx2") for family in FAMILIES)],
    ids=["cnn", *(family.__name__ for family in FAMILIES)],
)
def test_every_dump_prints_back_and_means_the_same(model, target, tmp_path):
    inputs, dumps = inputs_for(model), dumps_of(model, tmp_path, target)
    expected, tolerance = reference(model, inputs), 1e-4
    assert (dumps[0].name, dumps[-1].stem[3:]) == ("00-import.air", "plan-memory")
    for dump in dumps:
        module = load_module(dump)
        assert print_module(module, WeightStore()) == dump.read_text()
        tolerance = 0.01 if module.stage == "offload" else tolerance
        assert_close(interpret(module, inputs), expected, tolerance)


def test_resuming_from_any_dump_gives_the_same_c(tmp_path):
    for dump in dumps_of(small_cnn(), tmp_path / "first", "neuraghe"):
        alohac.compile(dump).save(tmp_path / "again")
        for name in ("model.c", "model_kernels.c", "model_weights.c"):
            assert (tmp_path / "again" / name).read_text() == (tmp_path / "first" / name).read_text(), dump.name


def test_a_finished_dump_compiles_for_another_target(tmp_path):
    model = small_cnn()
    build, inputs = alohac.compile(dumps_of(model, tmp_path, "x86-avx2")[-1], target="c"), inputs_for(model)
    assert build.manifest["instruction_set"] == "scalar"
    assert_close([build(*inputs)], reference(model, inputs))


@pytest.mark.parametrize("saved", [FORMAT_1, "\ufeff" + FORMAT_1.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_format_1_opens(saved, tmp_path):
    (path := tmp_path / "m.air").write_bytes(saved.encode())
    assert alohac.compile(path)([[1, 1]]).tolist() == [[3.5, 0]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alohac-ir 1", "alohac-ir 99", "format 99"),
        ("dense(", "dense[", r"m.air:7:\d+: this is not valid IR text"),
        ("dense(", "magic(", "m.air:7: there is no operator magic"),
        ("%y: f32[1,2]", "%y: f32[1,3]", r"%y is f32\[1,2\], not f32\[1,3\]"),
        ("%w, %b)", "%w, %c)", "%c is not defined"),
        ("then=", "after=", "there is no attribute after"),
        ("$0", "$4", r"there is no operand \$4"),
        ("[0.5, 0.5]", "@abc", "@abc is not in air-weights.npz"),
        ("max($0, 0.0)", "neg(" * 500 + "$0" + ")" * 500, "nest at most"),
    ],
)
def test_broken_text_is_named(old, new, message, tmp_path):
    (path := tmp_path / "m.air").write_text(FORMAT_1.replace(old, new))
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(path)


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        (r'(memory="arena", offset=)\d+', r"\g<1>96", "overlaps"),
        (r"  wait \S+\n", "", "before its operands are complete"),
        (r'kernel="softmax"', 'kernel="pool"', "cannot use kernel"),
        (r"  run %softmax1.*\n", "", "has no step"),
    ],
)
def test_the_verifier_refuses_a_broken_schedule(pattern, new, message, tmp_path):
    dump = dumps_of(small_cnn(), tmp_path, "neuraghe")[-1]
    dump.write_text(re.sub(pattern, new, dump.read_text()))
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(dump)


def test_a_schedule_may_divide_layers_by_rows(tmp_path):
    model = small_cnn()
    dump = dumps_of(model, tmp_path, "c")[-2]
    halves = r"\1[0,2]}\n\1[2,\2]}"
    text, count = re.subn(r"(  run .*rows=)\[0,(10|5)\]\}", halves, dump.read_text())
    dump.write_text(text)
    assert count >= 4
    assert_close([alohac.compile(dump)(*inputs_for(model))], reference(model, inputs_for(model)))


def test_opt_runs_the_named_passes(cli, tmp_path):
    onnx.save(small_cnn(), tmp_path / "m.onnx")
    assert cli("opt", tmp_path / "m.onnx", "-o", tmp_path / "a.air")[0] == 0
    assert cli("opt", tmp_path / "a.air", "--pass", "layout", "--pass", "fold-bn", "-o", tmp_path / "b.air")[0] == 0
    before, after = (load_module(tmp_path / name).graph for name in ("a.air", "b.air"))
    assert len(after.nodes) < len(before.nodes) - 5
    assert cli("opt", tmp_path / "b.air")[1] == (tmp_path / "b.air").read_text()
    status, _, error = cli("opt", tmp_path / "a.air", "--pass", "polish")
    assert status == 2
    assert "fold-bn: " in error
