"""Times alohac and the installed runtimes in turns, each at its best, checks their outputs, and prints ratios.

Beside MODEL.onnx there may be MODEL.json with input shapes, MODEL.npz with samples by input, and MODEL.tflite.
"""

import argparse
import json
import logging
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import peers
import processor
from networks import NETWORKS
from onnx_forms import write_int8
from onnx_graph import OnnxGraph

from alohac.backends.emit.golden import random_inputs
from alohac.ir.interface import Interface
from alohac.passes.quantize.marks import is_quantized
from alohac.sources import load_source

TURN_SECONDS = 0.02
QUANTIZED_LIMIT = 0.25  # runtimes round differently, and each layer amplifies a step's difference
FLOAT_LIMITS = {"alohac": 1e-4, "peer": 1e-3}
TYPES = ("float32", "int8")


def wait_for_idle_threads():
    """A runtime's threads spin for a while after its last call, and would take cores from the next one."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.001:
            return
    sys.exit("some runtime's threads never sleep, so the others cannot be timed")


def fastest_times(contenders, seconds, threads=1):
    """Short turns, so that a busy moment of the machine hits all alike. In microseconds."""
    best = dict.fromkeys(contenders, np.inf)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or np.inf in best.values():
        for name, contender in contenders.items():
            if threads > 1:
                wait_for_idle_threads()
            contender.outputs()  # warms the caches, wakes the threads, and restores an input that a run overwrote
            turn_end = time.perf_counter() + TURN_SECONDS * (5 if threads > 1 else 1)
            while (start := time.perf_counter()) < turn_end:
                contender.run()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e6)
    return best


def worst_error(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return max(float(np.abs(got.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max()) for got, wanted in pairs)


def number_type(path):
    operators = " ".join(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)
    return "int8" if any(word in operators for word in ("uantize", "QLinear", "Integer")) else "float32"


@dataclass
class Result:
    number_type: str
    is_recurrent: bool
    ratio: float  # the fastest peer's time over alohac's


class Comparison:
    def __init__(self, arguments, folder):
        self.target, self.threads, self.seconds = arguments.target, arguments.threads, arguments.seconds
        self.notes, self.results, self.peaks = [], [], {}
        self.peak_loops = processor.peak_loops(self.target == "x86-avx2")
        g = OnnxGraph()
        onnx.save(g.model(g.Relu(g.input(1, 1))), path := folder / "relu.onnx")
        self.overheads = fastest_times(self.contenders(path)[1], 0.5, self.threads)
        self.notes.clear()

    def load(self, path):
        """The job, and alohac's contender."""
        shapes = json.loads(beside.read_text()) if (beside := path.with_suffix(".json")).exists() else {}
        graph = load_source(path, Interface(shapes)).module.graph
        samples = np.load(beside) if (beside := path.with_suffix(".npz")).exists() else {}
        inputs = [
            samples[port.name][:1].astype(x.dtype).reshape(x.shape) if port.name in samples else x
            for port, x in zip(graph.inputs, random_inputs(graph), strict=True)
        ]
        options = {"target": self.target, "shape": shapes, "io": "quantized" if is_quantized(graph) else "model"}
        has_indices = any(x.dtype.kind != "f" for x in inputs)
        return peers.Job(path, graph, inputs, self.threads), peers.ours(
            path, inputs, has_indices, threads=self.threads, **options
        )

    def best_form(self, peer, job, expected, limit):
        """The fastest of a peer's ways to run a model that give the right outputs, or None."""
        right, errors, dropped = {}, {}, {}
        for form, set_up in peers.installed()[peer](job).items():
            try:
                contender = set_up()
                errors[form] = worst_error(contender.outputs(), expected)
            except Exception as error:  # each runtime has exceptions of its own
                dropped[form] = f"not run, because {' '.join(str(error).split())[:160]}"
                continue
            if errors[form] <= limit:
                right[form] = contender
            else:
                dropped[form] = f"wrong by {errors[form]:.2g}"
        notes = [f"{form or 'the file'}: {reason}" for form, reason in dropped.items()]
        times = fastest_times(right, self.seconds / 3, self.threads) if len(right) > 1 else dict.fromkeys(right, 0)
        best = min(times, key=times.get, default=None)
        if best:
            notes.insert(0, "; ".join(filter(None, [f"**{best}**, error {errors[best]:.0e}", right[best].remark])))
        self.notes += [f"| {job.path.stem} | {peer} | {'. '.join(notes)} |"] * bool(notes)
        return right.get(best)

    def contenders(self, path):
        """The model's graph, the contenders, and alohac's error."""
        job, ours = self.load(path)
        # Unoptimized, onnxruntime computes a QDQ file in float, where nothing saturates.
        expected = [np.asarray(y, np.float64) for y in peers.onnxruntime(path, job.inputs, optimizes=False).outputs()]
        limits = FLOAT_LIMITS if number_type(path) == "float32" else dict.fromkeys(FLOAT_LIMITS, QUANTIZED_LIMIT)
        if not (error := worst_error(ours.outputs(), expected)) <= limits["alohac"]:
            sys.exit(f"{path.stem}: alohac's outputs differ from onnxruntime's by {error:.1e} of their range")
        found = {peer: self.best_form(peer, job, expected, limits["peer"]) for peer in peers.installed()}
        return job.graph, {"alohac": ours} | {peer: best for peer, best in found.items() if best}, error

    def row(self, path):
        (graph, contenders, error), kind = self.contenders(path), number_type(path)
        loop = self.peak_loops.get(kind)
        peak = {"peak": peers.Contender(loop, loop)} if loop else {}
        gross = fastest_times(contenders | peak, self.seconds, self.threads)
        times = {name: gross[name] - self.overheads[name] for name in contenders}
        ours, share = times.pop("alohac"), ""
        if loop:
            self.peaks.setdefault(kind, []).append(macs_per_us := loop() / gross["peak"])
            share = f"{graph.macs / ours / macs_per_us / self.threads:.0%}"
        cells = [f"{times[n]:,.1f} ({times[n] / ours:.2f}x)" if n in times else "" for n in peers.installed()]
        if times:
            is_recurrent = any(node.op.name == "recurrent" for node in graph.nodes)
            self.results.append(Result(kind, is_recurrent, min(times.values()) / ours))
        return f"| {path.stem} | {graph.macs / 1e6:,.2f} | {ours:,.1f} | {share} | {' | '.join(cells)} | {error:.0e} |"

    def summary(self, kind):
        results = [result for result in self.results if result.number_type == kind]
        ratios, others = [r.ratio for r in results], [r.ratio for r in results if not r.is_recurrent]
        means = [f"{statistics.geometric_mean(some):.2f}x" if some else "" for some in (ratios, others)]
        peak = f"{statistics.median(self.peaks[kind]) / 1000:.0f}" if kind in self.peaks else ""
        return f"| {kind} | {len(ratios)} | {' | '.join(means)} | {min(ratios):.2f}x | {peak} |"

    def report(self, paths):
        overheads = ", ".join(f"{name} {us:.1f}" for name, us in self.overheads.items())
        print(f"Microseconds on {self.threads} thread(s) for {self.target}, less each call's overhead: {overheads}")
        print_heading("model", "MMAC", "alohac", "of peak", *peers.installed(), "error")
        for path in sorted(paths, key=number_type):
            print(self.row(path))
        print("\nAgainst the fastest peer of each model:")
        print_heading("type", "models", "geometric mean", "without recurrent ones", "worst", "peak of a core, GMAC/s")
        for kind in sorted({result.number_type for result in self.results}):
            print(self.summary(kind))
        print("\n| model | peer | the form that was timed, and those that were dropped |\n|---|---|---|")
        print(*self.notes, sep="\n")


def print_heading(*names):
    print(f"\n| {' | '.join(names)} |\n|---{'|--:' * (len(names) - 1)}|")


def built_in_paths(names, types, folder):
    paths = []
    for name in names:
        onnx.save(NETWORKS[name](), source := folder / f"{name}.onnx")
        paths.append(source)
        if "int8" in types:
            write_int8(source, path := folder / f"{name}_int8.onnx")
            paths.append(path)
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files, or folders of them")
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=NETWORKS, help="built-in networks")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES, help="leaves out models of the other")
    parser.add_argument("--target", default="host", help="x86-avx2 holds the peers to AVX2 too")
    parser.add_argument("--threads", type=int, default=1, help="for every runtime")
    parser.add_argument("--seconds", type=float, default=3, help="for each model, once each peer's form is chosen")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    logging.disable(logging.WARNING)  # the advice of onnxruntime's quantizer
    if arguments.target == "x86-avx2":
        partly = "Only OpenVINO is held to AVX2. onnxruntime and LiteRT cannot be, since CPUID cannot be masked here."
        print("Every peer is held to AVX2, by masking CPUID." if processor.hold_to_avx2() else partly)
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            found for path in arguments.models for found in (sorted(path.glob("*.onnx")) if path.is_dir() else [path])
        ]
        paths += built_in_paths(arguments.networks, arguments.types, Path(directory))
        Comparison(arguments, Path(directory)).report([path for path in paths if number_type(path) in arguments.types])


if __name__ == "__main__":
    main()
