"""Compares the generated kernels' predicted instructions with QEMU's count, or fits their prices to that count."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from instructions import portable_build
from onnx_graph import OnnxGraph

import alohac
from alohac.backends.kernels.costs import PRICES
from alohac.ir.text.parser import load_module
from alohac.passes.quantize.marks import is_quantized
from alohac.settings import backend_of
from alohac.sources import load_source

# `c@TARGET` is the portable target on that target's processor, and `hvx` the Snapdragon's DSP.
FITTED = ["cortex-a9", "aarch64", "hvx", "c@selene", "cortex-m4", "cortex-m55", "aarch64-dotprod", "riscv64"]
FITTED += ["c@cortex-m4"]
PRICED_AS = {"c@cortex-m4": "scalar-arm"}
PRECISIONS = ["float32", "int8", "q16"]
_PACKETS = "dsp_counters.cycles += reply[1];"
_MAX_MACS = 3_000_000  # of a synthetic layer
_NETWORKS = ["speed"] * 3 + ["flash", "speed"]  # compact tiles tell the prices of loads and products apart
_PULL = 0.005
_FLOOR = 0.2  # of the default price: where terms always occur together, least squares would make one of them free


def _pick(g, *choices):
    return choices[g.random.integers(len(choices))]


def _activated(g, x):
    kind = _pick(g, *["Relu"] * 6, "Clip", "Identity", "Identity", "LeakyRelu", "Sigmoid")
    return g.Clip(x, 0.0, 6.0) if kind == "Clip" else getattr(g, kind)(x)


def _image_layers(g, kinds):
    channels, size = _pick(g, 1, 3, 3, 8), _pick(g, 14, 20, 27, 36, 44)
    x = g.input(1, channels, size, size)
    for kind in kinds:
        stride = _pick(g, 1, 1, 2) if size > 6 else 1
        if kind in ("conv", "pointwise"):
            taps, stride = (_pick(g, 3, 3, 3, 5, 2), stride) if kind == "conv" else (1, _pick(g, 1, 1, stride))
            pad = taps // 2 if size < 8 else _pick(g, taps // 2, taps // 2, 0)
            size = (size + 2 * pad - taps) // stride + 1
            fitting = [n for n in (10, 16, 24, 32, 40, 64, 96, 128) if n * channels * (size * taps) ** 2 < _MAX_MACS]
            outputs = _pick(g, 8, *fitting)
            x, channels = _activated(g, g.conv(x, channels, outputs, taps, stride, pads=[pad] * 4)), outputs
        elif kind == "depthwise":
            x = g.Relu(g.conv(x, channels, channels, _pick(g, 3, 3, 3, 5), stride, channels))
            size = (size - 1) // stride + 1
        elif kind == "residual":
            x = g.Relu(g.Add(x, g.conv(x, channels, channels, 3 if channels * size < 600 else 1)))
        elif kind == "pool":
            taps = _pick(g, 2, 3)
            pool = _pick(g, g.MaxPool, g.AveragePool)
            x = pool(x, kernel_shape=[taps] * 2, strides=[2, 2], pads=[taps - 2] * 4)
            size = (size + taps - 4) // 2 + 1
        elif kind == "concat":
            x, channels = g.Concat(x, g.Mul(x, g.Tanh(x)), axis=1), 2 * channels
        elif kind == "gate":
            x = g.Mul(x, g.Sigmoid(g.GlobalAveragePool(x)))
    return x, channels


def _dense_layers(g, x, inputs, count):
    for _ in range(count):
        outputs = _pick(g, 12, 30, 64, 100, 160, 256)
        x, inputs = _activated(g, g.dense(x, inputs, outputs)), outputs
    return x


def _recurrent_layer(g, name, gates):
    width, units = _pick(g, 8, 13, 24, 40), _pick(g, 20, 32, 48, 80)
    weights = [g.normal(1, gates * units, size, scale=size**-0.5) for size in (width, units)]
    attributes = {"linear_before_reset": _pick(g, 0, 1)} if name == "GRU" else {}
    x, bias = g.input(_pick(g, 5, 12), 1, width), g.normal(1, 2 * gates * units, scale=0.3)
    return getattr(g, name)(x, *weights, bias, hidden_size=units, outputs=2, **attributes)[_pick(g, 0, 1)]


def synthetic_network(seed):
    """Independent chains of random layers, so that one build gives many counts."""
    g, outputs = OnnxGraph(seed), []
    for kinds in (
        "conv depthwise pointwise depthwise pointwise pool residual depthwise pointwise",
        "conv residual pool conv concat pointwise conv",
        "conv conv gate pointwise depthwise conv",
    ):
        x, channels = _image_layers(g, kinds.split())
        outputs.append(_dense_layers(g, g.Flatten(g.GlobalAveragePool(x)), channels, 1))
    rows, width = _pick(g, 6, 16), _pick(g, 20, 48)
    table = _dense_layers(g, g.input(rows, width), width, 1)
    return g.model(
        g.Softmax(g.Concat(*outputs, axis=1)),
        _dense_layers(g, g.input(1, 300), 300, 3),
        g.Transpose(g.Gather(g.Softmax(table), g.random.integers(rows, size=9))),
        _recurrent_layer(g, "LSTM", 4),
        _recurrent_layer(g, *_pick(g, ("GRU", 3), ("GRU", 3), ("RNN", 1))),
    )


def assorted_network():
    """What the chains lack: conversions, products of two computed tensors, and reductions along rows."""
    g = OnnxGraph()
    x, image = g.dense(g.input(40, 24), 24, 48), g.Relu(g.conv(g.input(1, 4, 18, 18), 4, 24, 3))
    attended = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(g.dense(x, 48, 48)))), x)
    return g.model(
        g.LayerNormalization(attended, g.normal(48), g.normal(48)),
        g.Cast(g.Mul(g.input(50, 64), 9.0), to=onnx.TensorProto.INT32),
        g.Mul(g.Cast(g.input(50, 64, dtype=np.int32), to=onnx.TensorProto.FLOAT), 0.1),
        g.Round(g.input(50, 64)),
        g.Resize(image, "", np.array([1, 1, 2, 2], np.float32)),
    )


def _compiled(model, target, precision, optimize):
    """The values of the calibration data hardly matter to a count, so they are random."""
    options = {"optimize": optimize} | ({} if precision == "float32" else {"io": "quantized"})
    if precision not in ("float32", "quantized"):
        ports, random = load_source(model).module.graph.inputs, np.random.default_rng(0)
        samples = {port.name: random.standard_normal((4, *port.value.shape), np.float32) for port in ports}
        options |= {"precision": precision, "calibrate": samples, "max_loss": 10.0}
    if target.startswith("c@"):
        return portable_build(model, target.removeprefix("c@"), options)
    options |= {"target": "snapdragon", "cores": "dsp"} if target == "hvx" else {"target": target}
    return alohac.compile(model, **options)


def _count(folder, target):
    """Of each step, or of each of the DSP's, whose emulator is made to print them."""
    (folder / "duration").write_bytes(bytes(8))
    goal, prefix, emulator = ["count-tracer"], "step", folder / "runtime/dsp_emulator.c"
    if target == "hvx":
        if not emulator.exists():
            return []
        emulator.write_text(emulator.read_text().replace(_PACKETS, r'dprintf(1, "job%u %u\n", method, reply[1]);'))
        goal, prefix = ["CROSS=1", "start-runner"], "job"
    lines = subprocess.check_output(["make", "-s", "-C", folder, *goal], text=True).splitlines()
    return list(map(int, dict(line.split() for line in lines if line.startswith(prefix)).values()))


def counted_runs(model, target, precision, folder, optimize="speed"):
    """The kernel, the node and the count of each run. A `folder` that has the counts is reused."""
    if not (counts := folder / "counts.json").exists():
        _compiled(model, target, precision, optimize).save(folder)
        counts.write_text(json.dumps(_count(folder, target)))
    module = load_module(folder / "source/final.air")
    backend = backend_of(module)
    runs = [run for run in module.scheduled.runs if target != "hvx" or backend.is_accelerated(run)]
    pairs = zip(runs, json.loads(counts.read_text()), strict=True)
    return [(backend.kernel(run), run, count) for run, count in pairs]


def predicted(kernel, run, target=None):
    whole = kernel.work(run.node).price(PRICED_AS[target]) if target in PRICED_AS else kernel.cycles(run.node)
    return whole * run.share


def fitted_prices(runs):
    """Least squares of the relative errors. A weak pull to the default settles terms that the runs leave open."""
    works = [getattr(kernel, "inner", kernel).work(run.node) for kernel, run, _ in runs]
    terms = np.array([[work.get(term, 0) for term in PRICES] for work in works])
    counts, default = np.array([count for *_, count in runs], float), np.array([row[0] for row in PRICES.values()])
    # Small steps matter little to a sum, and a step that the model cannot explain should not drag the others.
    typical = np.sqrt(counts.mean() * np.median(counts))
    importance, pull = np.minimum(1, np.sqrt(counts / typical)), _PULL / np.maximum(default, 1)
    prices, trust = default.copy(), 1
    for _ in range(8):
        weights = importance * trust / np.maximum(counts, 1)
        system = np.vstack([terms * weights[:, None], np.diag(pull)])
        gram, wanted = system.T @ system, system.T @ np.concatenate([counts * weights, default * pull])
        for at in list(range(len(prices))) * 200:  # coordinate descent, which can keep to a floor
            prices[at] = max(_FLOOR * default[at], prices[at] + (wanted[at] - gram[at] @ prices) / gram[at, at])
        trust = (1 + (5 * (terms @ prices / np.maximum(counts, 1) - 1)) ** 2) ** -0.25
    return prices


def print_prices(targets, cache):
    builds = [("assorted", assorted_network(), "float32", "speed")]
    for seed, optimize in enumerate(_NETWORKS):
        builds += [(f"synthetic{seed}", synthetic_network(seed), precision, optimize) for precision in PRECISIONS]
    columns = {"default": [row[0] for row in PRICES.values()]}
    for target in targets:
        runs = [
            counted
            for name, model, precision, optimize in builds
            if (target, precision) != ("hvx", "float32")
            for counted in counted_runs(model, target, precision, cache / f"{name}-{target}-{precision}", optimize)
        ]
        name = next(getattr(kernel, "inner", kernel).isa.name for kernel, run, _ in runs if run.node.macs)
        columns[PRICED_AS.get(target, name)] = fitted_prices(runs)
    print(f"COLUMNS = {json.dumps(list(columns)).replace('[', '(').replace(']', ')')}")
    print("PRICES: dict[str, tuple[float, ...]] = {")
    for term, *prices in zip(PRICES, *columns.values(), strict=True):
        cells = ", ".join(f"{round(price, 2 if price < 10 else 0):5g}" for price in prices)
        print(f"    {json.dumps(term) + ':':19}({cells}),")
    print("}")


def print_errors(models, targets, precision, cache):
    print("| model | precision | target | predicted | counted | error |\n|---|---|---|--:|--:|--:|")
    for path in models:
        used = "quantized" if is_quantized(load_source(path).module.graph) else precision
        for target in targets:
            if target == "hvx" and used == "float32":
                continue
            if runs := counted_runs(path, target, used, cache / f"{path.stem}-{target}-{used}"):
                guess, count = sum(predicted(kernel, run, target) for kernel, run, _ in runs), sum(n for *_, n in runs)
                cells = f"{guess:,.0f} | {count:,} | {guess / count - 1:+.1%}"
                print(f"| {path.stem} | {used} | {target} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--fit", action="store_true", help="print the table of backends/kernels/costs.py")
    parser.add_argument("--targets", nargs="+", default=FITTED, help="also hvx, and c@TARGET for `c` on that processor")
    parser.add_argument("--precision", default="float32", help="of the models that are not quantized")
    parser.add_argument("--cache", type=Path, help="keeps builds and counts; empty it when the generated C changes")
    arguments = parser.parse_args()
    if not (arguments.fit or arguments.models):
        parser.error("give models, or --fit")
    with tempfile.TemporaryDirectory() as directory:
        cache = arguments.cache or Path(directory)
        if arguments.fit:
            print_prices(arguments.targets, cache)
        if arguments.models:
            print_errors(arguments.models, arguments.targets, arguments.precision, cache)


if __name__ == "__main__":
    main()
