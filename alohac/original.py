"""Compares a project's outputs with the model that it was compiled from."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from alohac.backends.emit.golden import FLOAT_TOLERANCE, float_tolerance
from alohac.backends.emit.manifest import Manifest
from alohac.comparing import Difference
from alohac.ir.graph import Graph
from alohac.ir.interface import USUAL_MAX_ROUNDS, Interface
from alohac.ir.interpreter import interpret_graph
from alohac.ir.ops import Loop
from alohac.ir.types import F32, I32, Array, is_narrow_float
from alohac.passes.quantize.fidelity import OutputLoss, worst
from alohac.passes.quantize.marks import format_of, is_quantized
from alohac.sources import load_source
from alohac.summary import printable

_ROUNDINGS = 4  # to a narrow float, which a runtime may make between layers
_SAMPLING_MARGIN = 2  # on the guard's budget, which other samples were held to


def _runner(path: Path, imported: Graph) -> tuple[str, Callable[[list[Array]], Sequence[Array]]]:
    """onnxruntime is an independent check, so it is preferred where it is installed and takes the model."""
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # its integer kernels can saturate
        try:
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except (errors.Fail, errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument):
            pass
        else:
            names = [port.name for port in imported.inputs]
            return "onnxruntime", lambda sample: session.run(None, dict(zip(names, sample, strict=True)))
    return "alohac's interpreter, before any pass", lambda sample: interpret_graph(imported, sample)


def _interface(graph: Graph) -> Interface:
    limits = [node.op.limit for node in graph.nodes if isinstance(node.op, Loop)]
    return Interface(
        {port.name: port.value.shape for port in graph.inputs}, max_rounds=max([USUAL_MAX_ROUNDS, *limits])
    )


def _as_compiled(graph: Graph, outputs: Sequence[Any]) -> list[Array]:
    """A runtime's outputs in the project's form: maps as tensors, varying lengths as padding and counts."""
    arrays = [np.array([list(row.values()) for row in y], F32) if isinstance(y, list) else y for y in outputs]
    named = {port.name: at for at, port in enumerate(graph.outputs)}
    for count in graph.outputs[len(outputs) :]:
        y = arrays[at := named[count.counts]]
        arrays[at] = np.pad(
            y, [(0, max(0, a - b)) for a, b in zip(graph.outputs[at].value.shape, y.shape, strict=True)]
        )
        arrays.append(np.array(y.shape[count.axis], I32))
    return arrays


def class_of(label: Array) -> int | None:
    """From a number, or a one-hot vector."""
    is_one_hot = label.size > 1 and label.sum() == label.max() == 1
    return int(label.argmax()) if is_one_hot else label.item() if label.size == 1 else None


class OriginalComparison:
    def __init__(self, path: Path, graph: Graph, manifest: Manifest) -> None:
        self._graph = graph
        self._manifest = manifest
        self._model = load_source(path, _interface(graph)).module.graph
        self._engine, self._run = _runner(path, self._model)
        self._differences = [Difference() for _ in graph.outputs]
        budget = manifest.get("quantization", {}).get("given_max_loss")
        self._losses = [
            OutputLoss(original.value, port.format or format_of(original.value), budget)
            for original, port in zip(self._model.outputs, graph.outputs, strict=True)
        ]
        narrow = {
            y.dtype for node in self._model.nodes for y in (*node.inputs, *node.outputs) if is_narrow_float(y.dtype)
        }
        self._tolerance = max([FLOAT_TOLERANCE, *(_ROUNDINGS * float_tolerance(dtype) for dtype in narrow)])
        self._count = self._labelled = self._right = self._original_right = 0

    def add(self, sample: list[Array], outputs: Sequence[Array], label: Array | None) -> None:
        """Where only the project's inputs are integers, the original gets the real numbers that they stand for."""
        ports = zip(self._graph.inputs, self._model.inputs, sample, strict=True)
        expected = self._run(
            [p.format.dequantize(x) if p.format and x.dtype != own.value.dtype else x for p, own, x in ports]
        )
        expected = _as_compiled(self._graph, expected)
        real = [
            port.format.dequantize(got) if port.format and got.dtype != wanted.dtype else got
            for port, got, wanted in zip(self._graph.outputs, outputs, expected, strict=True)
        ]
        for port, difference, loss, got, wanted in zip(
            self._graph.outputs, self._differences, self._losses, real, expected, strict=True
        ):
            difference.add(got, wanted)
            if port.format and got.dtype.kind != "f":
                got, wanted = port.format.dequantize(got), port.format.dequantize(wanted)
            loss.add(got, wanted)
        self._count += 1
        classes = real[0].size
        if (
            label is not None
            and len(real) == 1
            and classes > 1
            and label.size in (1, classes)
            and label.dtype.kind in "biuf"
        ):
            self._add_accuracy(real[0], expected[0], label)

    def _add_accuracy(self, got: Array, expected: Array, label: Array) -> None:
        if (truth := class_of(label)) is not None:
            self._labelled += 1
            self._right += bool(got.argmax() == truth)
            self._original_right += bool(expected.argmax() == truth)

    def findings(self, real_data: bool) -> Iterator[tuple[bool | None, str]]:
        """Whether each holds, or None where it only informs."""
        calibration = self._manifest.get("quantization")
        is_exact = not (calibration or self._manifest["integer_macs"] or is_quantized(self._model))
        for port, difference, losses in zip(self._graph.outputs, self._differences, self._losses, strict=True):
            loss = worst(losses.parts)
            subject = f"{printable(port.name)!r} against the original model ({self._engine})"
            if is_exact:
                yield (
                    difference.relative <= self._tolerance,
                    f"{subject}: within {difference.relative:.1e} of its range",
                )
            elif calibration and port.name in calibration.get("chosen_outputs", ()):
                yield (
                    None,
                    f"{subject}: {loss.metric} {loss.value:.2g}; near-ties decide it, so the guard judged its scores",
                )
            elif real_data or not (calibration or is_quantized(self._model)):
                budget = loss.budget * (_SAMPLING_MARGIN if calibration else 1)
                agreement = f", the same top-1 on {difference.same_top} of {self._count}" * (port.value.type.size > 1)
                yield loss.value <= budget, f"{subject}: {loss.metric} {loss.value:.2g} (limit {budget:g}){agreement}"
            else:
                yield None, f"{subject}: random samples say nothing of a quantized model's accuracy; add --data"
        if self._labelled == self._count:
            ours, theirs = self._right / self._count, self._original_right / self._count
            yield None, f"top-1 accuracy {ours:.2%}; the original has {theirs:.2%}"
