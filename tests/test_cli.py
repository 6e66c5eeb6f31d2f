import json
import re
import sys

import numpy as np
import onnx
import pytest
from models import small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, reference, shell

import alohac


@pytest.fixture
def project(cli, cnn_file, tmp_path):
    status, summary, _ = cli(cnn_file, "-o", tmp_path / "build")
    assert status == 0
    assert all(word in summary for word in ("RAM", "flash", "MACs", "cpu: ", "make -C"))
    return tmp_path / "build"


@pytest.fixture
def samples(tmp_path):
    x = np.random.default_rng(0).integers(0, 4, (5, 3, 10, 10), np.uint8)
    np.savez(tmp_path / "data.npz", x=x, y=np.arange(5))
    return tmp_path / "data.npz", x


def test_help_imports_nothing_slow():
    script = "import sys, alohac.cli; print(*sys.modules)"
    assert not {"numpy", "onnx", "pydantic", "rich"} & set(shell(sys.executable, "-c", script).split())


def test_run_writes_each_output_by_sample(cli, project, samples, tmp_path):
    assert cli("run", project, "--data", samples[0], "-o", tmp_path / "out.npz")[0] == 0
    expected = np.stack([reference(small_cnn(), [x[None].astype(np.float32)])[0] for x in samples[1]])
    assert_close([np.load(tmp_path / "out.npz")["scores"]], [expected])


def test_verify_passes_and_then_finds_the_step_that_was_broken(cli, project, samples):
    status, report, _ = cli("verify", project, "--data", samples[0])
    assert (status, report.count("ok  ")) == (0, 2)
    kernels = project / "model_kernels.c"
    kernels.write_text(kernels.read_text().replace("vf32_splat(-INFINITY)", "vf32_splat(0.5f)"))
    status, report, _ = cli("verify", project)
    assert status == 1
    assert re.search(r"first differs .* step 2 \(pool", report)


def test_verify_works_without_onnxruntime(cli, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, report, _ = cli("verify", project)
    assert status == 0
    assert "alohac's interpreter" in report


def test_bench_reports_totals_and_steps(cli, project):
    figures = json.loads(cli("bench", project, "--json", "--seconds", "0")[1])
    manifest = json.loads((project / "manifest.json").read_text())
    assert figures["latency_us"] > 0
    assert 0 < figures["ram_bytes"] - manifest["arena_bytes"] == figures["stack_bytes"]
    assert figures["flash_bytes"] > manifest["weight_bytes"]
    assert [step["name"] for step in figures["steps"]] == [step["name"] for step in manifest["steps"]]
    assert "measured on this machine" in cli("bench", project, "--seconds", "0")[1]


def test_inspect_counts_macs_and_parameters(cli, tmp_path):
    g = OnnxGraph()
    onnx.save(g.model(g.conv(g.input("batch", 3, "h", "w"), 3, 4, 3)), tmp_path / "m.onnx")
    listing = cli("inspect", tmp_path / "m.onnx", "--shape", "input=1x3x5x5")[1]
    assert f"{5 * 5 * 4 * 27:,} MACs, {4 * 27 + 4} parameters" in listing


def unsupported():
    g = OnnxGraph()
    return g.model(g.RandomUniformLike(g.Mystery(g.input(2, 2), domain="acme"))).SerializeToString()


def dynamic():
    g = OnnxGraph()
    return g.model(g.Relu(g.input("batch", 3, "height"))).SerializeToString()


def mismatched():
    g = OnnxGraph()
    return g.model(g.conv(g.input(1, 3, 5, 5), 4, 4, 3)).SerializeToString()


GOOD = small_cnn().SerializeToString()


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (None, [], "m.onnx: there is no such file"),
        (b"", [], "m.onnx is empty"),
        (GOOD[:-900], [], "is not an ONNX model, or is cut short"),
        (b"hello, world\n", [], "is not an ONNX model"),
        (unsupported(), [], r"(?s)unsupported operators.*acme\.Mystery.*RandomUniformLike"),
        (dynamic(), [], "dynamic shape batchx3xheight; fix it with --shape input=1x3xN"),
        (dynamic(), ["--shape", "input=1x4x2"], "the model declares batchx3xheight"),
        (dynamic(), ["--shape", "image=1x3x2"], "the inputs are 'input'"),
        (dynamic(), ["--shape", "input=1x3x999999999"], "the limit for one tensor"),
        (dynamic(), ["--shape", "1x3"], "must look like"),
        (mismatched(), [], "Conv node 'conv0': .* 3 channels"),
        (GOOD, ["--target", "z80"], "no target 'z80'; --target takes .*neuraghe"),
        (GOOD, ["--name", "my model"], "--name 'my model' must be"),
        (GOOD, ["--name", "math"], "taken by a C header"),
        (GOOD, ["--arch", "absent.yaml"], "absent.yaml: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_message_and_leaves_the_folder(cli, project, tmp_path, contents, options, message):
    if contents is not None:
        (tmp_path / "m.onnx").write_bytes(contents)
    before = {path: path.stat().st_mtime_ns for path in project.rglob("*")}
    status, printed, error = cli(tmp_path / "m.onnx", *options, "-o", project)
    assert (status, printed, error.count("alohac: ")) == (2, "", 1)
    assert re.search(message, error)
    assert {path: path.stat().st_mtime_ns for path in project.rglob("*")} == before


@pytest.mark.parametrize("command", ["verify", "bench"])
def test_a_missing_compiler_or_project_is_named(cli, project, command, monkeypatch):
    assert "is not a compiled project" in cli(command, project / "runtime")[2]
    monkeypatch.setenv("CC", "no-such-cc")
    status, _, error = cli(command, project)
    assert status == 2
    assert "a C compiler was not found ('no-such-cc')" in error


def test_a_build_is_called_by_position_or_name():
    g = OnnxGraph()
    a, b = g.input(1, 2, name="a"), g.input(1, 2, name="self", dtype=np.int32)
    build = alohac.compile(g.model(g.Neg(a), g.Abs(b)))
    first = build([1, 2], self=[[-3, 4]])
    build([[0, 0]], [[0, 0]])
    assert [y.tolist() for y in first] == [[[-1, -2]], [[3, 4]]]
    for arguments, message in (
        [([1, 2],), "takes 2 input"],
        [([1], [1]), "has the shape"],
        [([1, 2], [0.5, 1]), "0.5"],
    ):
        with pytest.raises(alohac.InputError, match=message):
            build(*arguments)


def test_a_command_never_replaces_what_it_reads(cli, cnn_file, samples, tmp_path):
    cli(cnn_file, "--dump-ir", "-o", tmp_path / "b")
    (tmp_path / "d.yaml").write_text("path: data.npz")
    for arguments, kept in (
        ([tmp_path / "b/ir/05-layout.air", "-o", tmp_path / "b"], tmp_path / "b/ir/05-layout.air"),
        (["run", tmp_path / "b", "--data", tmp_path / "d.yaml", "-o", samples[0]], samples[0]),
        (["run", tmp_path / "b", "--data", samples[0], "-o", tmp_path / "b/model.c"], tmp_path / "b/model.c"),
    ):
        before = kept.read_bytes()
        assert (cli(*arguments)[0], kept.read_bytes()) == (2, before)
