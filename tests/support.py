"""Compiles models, runs the C under sanitizers, and compares with onnxruntime."""

import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

import alohac
from alohac import running
from alohac.backends.emit.golden import random_inputs
from alohac.backends.registry import find_target
from alohac.backends.targets.x86 import runs_here
from alohac.data.dataset import described_ports
from alohac.ir.architecture import load_architecture
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.ir.types import trimmed
from alohac.verifying import verify_project

WARNINGS = "-Wall -Wextra -Werror"
STRICT = f"-std=c99 -pedantic {WARNINGS}"
CROSS_TARGETS = ["cortex-m4", "cortex-m55", "cortex-a9", "aarch64", "aarch64-dotprod", "riscv64"]
SANITIZED = f"-O0 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all {STRICT}"
PLATFORMS = ["neuraghe", "orlando", "snapdragon", "selene", "arc-mli"]
CPU_TARGETS = ["c", "x86-avx2", "x86-avx512"]


def needs(*programs):
    """Programs, or files by their full paths."""
    for program in programs:
        if not shutil.which(program, mode=os.F_OK):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def needs_cpu(target):
    entry = find_target(target)
    backend = entry.create(target, load_architecture(entry.architecture), "fast")
    if backend.toolchain and not backend.builds_natively:
        needs(*backend.toolchain.packages)
    elif not runs_here(backend.isa):
        pytest.skip(f"this processor cannot run {target}")


def shell(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(folder, *arguments):
    needs("make", "cc")
    return shell("make", "-s", "-C", folder, *arguments)


def inputs_for(model, seed=0, scale=1):
    random = np.random.default_rng(seed)
    arrays = []
    for info in model.graph.input:
        tensor = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.standard_normal([dim.dim_value for dim in tensor.shape.dim])
        values = {"f": values * scale, "i": values * 3, "u": np.abs(values * 3), "b": values > 0}[dtype.kind]
        arrays.append(np.asarray(values).astype(dtype))
    return arrays


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference(model, inputs):
    runtime = session(model)
    return runtime.run(None, {port.name: array for port, array in zip(runtime.get_inputs(), inputs, strict=True)})


def assert_close(outputs, expected, tolerance=1e-4, names=None):
    for index, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        name = names[index] if names else f"output {index}"
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind == "f":
            peak = np.abs(wanted).max(where=np.isfinite(wanted), initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * peak, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def run_c(build, folder, samples, flags=SANITIZED):
    """Passes the self-test, and returns each sample's outputs."""
    build.save(folder)
    types = [port.type for port in described_ports(build.manifest, "outputs")]
    with mock.patch.dict(os.environ, CFLAGS=f"-O2 {WARNINGS}" if "cross" in build.manifest else flags):
        make(folder, "check", "obj/runner")
        return list(running.run_samples(folder, "runner", samples, types))


def check_samples(model, folder, samples, target="c", flags=SANITIZED, tolerance=1e-4, **options):
    needs_cpu(target)
    build, names = alohac.compile(model, target=target, **options), [info.name for info in model.graph.output]
    for sample, outputs in zip(samples, run_c(build, folder, samples, flags), strict=True):
        for port, count in zip(build.manifest["outputs"][len(names) :], outputs[len(names) :], strict=True):
            whole = outputs[at := names.index(port["counts"])]
            outputs[at] = trimmed(whole, port["axis"], count)
            assert np.count_nonzero(whole) == np.count_nonzero(outputs[at]), "entries past the count must be zero"
        assert_close(outputs[: len(names)], reference(model, list(map(np.asarray, sample))), tolerance, names)
    return build


def check_c(model, folder, *arguments, **options):
    """Two samples, so that a first inference that corrupts the second shows."""
    return check_samples(model, folder, [inputs_for(model, seed) for seed in (0, 1)], *arguments, **options)


def samples_for(model, count=20):
    samples = [inputs_for(model, seed) for seed in range(count)]
    return dict(zip((info.name for info in model.graph.input), map(np.stack, zip(*samples, strict=True)), strict=True))


def check_exact(build, folder):
    """The C gives the interpreter's bits, on random inputs and on extreme ones."""
    needs_cpu(build.manifest["target"])
    build.save(folder)
    module = load_module(folder / "source/final.air")
    samples = [random_inputs(module.graph, seed) for seed in (1, 2)]
    limits = [np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype) for x in samples[0]]
    for pick in (lambda x: x > np.inf, lambda x: x < np.inf, lambda x: x > np.median(x)):
        samples.append(
            [np.where(pick(x), at.max, at.min).astype(x.dtype) for x, at in zip(samples[0], limits, strict=True)]
        )
    for sample, outputs in zip(samples, run_c(build, folder, samples), strict=True):
        assert_close(outputs, interpret(module, sample), tolerance=0)


def on_accelerators(target):
    """Options that keep the mapper from leaving a tiny network to a fast CPU."""
    return {"cores": "dsp,gpu"} if target == "snapdragon" else {}


def check_platform(model, folder, target, tolerance=0.01, variables=None, **options):
    """Every step of the C equals the interpreter, whose outputs are near onnxruntime's. Returns the steps."""
    build, inputs = alohac.compile(model, target=target, **on_accelerators(target) | options), inputs_for(model)
    build.save(folder)
    (folder / "source/model.onnx").unlink()
    with mock.patch.dict(os.environ, {"CFLAGS": SANITIZED} | (variables or {})):
        verdict = verify_project(folder, None)
    assert verdict.passed, verdict.lines
    assert_close(interpret(load_module(folder / "source/final.air"), inputs), reference(model, inputs), tolerance)
    return build.manifest["steps"]


def calibrated(model, precision=None):
    """Options that keep the precision as it is named."""
    return {"calibrate": samples_for(model, 12), "precision": precision, "max_loss": 10.0}


def on_cpu(steps):
    """The layers that no accelerator runs."""
    return [step for step in steps if step["macs"] and not step["accelerated"]]


def edited_architecture(target, path, *edits):
    text = find_target(target).architecture.read_text()
    for pattern, new in edits:
        text, count = re.subn(pattern, new, text)
        assert count, pattern
    path.write_text(text)
    return path
