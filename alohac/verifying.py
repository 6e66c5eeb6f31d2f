"""Checks a saved project: each step of the C against the interpreter, and the outputs against the original model."""

import importlib.util
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from alohac import folder, toolchain
from alohac.backends.emit.golden import FLOAT_TOLERANCE, finite_peak, random_inputs
from alohac.backends.emit.program import traced_values
from alohac.data import load_data
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.interpreter import evaluate_node, interpret_graph
from alohac.ir.module import Module
from alohac.ir.text.parser import load_module
from alohac.ir.types import Array
from alohac.running import run_samples
from alohac.sources import load_source
from alohac.summary import printable

_RANDOM_SAMPLES = 4
_TRACE_BYTES = 64 * 2**20  # on disk at a time
_REDUCED_PRECISION_RMS = 0.03


@dataclass
class Difference:
    """Between two streams of tensors."""

    largest: float = 0.0
    peak: float = 0.0
    noise: float = 0.0
    signal: float = 0.0
    same_top: int = 0

    def add(self, got: Array, expected: Array) -> None:
        wide = expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            equal = (got == expected) | ((got != got) & (expected != expected))
            errors = np.where(equal, 0, np.nan_to_num(np.abs(got - wide), nan=np.inf, posinf=np.inf))
        # Two 64-bit integers can differ and still be the same float.
        self.largest = max(self.largest, float(errors.max()), float(got.dtype.kind != "f" and not equal.all()))
        self.peak = max(self.peak, finite_peak(wide))
        self.noise += float(np.square(errors).sum())
        self.signal += float(np.square(wide).sum(where=np.isfinite(wide)))
        self.same_top += bool(got.argmax() == expected.argmax())

    @property
    def relative(self) -> float:
        return self.largest / max(self.peak, 1e-30)

    @property
    def rms(self) -> float:
        return float(np.sqrt(self.noise / max(self.signal, 1e-60)))


@dataclass
class Verdict:
    passed: bool = True
    lines: list[str] = field(default_factory=list)

    def add(self, holds: bool, text: str) -> None:
        self.passed &= holds
        self.lines.append(f"{'ok    ' if holds else 'FAILED'}  {text}")


def _original_model(path: Path, graph: Graph) -> tuple[str, Callable[[list[Array]], Sequence[Array]]]:
    """onnxruntime is an independent check, so it is preferred where it is installed and takes the model."""
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        try:
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except (errors.Fail, errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument):
            pass
        else:
            names = [port.name for port in graph.inputs]
            return "onnxruntime", lambda sample: session.run(None, dict(zip(names, sample, strict=True)))
    imported = load_source(path, {port.name: port.value.shape for port in graph.inputs}).module.graph
    return "alohac's interpreter, before any pass", lambda sample: interpret_graph(imported, sample)


def _traces(
    tracer: Path, module: Module, samples: Iterable[list[Array]]
) -> Iterator[tuple[dict[Value, Array], list[Array]]]:
    """For each sample, the inputs and every step's results as the C had them, and then its outputs."""
    graph, values = module.graph, list(traced_values(module.scheduled))
    types = [value.type for value in values] + [port.value.type for port in graph.outputs]
    remaining, size = iter(samples), max(1, _TRACE_BYTES // sum(tensor.nbytes for tensor in types))
    while batch := list(itertools.islice(remaining, size)):
        for sample, results in zip(batch, run_samples(tracer, batch, types), strict=True):
            given = {port.value: array for port, array in zip(graph.inputs, sample, strict=True)}
            yield given | dict(zip(values, results, strict=False)), results[len(values) :]


def _compare_steps(graph: Graph, arrays: dict[Value, Array], differences: dict[Value, Difference]) -> None:
    """Each step starts from the C's own operands, so an error is blamed on the step that makes it."""
    for node in graph.nodes:
        expected = evaluate_node(node, [value.array if value.is_constant else arrays[value] for value in node.inputs])
        for value, array in zip(node.outputs, expected, strict=True):
            if value in differences:
                differences[value].add(arrays[value], array)
            else:
                arrays[value] = array


def _step_holds(node: Node, value: Value, difference: Difference) -> bool:
    if value.dtype.kind == "f":
        return difference.relative <= FLOAT_TOLERANCE
    rounds_floats = value.dtype.kind != "b" and any(operand.dtype.kind == "f" for operand in node.inputs)
    return difference.largest <= rounds_floats


def _judge_steps(module: Module, differences: dict[Value, Difference], verdict: Verdict) -> None:
    runs = module.scheduled.runs
    for number, run in enumerate(runs):
        for value in run.node.outputs:
            if not _step_holds(run.node, value, difference := differences[value]):
                where = f"step {number} ({run.node.op.name} {printable(run.node.label)!r})"
                by = f"by {difference.largest:.3g}, where values reach {difference.peak:.3g}"
                return verdict.add(False, f"C first differs from the interpreter at {where}: {by}")
    floats = [difference.relative for value, difference in differences.items() if value.dtype.kind == "f"]
    exact = sum(not difference.largest for value, difference in differences.items() if value.dtype.kind != "f")
    details = [f"floats within {max(floats):.1e} of their range"] if floats else []
    details += [f"{exact} integer result(s) bit for bit"] if exact else []
    return verdict.add(True, f"C matches the interpreter at all {len(runs)} steps: {', '.join(details)}")


def verify_project(project: Path, data: Path | None) -> Verdict:
    manifest = folder.read_manifest(project)
    module = load_module(project / folder.SOURCE / folder.FINAL_IR)
    graph, original_path = module.graph, project / folder.SOURCE / folder.ORIGINAL
    samples: Sequence[list[Array]] | Iterable[list[Array]]
    if data:
        samples = load_data(data, {port.name: port.value.type for port in graph.inputs})
    else:
        samples = [random_inputs(graph, seed) for seed in range(_RANDOM_SAMPLES)]
    steps = {value: Difference() for value in traced_values(module.scheduled)}
    outputs, count = [Difference() for _ in graph.outputs], 0
    with toolchain.built_copy(project, "obj/tracer") as copy:
        engine, original = _original_model(original_path, graph) if original_path.exists() else ("", None)
        for arrays, results in _traces(copy / "obj/tracer", module, samples):
            count += 1
            _compare_steps(graph, arrays, steps)
            if original:
                expected = original([arrays[port.value] for port in graph.inputs])
                for difference, got, wanted in zip(outputs, results, expected, strict=True):
                    difference.add(got, wanted)

    verdict = Verdict(lines=[f"{count} {'sample(s)' if data else 'random samples'}"])
    _judge_steps(module, steps, verdict)
    if original is None:
        verdict.lines.append("        there is no original model to compare with, because the compile began from IR")
        return verdict
    reduced = any(step["macs"] and step["precision"] != "float32" for step in manifest["steps"])
    for port, difference in zip(graph.outputs, outputs, strict=True):
        text = f"{printable(port.name)!r} against the original model ({engine}): "
        if reduced:
            text += f"{difference.rms:.2%} RMS error, the same top-1 on {difference.same_top} of {count}"
            verdict.add(difference.rms <= _REDUCED_PRECISION_RMS, text)
        else:
            verdict.add(difference.relative <= FLOAT_TOLERANCE, f"{text}within {difference.relative:.1e} of its range")
    return verdict
