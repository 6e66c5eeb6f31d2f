"""Top-1 accuracy of each precision beside float's and onnxruntime's own int8, calibrating on MODEL_calib.npz alone."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from float_accuracy import outputs_of, reference_for
from onnxruntime import quantization

import alohac

PRECISIONS = ["q16", "q8w16", "int8", "q8", "int4"]


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def onnxruntime_int8(model, samples, **options):
    """`quantize_static`, per channel."""
    logging.disable(logging.WARNING)
    name = next(info.name for info in model.graph.input if info.name not in {w.name for w in model.graph.initializer})
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model, source := Path(directory) / "float.onnx")
        feeds = Feeds({name: x[None].astype(np.float32)} for x in samples)
        quantization.quantize_static(
            source, path := Path(directory) / "int8.onnx", feeds, **{"per_channel": True} | options
        )
        return onnx.load(path)


def share(steps, key, chosen):
    return sum(step.get(key, 0) for step in steps if chosen(step)) / sum(step.get(key, 0) for step in steps)


def measure(path, data, target, precisions):
    test, calibration = np.load(data / f"{path.stem.removesuffix('_int8')}_test.npz"), data / f"{path.stem}_calib.npz"
    x, labels, model = test["x"], test["y"], onnx.load(path)

    def top1(run):
        return 100 * (outputs_of(run, x)[0].argmax(axis=1) == labels).mean()

    def row(name, run, cells=("",) * 6):
        accuracy = top1(run)
        print(
            f"| {path.stem} | {name} | {accuracy:.2f} | {original - accuracy:.2f} | {' | '.join(cells)} |", flush=True
        )

    def build_row(name, **options):
        start = time.perf_counter()
        build = alohac.compile(path, target=target, **options)
        steps, report = build.manifest["steps"], build.manifest.get("quantization")
        shares = (
            share(steps, "macs", lambda step: step["precision"] == "int8"),
            share(steps, "macs", lambda step: step["precision"] == "float32"),
            share(steps, "weights", lambda step: step.get("weight_bits") == 4),
        )
        guard = (f"{report['loss']:.4f}", "yes" * report["equalized"]) if report else ("", "")
        row(name, build, (*(f"{part:.0%}" for part in shares), *guard, f"{time.perf_counter() - start:.1f}"))

    original = top1(reference_for(model))
    if not calibration.exists():
        return build_row("as it is", io="quantized")
    if "int8" in precisions:
        row("onnxruntime int8", reference_for(onnxruntime_int8(model, np.load(calibration)["x"])))
    for precision in precisions:
        build_row(precision, calibrate=calibration, precision=precision)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with MODEL_calib.npz and MODEL_test.npz for each model")
    parser.add_argument("models", nargs="+", type=Path, help="a MODEL_int8.onnx is compiled as it is")
    parser.add_argument("--target", default="host")
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS)
    arguments = parser.parse_args()
    print(
        "| model | precision | top-1, % | lost | 8-bit MACs | float MACs | 4-bit weights | loss | equalized | seconds |"
    )
    print(f"|---|---{'|--:' * 8}|")
    for path in arguments.models:
        measure(path, arguments.data, arguments.target, arguments.precisions)


if __name__ == "__main__":
    main()
