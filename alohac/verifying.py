"""Checks a saved project: each step of the C against the interpreter, and the outputs against the original model."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from alohac import folder, toolchain
from alohac.backends.emit.golden import float_tolerance, random_inputs
from alohac.backends.emit.program import traced_parts
from alohac.comparing import Difference
from alohac.data.states import samples_for
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.interpreter import evaluate_node
from alohac.ir.module import Module
from alohac.ir.ops import Map, Sort, Suppress
from alohac.ir.text.parser import load_module
from alohac.ir.types import Array, computed_as
from alohac.original import OriginalComparison
from alohac.running import run_samples
from alohac.summary import printable

_RANDOM_SAMPLES = 4
_TRACE_BYTES = 64 * 2**20  # on disk at a time


@dataclass
class Verdict:
    passed: bool = True
    lines: list[str] = field(default_factory=list)

    def add(self, holds: bool | None, text: str) -> None:
        self.passed &= holds is not False
        self.lines.append(f"{ {True: 'ok', False: 'FAILED', None: ''}[holds]:<8}{text}")


def _traces(
    project: Path, module: Module, samples: Iterable[list[Array]]
) -> Iterator[tuple[dict[Value, Array], list[Array]]]:
    """For each sample, the inputs and every step's results as the C had them, and then its outputs."""
    graph, parts = module.graph, traced_parts(module.scheduled)
    types = [value.type.with_shape((count,)) for value, count in parts] + [port.value.type for port in graph.outputs]
    remaining, size = iter(samples), max(1, _TRACE_BYTES // max(1, sum(tensor.nbytes for tensor in types)))
    while batch := list(itertools.islice(remaining, size)):
        for sample, results in zip(batch, run_samples(project, "tracer", batch, types), strict=True):
            given = {port.value: array for port, array in zip(graph.inputs, sample, strict=True)}
            pieces = defaultdict(list)
            for (value, _), piece in zip(parts, results, strict=False):
                pieces[value].append(piece)
            yield given | {v: np.concatenate(own).reshape(v.shape) for v, own in pieces.items()}, results[len(parts) :]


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
    if computed_as(value.dtype).kind == "f":
        return difference.relative <= float_tolerance(value.dtype)
    dtypes = [operand.dtype for operand in node.inputs]
    inner = [term.infer(dtypes) for term in node.op.expr.walk()] if isinstance(node.op, Map) else []
    rounds_floats = value.dtype.kind != "b" and any(dtype.kind == "f" for dtype in dtypes + inner)
    rounds_floats &= not isinstance(node.op, Sort | Suppress)  # whose integers are positions
    return difference.largest <= rounds_floats


def _judge_steps(module: Module, differences: dict[Value, Difference], verdict: Verdict) -> None:
    runs = module.scheduled.nodes.values()
    for number, run in enumerate(runs):
        for value in run.node.outputs:
            if not _step_holds(run.node, value, difference := differences[value]):
                where = f"step {number} ({run.node.op.name} {printable(run.node.label)!r})"
                by = f"by {difference.largest:.3g}, where values reach {difference.peak:.3g}"
                return verdict.add(False, f"C first differs from the interpreter at {where}: {by}")
    floats = [difference.relative for value, difference in differences.items() if computed_as(value.dtype).kind == "f"]
    exact = sum(
        not difference.largest for value, difference in differences.items() if computed_as(value.dtype).kind != "f"
    )
    details = [f"floats within {max(floats):.1e} of their range"] if floats else []
    details += [f"{exact} integer result(s) bit for bit"] if exact else []
    return verdict.add(True, f"C matches the interpreter at all {len(runs)} steps: {', '.join(details)}")


def verify_project(project: Path, data: Path | None) -> Verdict:
    manifest = folder.read_manifest(project)
    module = load_module(project / folder.SOURCE / folder.FINAL_IR)
    graph, path = module.graph, project / folder.SOURCE / folder.ORIGINAL
    dataset = samples_for(graph, data) if data else None
    samples = dataset or [random_inputs(graph, seed) for seed in range(_RANDOM_SAMPLES)]
    steps = {value: Difference() for value, _ in traced_parts(module.scheduled)}
    with toolchain.built_copy(project, "obj/tracer") as copy:
        original = OriginalComparison(path, graph, manifest) if path.exists() else None
        for index, (arrays, results) in enumerate(_traces(copy, module, samples)):
            _compare_steps(graph, arrays, steps)
            if original:
                label = np.asarray(dataset.labels[index]) if dataset and dataset.labels is not None else None
                original.add([arrays[port.value] for port in graph.inputs], results, label)

    verdict = Verdict(lines=[f"{len(samples)} {'sample(s)' if data else 'random samples'}"])
    _judge_steps(module, steps, verdict)
    if original is None:
        verdict.add(None, "there is no original model to compare with, because the compile began from IR")
    for finding in original.findings(data is not None) if original else ():
        verdict.add(*finding)
    return verdict
