"""How well and how fast `alohac explore` searches Orlando's design space. All latencies and energies are estimates."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from estimates import noise_for, row
from networks import tiny_yolo_v2, vgg16
from onnx_graph import OnnxGraph

import alohac
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.pareto import adrs

SEEDS = range(10)
# That of ST's slides, and one with a richer front.
SPACES = "ca.count,kernels,channels,pipeline", "frequency,banks,kernels"


def two_layers():
    g = OnnxGraph()
    return g.model(g.Relu(g.conv(g.Relu(g.conv(g.input(1, 16, 52, 52), 16, 32, 3)), 32, 64, 3, 2)))


def deep():
    """Of 500 convolutions in residual blocks, and few of them alike."""
    g = OnnxGraph()
    x = g.input(1, 32, 14, 14)
    for block in range(250):
        inner = 16 + block % 97
        x = g.Add(x, g.Mul(g.conv(g.Relu(g.conv(x, 32, inner, 3)), inner, 32, 1), 0.05))
    return g.model(x)


def quality(work):
    for dimensions in SPACES:
        searches_of(dimensions, work)


def searches_of(dimensions, work):
    """The searches share the exhaustive one's cache, which saves time and changes no result."""
    model = two_layers()
    options = {"target": "orlando", "precision": "q16", "vary": dimensions, "cache": work / "cache"}
    options |= noise_for(model) | {"io": "quantized"}
    whole = alohac.explore(model, algorithm="exhaustive", **options)
    exact, size = whole.goal.table(whole.goal.front(whole.points)), len(whole.points)
    print(f"{dimensions}: {size:,} distinct mappings, of which {len(exact)} are Pareto-optimal")
    row("Algorithm", "Share evaluated", "Mean ADRS", "Worst ADRS")
    for algorithm in ("nsga2", "annealing", "greedy", "one-fits-all"):
        for budget in (size // 4, size // 50):
            found = [alohac.explore(model, algorithm=algorithm, budget=budget, seed=seed, **options) for seed in SEEDS]
            distances = [adrs(exact, whole.goal.table(each.front)) for each in found]
            share = np.mean([len(each.points) for each in found]) / size
            row(algorithm, f"{share:.1%}", f"{np.mean(distances):.2%}", f"{max(distances):.2%}")


def timed(network):
    model, start = network(), time.perf_counter()
    options = {"target": "orlando", **noise_for(model)}
    exploration = alohac.explore(model, **options)
    exploration.build()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{network.__name__}: {seconds:.0f} s with its calibration, {peak} MiB\n{exploration.summary()}", flush=True)
    return model, options, exploration


def yolo(_):
    model, options, ours = timed(tiny_yolo_v2)
    alike = alohac.explore(model, algorithm="one-fits-all", budget=4 * len(ours.points), **options)
    front, theirs = ours.goal.table(ours.front), ours.goal.table(ours.goal.front(alike.points))
    beaten = sum(((theirs <= point).all(axis=1) & (theirs < point).any(axis=1)).any() for point in front)
    print(f"{len(alike.points)} one-fits-all mappings dominate {beaten} of the {len(front)} points")
    for name, best, other in zip(ours.goal.objectives, front.min(axis=0), theirs.min(axis=0), strict=True):
        row(name, METRICS[name].show(best), METRICS[name].show(other), f"{1 - best / other:.1%}")


def power(work):
    model = tiny_yolo_v2()
    options = {"target": "orlando", **noise_for(model)}

    def estimate(scenario, **more):
        (work / "scenario").write_text(scenario)
        build = alohac.compile(model, scenario=work / "scenario", **options, **more)
        return build.manifest["estimate"]

    fastest = estimate("maximize rate")["rate_hz"]
    wanted = f"rate >= {fastest / 4:.6g} fps\nminimize energy"
    print(f"at {fastest / 4:.2f} fps, a quarter of the highest rate")
    ungated = "cores: {ca: {gating: false}, dsp: {gating: false}}\nmemories: {sram: {gating: false}}"
    energies = {}
    for name, mapping in (("always on, at full speed", ungated), ("gated, at full speed", "format: 1")):
        (work / "mapping").write_text(mapping)
        energies[name] = estimate(wanted, mapping=work / "mapping")["energy_j"]
    energies["gated, with chosen operating points"] = estimate(wanted)["energy_j"]
    for name, joules in energies.items():
        row(name, METRICS["energy"].show(joules), f"{1 - joules / next(iter(energies.values())):.0%}")


PARTS = {
    "quality": quality,
    "yolo": yolo,
    "power": power,
    "deep": lambda _: timed(deep),
    "vgg16": lambda _: timed(vgg16),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part](Path(directory))


if __name__ == "__main__":
    main()
