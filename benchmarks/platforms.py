"""The five platforms on their emulators: checks, top-1 accuracy, and the share of MACs that the accelerators run.

MODELS are ONNX files with NAME_calib.npz and NAME_test.npz in --data, or networks of `networks.py`, which are
calibrated on random samples.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from float_accuracy import outputs_of, reference_for
from networks import LARGE_NETWORKS, NETWORKS

import alohac
from alohac.verifying import verify_project

# The emulator's counters of each platform's main accelerator, and the cores whose work they count.
ACCELERATORS = {
    "neuraghe": ("neudnn_counters", "engine"),
    "orlando": ("orlando_ca_counters", "ca"),
    "snapdragon": ("dsp_counters", "dsp"),
    "selene": ("hlsinf_counters", "hlsinf"),
    "arc-mli": ("mli_counters", "mli"),
}
CROSS_GOALS = {"neuraghe": "check", "snapdragon": "check", "selene": "check", "arc-mli": "all", "orlando": "all"}
RANDOM_SAMPLES, VERIFIED_SAMPLES = 5, 100


def counted_macs(build, sample):
    """Of one inference, by the emulator."""
    symbol, _ = ACCELERATORS[build.manifest["target"]]
    if not hasattr(build.native.library, symbol):
        return 0
    counters = (ctypes.c_uint64 * 4).in_dll(build.native.library, symbol)
    before = counters[1]
    build(sample)
    return counters[1] - before


def passes(folder, *arguments):
    return subprocess.run(["make", "-s", "-j2", "-C", folder, *arguments], stdout=subprocess.DEVNULL).returncode == 0


def checks(build, samples, cross):
    with tempfile.TemporaryDirectory() as directory:
        build.save(folder := Path(directory) / "project")
        np.savez(data := Path(directory) / "samples.npz", x=samples[:VERIFIED_SAMPLES])
        verdict = verify_project(folder, data)
        failures = [line for line in verdict.lines if line.startswith("FAILED")]
        failures += ["make check"] * (not passes(folder, "check"))
        failures += ["CROSS=1"] * (cross and not passes(folder, "CROSS=1", CROSS_GOALS[build.manifest["target"]]))
    return "; ".join(failures) or "ok"


def load(name, data):
    """The model, its calibration samples, and its test samples and labels."""
    if name in (networks := NETWORKS | LARGE_NETWORKS):
        model = networks[name]()
        shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
        samples = np.random.default_rng(0).standard_normal((RANDOM_SAMPLES, *shape), np.float32)
        return model, {"x": samples}, samples[:1], None
    stem = Path(name).stem.removesuffix("_int8")
    calibration, test = (
        next(data.glob(f"{stem}_{kind}.npz"), data / f"{stem}_sample.npz") for kind in ("calib", "test")
    )
    x, y = np.load(test)["x"].astype(np.float32), np.load(test)["y"]
    return onnx.load(name), None if name.endswith("_int8.onnx") else calibration, x, y if len(set(y)) > 1 else None


def measure(name, arguments):
    model, calibration, x, labels = load(name, arguments.data)

    def top1(run):
        return 100 * (outputs_of(run, x)[0].argmax(axis=1) == labels).mean()

    original = None if labels is None else top1(reference_for(model))
    variants = [None] * (calibration is None or not arguments.calibrated) + [calibration] * (calibration is not None)
    for target in arguments.targets:
        for samples in variants:
            cells, start = [Path(name).stem, target, "no" if samples is None else "yes"], time.perf_counter()
            options = {"calibrate": samples, "precision": arguments.precision} if samples is not None else {}
            try:
                build = alohac.compile(model, target=target, arch=arguments.arch, **options)
            except alohac.ConstraintError as error:
                print(f"| {' | '.join(cells)} | {error} |", flush=True)
                continue
            seconds, macs = time.perf_counter() - start, build.manifest["macs"]
            mapped = sum(
                step["macs"] for step in build.manifest["steps"] if step["core"].startswith(ACCELERATORS[target][1])
            )
            cells += [f"{seconds:.1f}", f"{mapped / macs:.1%}", f"{counted_macs(build, x[0]) / macs:.1%}"]
            cells.append("" if labels is None else f"{original - top1(build):.2f}")
            cells.append("" if arguments.no_checks else checks(build, x, arguments.cross))
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODELS")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--targets", nargs="+", default=list(ACCELERATORS))
    parser.add_argument("--arch")
    parser.add_argument("--precision")
    parser.add_argument("--calibrated", action="store_true", help="leave out float models without calibration")
    parser.add_argument("--cross", action="store_true", help="also build for the real processors, and run under QEMU")
    parser.add_argument("--no-checks", action="store_true")
    arguments = parser.parse_args()
    print("| model | target | calibrated | compile, s | MACs mapped | MACs counted | top-1 lost | checks |")
    print(f"|---|---|---{'|--:' * 4}|---|")
    for name in arguments.models:
        measure(name, arguments)


if __name__ == "__main__":
    main()
