"""Calibrates the models of exports.py with default options, and compares each with its float build and onnxruntime."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import peers
from exports import MODELS
from latency import fastest_times

import alohac

HEADINGS = (
    "integer MACs",
    "8-bit MACs",
    "loss",
    "ms",
    "float, ms",
    "onnxruntime, ms",
    "flash, kB",
    "float, kB",
    "compile, s",
)


def contender(build, inputs):
    return peers.Contender(build.native.run, lambda: build.native.infer(inputs, {}))


def compare(path, target, seconds):
    shapes, samples = json.loads(path.with_suffix(".json").read_text()), np.load(path.with_suffix(".npz"))
    inputs, start = [samples[name][:1] for name in shapes], time.process_time()
    calibrated = alohac.compile(path, target=target, shape=shapes, calibrate=path.with_suffix(".npz"))
    compile_seconds, manifest = time.process_time() - start, calibrated.manifest
    builds = {"calibrated": calibrated, "float": alohac.compile(path, target=target, shape=shapes)}
    contenders = {name: contender(build, inputs) for name, build in builds.items()}
    times = fastest_times(contenders | {"onnxruntime": peers.onnxruntime(path, inputs)}, seconds)
    narrow = sum(step["macs"] for step in manifest["steps"] if step["precision"] == "int8")
    cells = [
        *(f"{macs / manifest['macs']:.0%}" for macs in (manifest["integer_macs"], narrow)),
        f"{manifest['quantization']['loss']:.2g}",
        *(f"{us / 1000:,.2f}" for us in times.values()),
        *(f"{build.manifest['weight_bytes'] / 1000:,.0f}" for build in builds.values()),
        f"{compile_seconds:.0f}",
    ]
    print(f"| {path.stem} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where exports.py has left the models")
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}")
    parser.add_argument("--target", default="host")
    parser.add_argument("--seconds", type=float, default=3, help="for each model")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"| model | {' | '.join(HEADINGS)} |\n|---{'|--:' * len(HEADINGS)}|")
    for name in arguments.models:
        compare(arguments.folder / f"{name}.onnx", arguments.target, arguments.seconds)


if __name__ == "__main__":
    main()
