"""Tuning, and the options that it chooses among."""

import onnx
import pytest
import yaml
from models import small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, inputs_for, needs_cpu, reference

import alohac
from alohac import tuning


def layers():
    g = OnnxGraph()
    return g.model(g.conv(g.Relu(g.conv(g.input(1, 8, 9, 9), 8, 70, 1)), 70, 40, 3, stride=2))


def test_the_fastest_option_is_saved_and_used_again(cli, tmp_path, monkeypatch):
    onnx.save(layers(), path := tmp_path / "m.onnx")
    measure, rounds = tuning.measure_project, []

    def third_is_fastest(project, seconds):
        rounds.append((project / "model_kernels.c").read_text())
        return {"steps": [step | {"latency_us": 1 if len(rounds) == 3 else 2} for step in measure(project, 0)["steps"]]}

    monkeypatch.setattr(tuning, "measure_project", third_is_fastest)
    monkeypatch.setattr(tuning, "_ROUNDS", 3)
    assert cli(path, "--target", "host", "--tune", "-o", tmp_path / "a")[0] == 0
    assert len(set(rounds)) == 3
    for _ in range(2):  # the file may lie in the project that is written
        assert cli(path, "--target", "host", "--tuning", tmp_path / "a/tuning.yaml", "-o", tmp_path / "a")[0] == 0
        assert (tmp_path / "a/model_kernels.c").read_text() == rounds[2]
    inputs = inputs_for(layers())
    assert_close(
        [alohac.compile(path, target="host", tuning=tmp_path / "a/tuning.yaml")(*inputs)], reference(layers(), inputs)
    )


def test_a_choice_that_is_no_option_is_ignored(tmp_path):
    needs_cpu("x86-avx2")
    key = "conv f32[1,9,9,8] f32[70,1,1,8]"

    def kernels(choice):
        (tmp_path / "t.yaml").write_text(yaml.safe_dump({"instruction_set": "avx2", "layers": {key: choice}}))
        alohac.compile(layers(), target="x86-avx2", tuning=tmp_path / "t.yaml").save(tmp_path / "out")
        return (tmp_path / "out/model_kernels.c").read_text()

    assert kernels([99, 99, 0]) == kernels([]) != kernels([14, 1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "orlando", "tune": True}, "use `alohac explore`"),
        ({"tuning": "t.yaml"}, "is for avx2 kernels, not scalar"),
    ],
)
def test_tuning_that_cannot_apply_is_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.yaml").write_text("instruction_set: avx2\n")
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(small_cnn(), **options)
