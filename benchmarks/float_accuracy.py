"""Compares uncalibrated builds with onnxruntime: CPU targets on test data, and NEURAghe at three input scales."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from networks import resnet18

import alohac

SCALES = (1 / 256, 1, 100)
SCALED_SAMPLES = 50


def outputs_of(run, samples):
    """Each output, as [sample, element]."""
    results = [run(x[None].astype(np.float32)) for x in samples]
    by_output = zip(*(result if isinstance(result, tuple | list) else [result] for result in results), strict=True)
    return [np.reshape(arrays, (len(samples), -1)) for arrays in by_output]


def reference_for(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})


def without_softmax(model):
    if (last := model.graph.node[-1]).op_type == "Softmax":
        last.op_type = "Identity"
        del last.attribute[:]
    return model


def cpu_cells(model, samples):
    expected = outputs_of(reference_for(model), samples)
    for target in ("c", "host"):
        pairs = zip(outputs_of(alohac.compile(model, target=target), samples), expected, strict=True)
        yield f"{max(np.abs(got - wanted).max() / np.ptp(wanted) for got, wanted in pairs):.0e}"


def engine_cells(model, samples):
    build, reference = alohac.compile(model, target="neuraghe"), reference_for(model)
    yield f"{sum(step['macs'] for step in build.manifest['steps'] if step['accelerated']) / build.manifest['macs']:.0%}"
    got, wanted = outputs_of(build, samples)[0], outputs_of(reference, samples)[0]
    yield f"{(got.argmax(axis=1) == wanted.argmax(axis=1)).sum()} of {len(samples)}"
    for scale in SCALES:
        got, wanted = (outputs_of(run, samples[:SCALED_SAMPLES] * float(scale))[0] for run in (build, reference))
        yield f"{np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with MODEL_test.npz or MODEL_sample.npz for each model")
    parser.add_argument("models", nargs="*", type=Path)
    arguments = parser.parse_args()
    print("| model | c | host | MACs on the engine | same top-1 | RMS error, x1/256 | x1 | x100 |")
    print(f"|---{'|--:' * 7}|")
    cases = {"resnet18": (resnet18(), np.random.default_rng(0).standard_normal((2, 3, 224, 224)))}
    for path in arguments.models:
        (data,) = (file for kind in ("test", "sample") for file in arguments.data.glob(f"{path.stem}_{kind}.npz"))
        cases[path.stem] = onnx.load(path), np.load(data)["x"]
    for name, (model, samples) in cases.items():
        cells = [*cpu_cells(model, samples), *engine_cells(without_softmax(model), samples)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
