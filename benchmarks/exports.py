"""Exports models with PyTorch, compiles them as they are, and compares outputs and time with onnxruntime's."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import peers
from latency import fastest_times, worst_error

SEEDED = ("mobilenet_v3", "unet", "detector", "transformer", "bilstm")
PUBLISHED = ("resnet18", "vit_base")
MODELS = [f"{name}-{exporter}" for name in SEEDED + PUBLISHED for exporter in ("dynamo", "torchscript")] + ["minilm"]
ERROR_LIMIT = 1e-4


def export_missing(folder, names, python):
    if missing := [name for name in names if not (folder / f"{name}.json").exists()]:
        subprocess.run([python, Path(__file__).with_name("torch_export.py"), folder, *missing], check=True)


def compare(path, target, seconds):
    """Prints a row, and returns how many times faster alohac is."""
    shapes, samples = json.loads(path.with_suffix(".json").read_text()), np.load(path.with_suffix(".npz"))
    inputs, start = [samples[name][:1] for name in shapes], time.perf_counter()
    ours = peers.ours(path, inputs, reloads=True, target=target, shape=shapes)
    build_seconds, theirs = time.perf_counter() - start, peers.onnxruntime(path, inputs)
    if not (error := worst_error(ours.outputs(), theirs.outputs())) <= ERROR_LIMIT:
        sys.exit(f"{path.stem}: outputs differ from onnxruntime's by {error:.1e} of their range")
    mine, other = (us / 1000 for us in fastest_times({"alohac": ours, "onnxruntime": theirs}, seconds).values())
    print(f"| {path.stem} | {mine:,.2f} | {other:,.2f} | {other / mine:.2f}x | {error:.0e} | {build_seconds:.0f} |")
    return other / mine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where exported models are kept between runs")
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}")
    parser.add_argument("--python", default=sys.executable, help="one that has torch, onnxscript and transformers")
    parser.add_argument("--target", default="host")
    parser.add_argument("--seconds", type=float, default=3, help="for each model")
    arguments = parser.parse_args()
    export_missing(arguments.folder, arguments.models, arguments.python)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"| model | alohac, ms | onnxruntime, ms | speed-up | error | compile and build, s |\n|---{'|--:' * 5}|")
    paths = [arguments.folder / f"{name}.onnx" for name in arguments.models]
    ratios = [compare(path, arguments.target, arguments.seconds) for path in paths]
    print(f"\n{statistics.geometric_mean(ratios):.2f}x (geometric mean), {min(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()
