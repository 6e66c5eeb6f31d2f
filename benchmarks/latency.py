"""Times alohac and the installed runtimes in turns on one thread, checks their outputs, and prints ratios."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import peers
from networks import NETWORKS
from onnx_graph import OnnxGraph

from alohac.backends.emit.golden import random_inputs
from alohac.passes.quantize.marks import is_quantized
from alohac.sources import load_source

TURN_SECONDS = 0.02
QUANTIZED_LIMIT = 0.25  # runtimes round differently, and each layer amplifies a step's difference


def fastest_times(contenders, seconds):
    """Short turns, so that a busy moment of the machine hits all alike. In microseconds."""
    best = dict.fromkeys(contenders, np.inf)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or np.inf in best.values():
        for name, contender in contenders.items():
            contender.outputs()  # warms the caches, and restores an input that a run overwrote
            turn_end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                contender.run()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e6)
    return best


def contenders_for(path, inputs, target, io="model"):
    found = {peer.__name__: peer(path, inputs) for peer in peers.installed()}
    return {"alohac": peers.ours(path, inputs, target=target, io=io)} | {name: c for name, c in found.items() if c}


def call_overheads(folder, target):
    g = OnnxGraph()
    onnx.save(g.model(g.Relu(g.input(1, 1))), path := folder / "relu.onnx")
    if peers.litert in peers.installed():
        peers.write_tflite_relu(path.with_suffix(".tflite"))
    return fastest_times(contenders_for(path, [np.ones((1, 1), np.float32)], target), 0.5)


def worst_error(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return max(float(np.abs(got.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max()) for got, wanted in pairs)


def compare(path, target, seconds, overheads):
    """Prints a row, and returns how many times faster alohac is than the fastest peer."""
    graph = load_source(path).module.graph
    quantized = is_quantized(graph)  # then integers go in and out, as in a .tflite file
    contenders = contenders_for(path, random_inputs(graph), target, "quantized" if quantized else "model")
    limits = (QUANTIZED_LIMIT,) * 2 if quantized else (1e-3, 1e-4)
    expected = [array.copy() for array in contenders["onnxruntime"].outputs()]
    errors = {name: worst_error(contender.outputs(), expected) for name, contender in contenders.items()}
    if wrong := {name: error for name, error in errors.items() if not error <= limits[name == "alohac"]}:
        sys.exit(f"{path.stem}: outputs differ from onnxruntime's: {wrong}")
    times = {name: us - overheads[name] for name, us in fastest_times(contenders, seconds).items()}
    ours = times.pop("alohac")
    cells = [f"{times[name]:,.1f} ({times[name] / ours:.2f}x)" if name in times else "" for name in list(overheads)[1:]]
    print(
        f"| {path.stem} | {graph.macs / 1e6:,.2f} | {ours:,.1f} | {' | '.join(cells)} | {errors['alohac']:.0e} |",
        flush=True,
    )
    return min(times.values()) / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files, or folders of them")
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=NETWORKS, help="built-in networks")
    parser.add_argument("--target", default="host")
    parser.add_argument("--seconds", type=float, default=3, help="for each model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            found for path in arguments.models for found in (sorted(path.glob("*.onnx")) if path.is_dir() else [path])
        ]
        for name in arguments.networks:
            paths.append(Path(directory) / f"{name}.onnx")
            onnx.save(NETWORKS[name](), paths[-1])
        overheads = call_overheads(Path(directory), arguments.target)
        print(
            "Microseconds, less each call's overhead:",
            ", ".join(f"{n} {us:.1f}" for n, us in overheads.items()),
        )
        print(f"\n| model | MMAC | {' | '.join(overheads)} | error |\n|---{'|--:' * (len(overheads) + 2)}|")
        ratios = [compare(path, arguments.target, arguments.seconds, overheads) for path in paths]
    mean = statistics.geometric_mean(ratios)
    print(f"\nAgainst the fastest peer: {mean:.2f}x (geometric mean), {min(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()
