import json
from pathlib import Path

import pytest
import yaml
from models import small_cnn
from support import PLATFORMS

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
        ("140 MHz", "140", r"cores\[1\].max_frequency: 140 must be a number with a unit"),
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
    assert "too many" in error


@pytest.mark.parametrize(
    ("target", "preset"), [(name, preset) for name in PLATFORMS for preset in find_target(name).presets]
)
def test_a_preset_is_its_printed_file(cli, target, preset, tmp_path):
    (tmp_path / "arch.yaml").write_text(cli("targets", target, "--arch", preset)[1])
    by_name, by_file = (alohac.compile(small_cnn(), target=target, arch=a) for a in (preset, tmp_path / "arch.yaml"))
    assert by_name.manifest == by_file.manifest


def test_an_unknown_preset_or_core_is_named_with_the_choices():
    with pytest.raises(alohac.InputError, match="presets of neuraghe are zc706, zedboard"):
        alohac.compile(small_cnn(), target="neuraghe", arch="zc702")
    with pytest.raises(alohac.InputError, match=r"'npu', but the cores of .* are cpu, dsp, gpu"):
        alohac.compile(small_cnn(), target="snapdragon", cores="cpu,npu")


CONV = {"activation_width": 16, "data_width": 16, "performance": 80}
ALOHA_FILES = {
    "modes": {
        "cores": [
            {"name": "ARM0", "id": 0, "max_frequency": 667.0, "gating_available": "no", "supported_operator": []},
            {
                "name": "HWCE",
                "id": 0,
                "local_memory_size": 0.5,
                "supported_operator": [{"name": "conv", "operator_mode": [CONV]}],
            },
        ]
    },
    "types": {
        "core_types": [
            {"type": "ARM", "max_frequency": 667000000},
            {"type": "HWCE", "local_memory_size": 0.5, "supported_operator": [{"name": "CONV", "energy": 1} | CONV]},
        ],
        "cores": [{"name": "ARM0", "id": 0, "type": "ARM"}, {"name": "HWCE", "id": 1, "type": "HWCE"}],
        "activations_bandwidth": [[0, 0.8], [0.8, 0]],
    },
}


@pytest.mark.parametrize("dialect", ALOHA_FILES)
def test_the_files_of_alohas_own_tools_load(dialect, tmp_path):
    fields = {"name": "board", "version": 0.1, "peak performance": 90.5, "global_memory_size": 512} | ALOHA_FILES[
        dialect
    ]
    (path := tmp_path / "board.json").write_text(json.dumps(fields))
    chip = load_architecture(path)
    assert (chip.global_memory_size, chip.cpu.max_frequency, chip.cores[1].local_memory_size) == (2**29, 667e6, 2**19)
    assert "HWCE" in {
        step["core"] for step in alohac.compile(small_cnn(), target="neuraghe", arch=path).manifest["steps"]
    }
    path.write_text(json.dumps(fields | {"kernel_memory_size": 4_000_000_000}))
    with pytest.raises(alohac.InputError, match=r"global_memory_size \(512\).* is ambiguous"):
        load_architecture(path)
