"""The estimate, the simulator and the mappers, against sums done by hand and against brute force."""

import itertools
import json
import random

import pytest
from models import small_cnn
from onnx_graph import OnnxGraph
from support import calibrated, edited_architecture

import alohac
from alohac.backends.registry import all_targets
from alohac.ir.text.parser import load_module
from alohac.measuring import measure_project
from alohac.passes.mapping.coarse import Option, Problem
from alohac.passes.mapping.exact import corrected, solve
from alohac.passes.mapping.quick import quick_picks
from alohac.passes.mapping.record import Choice
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.simulating import simulate_project

CHIP = """
name: round numbers
to_mem_bandwidth: {bandwidth}
to_mem_energy_per_byte: 1 nJ
cores:
  - {{name: arm, id: 0, max_frequency: 1000 GHz, max_power: 0 W}}
  - name: ca
    id: 1
    count: 2
    kind: accelerator
    max_power: 1.5 W
    idle_power: 0.5 W
    gating_available: true
    operating_points: [{{frequency: 2 MHz, voltage: 1 V}}, {{frequency: 1 MHz, voltage: 0.5 V}}]
    parameters: {{taps: 11, line: 512, chain: 2}}
"""
CYCLES = 8 * 8 * 9 * 100 / 36  # of the whole layer on one accelerator


def one_layer(folder, mapping, bandwidth="1000 TB/s", scenario=None):
    g = OnnxGraph()
    x = g.conv(g.input(1, 8, 10, 10), 8, 8, 3)
    g.nodes[0].name = "layer"
    files = {"arch": CHIP.format(bandwidth=bandwidth), "mapping": mapping} | (
        {"scenario": scenario} if scenario else {}
    )
    for name, text in files.items():
        (folder / name).write_text(text)
    paths = {name: folder / name for name in files}
    build = alohac.compile(model := g.model(x), target="orlando", **paths, **calibrated(model, "q16"))
    build.save(folder / "out")
    return build.manifest["estimate"]


def test_time_and_energy_follow_the_operating_point_and_the_gating(tmp_path):
    seconds, on_one = CYCLES / 2e6, "layers: {layer: {core: ca}}\n"
    fast = one_layer(tmp_path, on_one)
    moving = fast["energy_j"] - 1.5 * seconds
    assert fast["latency_s"] == pytest.approx(seconds, 1e-3) and fast["processors"] == 2
    assert 2 * (800 + 800 + 576) < moving * 1e9 < 30_000  # the layer's own bytes, and its conversions'
    slow = one_layer(tmp_path, on_one + "cores: {ca: {frequency: 1 MHz}}")
    assert slow["latency_s"] == pytest.approx(2 * seconds, 1e-3)
    assert slow["energy_j"] == pytest.approx((1 / 8 + 0.5 / 4) * 2 * seconds + moving, 1e-3)
    for gating, idle in (("true", 0), ("false", 2 * 0.1 - seconds)):
        paced = one_layer(tmp_path, on_one + f"cores: {{ca: {{gating: {gating}}}}}", scenario="rate >= 10 fps")
        assert paced["energy_j"] == pytest.approx(fast["energy_j"] + 0.5 * idle, 1e-3)
        assert paced["power_w"] == pytest.approx(10 * paced["energy_j"])


def test_two_accelerators_halve_the_time_unless_they_contend_for_memory(tmp_path):
    split = "layers: {layer: {kernels: 2}}"
    assert one_layer(tmp_path, split)["latency_s"] == pytest.approx(CYCLES / 4e6, 1e-3)
    free = simulate_project(tmp_path / "out")
    assert free["cycles"]["ca0"] == free["cycles"]["ca1"] == CYCLES / 2
    assert free["utilisation"]["ca1"] > 0.99 and free["contention_s"]["main memory"] < 1e-9

    estimate = one_layer(tmp_path, split, bandwidth="1 MB/s")
    tight = simulate_project(tmp_path / "out")
    job_bytes = 2 * (800 + 288 + 4 + 400)
    (job,) = (step for step in tight["critical_path"] if step["core"].startswith("ca"))
    assert job["end_s"] - job["start_s"] == pytest.approx(2 * job_bytes / 1e6, 1e-3)
    assert tight["utilisation"]["main memory"] > 0.99 and tight["contention_s"]["main memory"] > job_bytes / 1e6
    assert tight["figures"]["latency"] == pytest.approx(estimate["latency_s"], 1e-3)
    assert sum(s["end_s"] - s["start_s"] for s in tight["critical_path"]) == pytest.approx(estimate["latency_s"], 1e-3)


@pytest.mark.parametrize(
    ("target", "core", "counter"),
    [
        ("neuraghe", "engine", "engine"),
        ("orlando", "ca", "accelerator"),
        ("selene", "hlsinf", "engine"),
        ("arc-mli", "mli", "mli"),
    ],
)
def test_the_simulator_and_the_emulator_count_alike(target, core, counter, tmp_path, monkeypatch):
    g = OnnxGraph()
    model = g.model(g.conv(g.Relu(g.conv(g.input(1, 12, 38, 38), 12, 8, 3, 2)), 8, 8, 3))
    alohac.compile(model, target=target, **calibrated(model)).save(tmp_path)
    monkeypatch.setenv("CFLAGS", "-O0")
    simulated = sum(cycles for name, cycles in simulate_project(tmp_path)["cycles"].items() if name.startswith(core))
    assert simulated == pytest.approx(measure_project(tmp_path, 0)["counters"][f"{counter}_cycles"], 0.1)


def test_every_target_has_an_estimate_that_follows_its_clock(tmp_path):
    for target in all_targets():
        estimate = alohac.compile(small_cnn(), target=target).manifest["estimate"]
        assert 1e-7 < estimate["latency_s"] < 0.1 and 1e-9 < estimate["energy_j"] < 0.1, target
    arch = edited_architecture("cortex-m4", tmp_path / "arch.yaml", ("100 MHz", "25 MHz"))
    usual, slow = (alohac.compile(small_cnn(), target="cortex-m4", arch=a).manifest["estimate"] for a in (None, arch))
    assert slow["latency_s"] == pytest.approx(4 * usual["latency_s"])


def random_problem(seed, is_chain):
    chance, units = random.Random(seed), {"cpu": 1, "npu": 2}
    ways = [("cpu", 1), ("npu", 1), ("npu", 2)]
    options = {
        layer: [Option(Choice(core=core, kernels=n), n, chance.uniform(1, 9), chance.uniform(1, 9)) for core, n in ways]
        for layer in range(5)
    }
    sources = {
        n: [n - 1] * bool(n) if is_chain else chance.sample(range(n), min(n, chance.randrange(3))) for n in options
    }
    return Problem(options, sources, units, {"cpu": 0.5, "npu": 3}, idle_watts=0.2)


def all_picks(problem):
    return [dict(enumerate(picks)) for picks in itertools.product(*problem.options.values())]


@pytest.mark.parametrize("seed", range(4))
def test_both_mappers_find_the_optimum_of_a_chain(seed):
    problem = random_problem(seed, is_chain=True)
    least, exact = min(map(problem.makespan, all_picks(problem))), solve(problem)
    assert exact.gap == 0 and exact.makespan == pytest.approx(least, 1e-4)
    assert problem.makespan(quick_picks(problem)) == pytest.approx(least)

    def energy(picks):
        return sum(option.joules for option in picks.values()) + 0.2 * problem.makespan(picks)

    in_time = [picks for picks in all_picks(problem) if problem.makespan(picks) <= 1.3 * least]
    assert energy(solve(problem, 1.3 * least).picks) == pytest.approx(min(map(energy, in_time)), 1e-4)
    assert energy(quick_picks(problem, thrift=1)) == pytest.approx(min(map(energy, all_picks(problem))))
    assert solve(problem, 0.9 * least) is None


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_schedule_of_a_graph_is_legal_and_unbeaten(seed):
    problem = random_problem(seed, is_chain=False)
    exact, slack = solve(problem), 1e-3
    assert exact.makespan <= min(map(problem.makespan, all_picks(problem))) + slack
    ends = {layer: exact.starts[layer] + pick.seconds for layer, pick in exact.picks.items()}
    for layer, pick in exact.picks.items():
        start = exact.starts[layer] + slack
        assert all(ends[s] + problem.delay(exact.picks[s].group, pick.group) <= start for s in problem.sources[layer])
        running = [o for n, o in exact.picks.items() if o.group == pick.group and exact.starts[n] < start < ends[n]]
        assert sum(option.units for option in running) <= problem.units[pick.group]


def test_a_simulation_corrects_the_coarse_costs(tmp_path):
    one_layer(tmp_path, "layers: {layer: {kernels: 2}}")
    first, second = (run for run in load_module(tmp_path / "out/source/final.air").scheduled.runs if run.node.macs)
    options = [
        Option(Choice(core="ca"), 1, 2, 0),
        Option(Choice(core="ca"), 2, 1, 0),
        Option(Choice(core="arm"), 1, 5, 0),
    ]
    problem = Problem({(layer := first.node.pin.layer): options}, {}, {}, {}, 0)
    seen = Timeline([Span(first, ["ca0"], 1, 3), Span(second, ["ca1"], 2, 4)], [0, 4])
    assert [option.seconds for option in corrected(problem, {layer: options[1]}, seen).options[layer]] == [6, 3, 5]


def test_the_dataflow_graph_balances(cli, cnn_file, tmp_path):
    assert cli(cnn_file, "--optimize", "ram", "-o", tmp_path / "out", "--export-sdf", tmp_path / "sdf.json")[0] == 0
    graph = json.loads((tmp_path / "sdf.json").read_text())
    actors, firings = graph["actors"], [actor["repetitions"] for actor in graph["actors"]]
    assert max(firings) > 1 and (actors[0]["op"], actors[-1]["op"]) == ("input", "output")
    for channel in graph["channels"]:
        assert (
            channel["production"] * firings[channel["source"]]
            == channel["consumption"] * firings[channel["destination"]]
        )
    latency = json.loads((tmp_path / "out/manifest.json").read_text())["estimate"]["latency_s"]
    assert sum(actor["repetitions"] * actor["firing_time_s"] for actor in actors) == pytest.approx(latency)
    assert "on the critical path" in cli("simulate", tmp_path / "out")[1]
