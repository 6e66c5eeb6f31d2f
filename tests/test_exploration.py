"""Searches, their files, and scenarios."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import calibrated, needs

import alohac
from alohac import flash
from alohac.passes.mapping.pareto import adrs, thinned, undominated

EXAMPLES = Path(__file__).parent.parent / "examples"
DIGITS = EXAMPLES / "digits.onnx"


def one_layer():
    g = OnnxGraph()
    return g.model(g.conv(g.input(1, 8, 12, 12), 8, 16, 3))


def test_pareto_sets_and_their_distance():
    costs = np.array([[4, 1], [2, 2], [3, 3], [2, 2], [1, 4], [1, 5], [2.001, 1.999]])
    assert undominated(costs) == [4, 1, 6, 0]
    front = costs[[4, 1, 6, 0]]
    assert thinned(front, 2) == [0, 3] and len(thinned(front, 9)) == 3
    assert adrs(front, front) == 0
    assert adrs(costs[[4, 1, 0]], costs[[4, 2, 0]]) == pytest.approx(0.5 / 3)


def test_each_search_nears_the_exhaustive_front_with_a_quarter_of_its_points(tmp_path):
    model = one_layer()
    options = {"target": "orlando", "vary": "ca.count,ca.frequency,pipeline,kernels", "cache": tmp_path / "cache"}
    options |= calibrated(model, "q16")
    whole = alohac.explore(model, algorithm="exhaustive", **options)
    assert len(whole.points) == 4 * 4 * (1 + 2 + 4 + 4)  # frequencies, kernels, and the chains that each count has
    exact = whole.goal.table(whole.goal.front(whole.points))
    for algorithm in ("nsga2", "annealing", "greedy", "one-fits-all"):
        found = alohac.explore(model, algorithm=algorithm, budget=44, **options)
        assert len(found.points) <= 44 and adrs(exact, whole.goal.table(found.front)) < 0.02, algorithm


def test_a_search_is_seeded_and_resumes(tmp_path):
    def explored(budget=15, **options):
        return alohac.explore(DIGITS, target="orlando", algorithm="annealing", budget=budget, **options).record()

    first = explored(cache=tmp_path / "cache")
    assert first != explored(seed=1)
    lines = (tmp_path / "cache").read_text().splitlines()
    (tmp_path / "cache").write_text("\n".join(lines[:-3]) + "\n" + lines[-3][:40])  # as if interrupted
    assert explored(cache=tmp_path / "cache") == first
    assert len((tmp_path / "cache").read_text().splitlines()) == len(lines) + 1
    assert explored(cache=tmp_path / "cache", arch="low-power") != first


def test_every_mapping_compiles_to_what_was_reported(cli, tmp_path):
    status, out, _ = cli("explore", DIGITS, "--target", "orlando", "--budget", 12, "-o", tmp_path / "e")
    points = json.loads((tmp_path / "e/pareto.json").read_text())["points"]
    assert status == 0 and "optimality gap" in out and len(points) > 1
    assert [tmp_path / "e" / point["mapping"] for point in points] == sorted((tmp_path / "e/mappings").iterdir())
    for point in points:
        estimate = alohac.compile(DIGITS, mapping=tmp_path / "e" / point["mapping"]).manifest["estimate"]
        reported = point["latency"], point["energy"], point["memory"]
        assert (estimate["latency_s"], estimate["energy_j"], estimate["memory_bytes"]) == pytest.approx(reported)
        assert point["mapping"] in (tmp_path / "e/report.html").read_text()
    status, _, error = cli(DIGITS, "--mapping", tmp_path / "e/mappings/01.yaml", "-o", tmp_path / "e")
    assert status == 2 and "would replace its own input" in error


def test_on_a_cpu_precision_and_streaming_are_traded():
    exploration = alohac.explore(
        DIGITS, target="cortex-m4", calibrate={"x": np.load(EXAMPLES / "digits_calib.npz")["x"][:20]}
    )
    assert {point.mapping.precision for point in exploration.points} == {"int8", "int4", "q16", "q8", "q8w16"}
    assert {point.mapping.optimize for point in exploration.front} == {None, "ram"}


def test_the_example_scenario_is_met_without_the_extra(cli, tmp_path, monkeypatch):
    for module in ("genetic", "simulate"):
        monkeypatch.delitem(sys.modules, f"alohac.passes.mapping.{module}", raising=False)
    for library in ("ortools", "pymoo", "pymoo.algorithms.moo.nsga2", "simpy"):
        monkeypatch.setitem(sys.modules, library, None)
    assert cli(DIGITS, "--scenario", EXAMPLES / "doorbell.scenario", "--precision", "q16", "-o", tmp_path)[0] == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["target"] == "orlando" and manifest["estimate"]["processors"] <= 4
    for command in (["explore", DIGITS, "-o", tmp_path / "e"], ["simulate", tmp_path]):
        status, _, error = cli(*command)
        assert status == 2 and "alohac[explore]" in error


@pytest.mark.parametrize("command", ["compile", "explore"])
def test_an_infeasible_scenario_names_its_binding_constraint(command, cli, tmp_path):
    test = EXAMPLES / "digits_test.npz"
    (scenario := tmp_path / "s").write_text(f'target = selene\ntest = "{test}"\naccuracy >= 90 %\nlatency <= 1 us\n')
    status, _, error = cli(command, DIGITS, "--scenario", scenario, "-o", tmp_path / "out")
    assert status == 1 and "line 4: latency <= 1 us" in error and "the nearest has" in error and "accuracy 9" in error
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize(
    ("arguments", "scenario", "message"),
    [
        (["--algorithm", "luck"], "", "--algorithm takes nsga2"),
        (["--vary", "colour"], "", "--vary takes count"),
        (["--vary", "npu.count"], "", "no cores or memories named 'npu'"),
        (["--budget", "0"], "", "--budget takes from 1"),
        (["--algorithm", "exhaustive"], "", "name fewer dimensions"),
        ([], "security >= high", "cannot measure"),
        ([], "maximize accuracy", "add `test = FILE`"),
    ],
)
def test_bad_requests_are_refused(arguments, scenario, message, cli, tmp_path):
    (tmp_path / "s").write_text(scenario)
    status, _, error = cli(
        "explore", DIGITS, "--target", "orlando", "--scenario", tmp_path / "s", "-o", tmp_path, *arguments
    )
    assert status == 2 and message in error


def test_few_processors_are_found_and_the_dumps_resume_to_them(tmp_path):
    (tmp_path / "s").write_text("processors <= 2")
    build = alohac.compile(
        model := one_layer(), target="orlando", scenario=tmp_path / "s", dump_ir=True, **calibrated(model, "q16")
    )
    assert build.manifest["estimate"]["processors"] == 2
    build.save(tmp_path / "out")
    (dump,) = (tmp_path / "out/ir").glob("*-fuse.air")
    for options in ({}, {"mapping": tmp_path / "out/mappings/01.yaml"}):
        assert alohac.compile(dump, **options).manifest["estimate"] == build.manifest["estimate"]


def test_a_flash_limit_shows_in_the_figures(tmp_path):
    needs("arm-none-eabi-gcc")
    options = {"target": "cortex-m4", "optimize": "speed"}
    fast, small = (alohac.compile(DIGITS, target="cortex-m4", optimize=goal) for goal in ("speed", "flash"))
    options["flash_limit"] = flash.flash_bytes(small._project) + 16
    (point,) = alohac.explore(DIGITS, **options).front
    assert point.figures["latency"] == small.manifest["estimate"]["latency_s"] > fast.manifest["estimate"]["latency_s"]


def test_an_edited_mapping_is_kept(cli, tmp_path):
    explore = ["explore", DIGITS, "--algorithm", "greedy", "-o", tmp_path]
    assert cli(*explore)[0] == cli(*explore)[0] == 0
    (tmp_path / "mappings/01.yaml").write_text("optimize: ram")
    assert "holds mappings/01.yaml" in cli(*explore)[2]
    assert cli(DIGITS, "-o", tmp_path)[0] == 0
    assert [path.read_text() for path in (tmp_path / "mappings").iterdir()] == ["optimize: ram"]
