import json
from pathlib import Path

import pytest
import yaml
from models import small_cnn

import alohac
from alohac.backends.registry import all_targets, find_target
from alohac.ir.architecture import load_architecture

NEURAGHE = find_target("neuraghe").architecture.read_text()


@pytest.mark.parametrize("target", all_targets())
def test_a_printed_architecture_compiles_as_it_is(cli, target, tmp_path):
    assert f"\n{target} " in cli("targets")[1]
    (tmp_path / "arch.yaml").write_text(cli("targets", target)[1])
    overridden = alohac.compile(small_cnn(), target=target, arch=tmp_path / "arch.yaml")
    assert overridden.manifest == alohac.compile(small_cnn(), target=target).manifest


def test_the_published_schema_is_current(cli):
    assert cli("targets", "--schema")[1] == (Path(__file__).parent.parent / "docs/architecture.schema.json").read_text()


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + NEURAGHE.replace("\n", "\r\n"), json.dumps(yaml.safe_load(NEURAGHE), indent="\t")],
    ids=["windows", "json"],
)
def test_other_ways_of_saving_read_the_same(saved, tmp_path):
    (tmp_path / "arch").write_bytes(saved.encode())
    assert load_architecture(tmp_path / "arch") == load_architecture(find_target("neuraghe").architecture)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("140 MHz", "140", r"cores\[2\].max_frequency: 140 must be a number with a unit"),
        ("peak_power", "peak_powr", "peak_powr: there is no such field"),
        ("id: 2\n", "id: 1\n", "two cores have the id 1"),
        ("destID: 2", "destID: 7", "core 7, which does not exist"),
        ("name: NEURAghe ZC706", "name: a\nname: b", "'name' appears twice"),
        ("rows: 4", "lines: 4", "must be rows and columns"),
        ("format: 1", "format: [", "line"),
    ],
)
def test_a_mistake_is_named(old, new, message, tmp_path):
    (tmp_path / "arch.yaml").write_text(NEURAGHE.replace(old, new))
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(small_cnn(), target="neuraghe", arch=tmp_path / "arch.yaml")


@pytest.mark.parametrize(("size", "message"), [("768 MiB", "the arena needs"), ("256 MiB", "memory ddr")])
def test_a_model_that_does_not_fit_fails_with_status_1(cli, cnn_file, size, message, tmp_path):
    (tmp_path / "arch.yaml").write_text(NEURAGHE.replace(size, "1 KiB"))
    status, _, error = cli(cnn_file, "--target", "neuraghe", "--arch", tmp_path / "arch.yaml", "-o", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert message in error
