import re
import tomllib
from pathlib import Path

import alohac

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())


def test_the_python_example_runs(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(blocks("usage.md", "python")[0], names := {})
    assert names["scores"].argmax() == names["np"].load("examples/digits_test.npz")["y"][0]


def test_the_ir_example_compiles(tmp_path):
    (tmp_path / "m.air").write_text(blocks("ir.md", "")[0])
    assert alohac.compile(tmp_path / "m.air")([[1, 1]]).tolist() == [[3.5, 0]]


def test_a_target_from_another_package_works(cli, cnn_file, tmp_path, monkeypatch):
    (toml,), (chip,), (code,) = (blocks("adding-a-target.md", language) for language in ("toml", "yaml", "python"))
    ((group, points),) = tomllib.loads(toml)["project"]["entry-points"].items()
    (installed := tmp_path / "acme-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nacme = {points['acme']}\n")
    (tmp_path / "acme.yaml").write_text(chip)
    (tmp_path / "acme_target.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert "unit: 1 step(s)" in cli(cnn_file, "--target", "acme", "-o", tmp_path / "out")[1]
    assert cli("verify", tmp_path / "out")[0] == 0
