"""Checks the estimates: against published measurements, against the emulators, and the quick mapper against the exact.

Without MODELS it prints only the first. MODELS are ONNX files with NAME_calib.npz in --data.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from networks import cifar10, resnet18, vgg16
from platforms import ACCELERATORS, load

import alohac
from alohac.measuring import measure_project
from alohac.passes.mapping.coarse import CoarseModel
from alohac.passes.mapping.exact import solve
from alohac.passes.mapping.mapper import layers_of
from alohac.passes.mapping.quick import quick_picks
from alohac.request import make_request
from alohac.settings import backend_of
from alohac.simulating import simulate_project
from alohac.stages import lower
from alohac.verifying import verify_project

# Meloni et al., arXiv 1712.00994, and Synopsys' slides on embARC MLI. The first of each pair was fitted to.
NEURAGHE_RATES = {"ResNet-18": (resnet18, 6.6), "VGG-16": (vgg16, 5.5)}
EM9D_MEGACYCLES = {
    "smaller": ((32, 16, 32), (1.74, 1.77, 0.53, 0.30)),
    "larger": ((32, 32, 64), (1.74, 3.54, 2.13, 0.36)),
}
COUNTERS = {"neuraghe": "engine", "orlando": "accelerator", "selene": "engine", "arc-mli": "mli"}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def noise_for(model):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return {"calibrate": {"x": np.random.default_rng(0).standard_normal((2, *shape), np.float32)}, "max_loss": 1e3}


def published():
    row("Platform", "Figure", "Published", "Estimated", "Error")
    for name, (network, rate) in NEURAGHE_RATES.items():
        model = network()
        with tempfile.TemporaryDirectory() as folder:
            (scenario := Path(folder) / "scenario").write_text("maximize rate")
            build = alohac.compile(model, target="neuraghe", scenario=scenario, **noise_for(model))
        estimate = build.manifest["estimate"]
        for how, ours in (("", estimate["rate_hz"]), (", frames not overlapped", 1 / estimate["latency_s"])):
            row("NEURAghe", f"{name}, fps{how}", rate, f"{ours:.2f}", f"{ours / rate - 1:+.0%}")
    for name, (widths, cycles) in EM9D_MEGACYCLES.items():
        model = cifar10(widths)
        build = alohac.compile(model, target="arc-mli", precision="q8", io="quantized", **noise_for(model))
        with tempfile.TemporaryDirectory() as folder:
            build.save(folder)
            path = simulate_project(Path(folder))["critical_path"]
        times = [100 * (span["end_s"] - span["start_s"]) for span in path]  # millions of cycles, at 100 MHz
        layers = [time for time, step in zip(times, build.manifest["steps"], strict=True) if step["macs"]][:3]
        parts = ("convolution 1", "convolution 2", "convolution 3", "the rest", "in all")
        estimated = *layers, sum(times) - sum(layers), sum(times)
        for part, theirs, ours in zip(parts, (*cycles, sum(cycles)), estimated, strict=True):
            row(
                "EM9D", f"{name} CIFAR-10, {part}, Mcycles", f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs - 1:+.0%}"
            )


def counted_cycles(folder, target):
    """By the emulator; for the Hexagon, the packets that QEMU runs."""
    if target in COUNTERS:
        return measure_project(folder, 0)["counters"][f"{COUNTERS[target]}_cycles"]
    (folder / "duration").write_bytes(bytes(8))
    lines = subprocess.check_output(["make", "-s", "-j2", "-C", folder, "CROSS=1", "start-runner"], text=True)
    return int(dict(map(str.split, lines.splitlines()))["dsp_cycles"])


def mapper_gap(model, **options):
    """By how much the quick mapper is slower in the coarse model, and the exact one's own gap."""
    module = lower(make_request(model, **options)).module
    problem = CoarseModel(layers_of(module, backend := backend_of(module), False)).problem(backend.architecture)
    exact = solve(problem)
    return problem.makespan(quick_picks(problem)) / exact.makespan - 1, exact.gap


def pareto_points(name, arguments):
    model, calibration, x, _ = load(name, arguments.data)
    for target in arguments.targets:
        options = {"target": target, "calibrate": calibration}
        with tempfile.TemporaryDirectory() as directory:
            work, exploration = Path(directory), alohac.explore(model, **options)
            exploration.build().save(work / "explored")
            np.savez(work / "samples.npz", x=x[:8])
            passed, cycle_errors, time_errors = 0, [], []
            for file, point in zip(exploration.names, exploration.front, strict=True):
                build = alohac.compile(model, mapping=work / "explored/mappings" / file, **options)
                build.save(folder := work / file)
                is_same = np.isclose(build.manifest["estimate"]["latency_s"], point.figures["latency"], 1e-3, 0)
                passed += is_same and verify_project(folder, work / "samples.npz").passed
                simulated = simulate_project(folder)
                time_errors.append(point.figures["latency"] / simulated["figures"]["latency"] - 1)
                if ours := sum(
                    n for core, n in simulated["cycles"].items() if core.startswith(ACCELERATORS[target][1])
                ):
                    cycle_errors.append(ours / counted_cycles(folder, target) - 1)
        slower, gap = mapper_gap(model, **options)
        worst = (f"{max(errors, key=abs):+.1%}" for errors in (cycle_errors, time_errors))
        row(Path(name).stem, target, f"{passed} of {len(exploration.front)}", *worst, f"{slower:.1%}", f"{gap:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODELS")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--targets", nargs="+", default=list(ACCELERATORS))
    arguments = parser.parse_args()
    if not arguments.models:
        return published()
    row("Model", "Target", "Points that verify", "Cycles", "Estimate", "Quick mapper", "Exact mapper's gap")
    for name in arguments.models:
        pareto_points(name, arguments)
    return None


if __name__ == "__main__":
    main()
