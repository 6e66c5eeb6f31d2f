"""Times models of scikit-learn and LightGBM against onnxruntime on one thread, and checks their outputs."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import peers
from classical_models import MODELS, trained, without_zip_map
from latency import fastest_times
from onnx_graph import OnnxGraph

import alohac

ROWS = 1000  # that each timing goes through, so that no branch predictor learns the answers


def over_batches(load, run, batches):
    def run_all():
        for batch in batches:
            load[...] = batch
            run()

    return peers.Contender(run_all, run_all)


def times_per_call(path, plain_path, batches, target, seconds):
    """In microseconds, with the seconds of the compile and its manifest."""
    start, x = time.process_time(), batches[0].copy()
    build = alohac.compile(path, target=target, shape={"X": x.shape})
    compile_seconds, theirs = time.process_time() - start, peers.onnxruntime(plain_path, [x])
    for batch in batches:
        x[...] = batch
        for got, wanted in zip(build.native.infer([x], {}), theirs.outputs(), strict=True):
            if not np.abs(got - wanted).max() <= 1e-4 * max(1, np.abs(wanted).max()) * (wanted.dtype.kind == "f"):
                sys.exit(f"{path.stem}: outputs differ from onnxruntime's by {np.abs(got - wanted).max():.1e}")
    contenders = {
        "alohac": over_batches(build.native.inputs[0], build.native.run, batches),
        "onnxruntime": over_batches(x, theirs.run, batches),
    }
    times = np.array(list(fastest_times(contenders, seconds).values())) / len(batches)
    return times, compile_seconds, build.manifest


def batches_of(samples, size):
    rows = samples[np.random.default_rng(0).integers(len(samples), size=max(size, ROWS))]
    return [rows[start : start + size] for start in range(0, len(rows) - size + 1, size)]


def call_overheads(folder, target):
    g = OnnxGraph()
    onnx.save(g.model(g.Relu(g.input(1, 1, name="X"))), path := folder / "relu.onnx")
    return times_per_call(path, path, batches_of(np.ones((1, 1), np.float32), 1), target, 1)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 1000])
    parser.add_argument("--target", default="host")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each model and batch")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        folder, ratios = Path(directory), []
        overheads = call_overheads(folder, arguments.target)
        print("Microseconds for a call, and onnxruntime's time over alohac's. onnxruntime is spared its ZipMap.")
        print("Each time includes the call from Python: {:.2f} for alohac, {:.2f} for onnxruntime.".format(*overheads))
        print("\n| model | batch | alohac | onnxruntime | ratio | less the calls | weight bytes | compile seconds |")
        print(f"|---{'|--:' * 7}|")
        for name, size in itertools.product(arguments.models, arguments.batches):
            model, samples = trained(name)
            onnx.save(model, path := folder / f"{name}.onnx")
            onnx.save(without_zip_map(model), plain_path := folder / "plain.onnx")
            batches = batches_of(samples, size)
            times, seconds, manifest = times_per_call(path, plain_path, batches, arguments.target, arguments.seconds)
            ours, theirs = np.maximum(times - overheads, 0.05)  # less is lost in the noise
            ratios.append(min(theirs / ours, times[1] / times[0]))
            print(
                f"| {name} | {size} | {times[0]:,.1f} | {times[1]:,.1f} | {times[1] / times[0]:.2f}x "
                f"| {theirs / ours:.2f}x | {manifest['weight_bytes']:,} | {seconds:.1f} |",
                flush=True,
            )
    mean = statistics.geometric_mean(ratios)
    print(f"\nBy the lower of the two ratios: {mean:.2f}x (geometric mean), {min(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()
