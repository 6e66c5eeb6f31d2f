"""Runs ONNX's node test cases through the generated C, many to a project, and prints how they end."""

import argparse
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import alohac
from alohac.backends.emit.project import MAX_PORTS
from alohac.ir.graph import Graph
from alohac.ir.module import Module
from alohac.ir.onnx_import.context import STRUCTURAL
from alohac.ir.onnx_import.definitions import full_name
from alohac.ir.onnx_import.lowering import LOWERINGS, numpy_dtype
from alohac.ir.storage import STORAGE
from alohac.onnx_backend import named_inputs, specialised

PASSED, EXACT, REFUSED, WRONG, CRASHED = "passed", "exact", "refused", "WRONG", "CRASHED"
CASES_PER_TASK = 100
TABLE = Path(__file__).parent.parent / "docs/operators.md"


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def is_plain(case):
    """Whether it only has tensors of the usual numeric types, and does no training."""
    graph = case.model.graph
    try:
        dtypes = [numpy_dtype(info.type.tensor_type.elem_type) for info in (*graph.input, *graph.output)]
    except alohac.InputError:
        return False
    is_narrow = any(dtype in STORAGE and dtype.itemsize == 1 for dtype in dtypes)
    return not is_narrow and not any("training" in node.domain for node in graph.node)


def _unexpanded(case):
    """An expanded case has a function body in place of its operator."""
    return all_cases().get(re.sub("_expanded.*", "", case.name), case)


def operator_of(case):
    nodes = _unexpanded(case).model.graph.node
    return full_name(max(reversed(nodes), key=lambda node: node.op_type.lower() in case.name.replace("_", "")))


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def _failure(error):
    if isinstance(error, alohac.InputError) and "does not build" not in str(error):
        return REFUSED, " ".join(str(error).split())
    return CRASHED, repr(error)


def _joined(graphs):
    def ports(side):
        return tuple(
            replace(port, name=f"{number}/{port.name}", counts=port.counts and f"{number}/{port.counts}")
            for number, graph in enumerate(graphs)
            for port in getattr(graph, side)
        )

    return Module(Graph(ports("inputs"), tuple(node for graph in graphs for node in graph.nodes), ports("outputs")))


def _run_together(jobs, target):
    """Yields each case's name and end. A project that fails is halved until the case at fault is alone."""
    try:
        build = alohac.compile(_joined([graph for _, graph, _ in jobs]), target=target)
        outputs = iter(
            build.native.infer([arrays[port.name] for _, graph, arrays in jobs for port in graph.inputs], {})
        )
    except Exception as error:
        if len(jobs) == 1:
            yield jobs[0][0].name, _failure(error)
        for half in (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]) if len(jobs) > 1 else ():
            yield from _run_together(half, target)
        return
    for case, _, _ in jobs:
        yield case.name, _judged(case, [next(outputs) for _ in case.model.graph.output])


def _mismatch(case, expected, outputs):
    try:
        BackendTest.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def _judged(case, outputs):
    """Some expected values hold more rounding noise than their tolerance. ONNX's reference in float64 shows which."""
    inputs, expected = map(_arrays, case.data_sets[0])
    if not (problem := _mismatch(case, expected, outputs)):
        return PASSED, ""
    model = _unexpanded(case).model
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    exact = ReferenceEvaluator(model).run(None, named_inputs(model, wide))
    exact = [np.asarray(y).astype(wanted.dtype) for y, wanted in zip(exact, expected, strict=True)]
    if _mismatch(case, expected, exact) and not _mismatch(case, exact, outputs):
        return EXACT, "the result matches float64 arithmetic, which the expected values do not"
    return WRONG, problem


def run_cases(names, target):
    ends, groups, ports = {}, [], MAX_PORTS
    for case in map(all_cases().get, names):
        ((inputs, _),) = case.data_sets
        try:
            graph = specialised(case.model, arrays := named_inputs(case.model, inputs)).graph
        except Exception as error:
            ends[case.name] = _failure(error)
            continue
        if (ports := ports + len(graph.inputs + graph.outputs)) > MAX_PORTS:
            groups.append([])
            ports = len(graph.inputs + graph.outputs)
        groups[-1].append((case, graph, arrays))
    for group in groups:
        ends.update(_run_together(group, target))
    return ends


def operator_table(ends):
    """The page of the docs."""
    counts, reasons = defaultdict(Counter), defaultdict(Counter)
    for name, (end, reason) in ends.items():
        counts[operator := operator_of(all_cases()[name])][end] += 1
        reasons[operator].update([_short(reason, operator)] if reason else [])
    whole = sorted(name for name, own in counts.items() if own[PASSED] == own.total())
    rows = [
        f"| {name} | {own[PASSED]} of {own.total()} | {'; '.join(sorted(reasons[name]))} |"
        for name, own in sorted(counts.items())
        if name not in whole
    ]
    untested = defaultdict(list)
    for name in sorted({*LOWERINGS, *STRUCTURAL} - counts.keys()):
        domain, _, short = name.rpartition(".")
        untested[domain or "ai.onnx"].append(short)
    return "\n".join(
        [
            "# Operators\n",
            f"`python benchmarks/conformance.py --write` makes this page from onnx {onnx.__version__}'s node cases,",
            "each computed by generated C at the case's own tolerance.\n",
            *(f"- {line}" for line in summary(ends)),
            "\n## Every case passes\n\nWith the number of cases:\n",
            ", ".join(f"{name} ({counts[name].total()})" for name in whole) + ".",
            "\n## Some or all cases do not pass\n",
            "| Operator | Cases that pass | Why others do not |\n|---|--:|---|",
            *rows,
            "\n## Supported, without a case of their own\n\nThe project's tests compare these with onnxruntime.\n",
            "| Domain | Operators |\n|---|---|",
            *(f"| `{domain}` | {', '.join(names)} |" for domain, names in sorted(untested.items())),
            "",
        ]
    )


def _short(reason, operator):
    if reason.startswith("unsupported operators"):
        return "not supported"
    return re.sub(r"^(\S+ node '[^']*': )+|^(in|out)put '[^']*': | '[^']*'", "", reason)


def summary(ends):
    for title, names in (("Plain numeric cases", [n for n in ends if is_plain(all_cases()[n])]), ("All cases", ends)):
        own = Counter(ends[name][0] for name in names)
        yield (
            f"{title}: {own[PASSED]:,} of {own.total():,} pass, {own[REFUSED]} are refused by name, "
            f"{own[EXACT]} match float64 arithmetic but not their noisy expected values, "
            f"{own[WRONG]} give a wrong answer and {own[CRASHED]} crash."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match")
    parser.add_argument("--target", default="c")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--write", action="store_true", help=f"write {TABLE.name}")
    arguments = parser.parse_args()
    if arguments.write and arguments.pattern:
        parser.error("--write needs every case")
    names = [name for name in all_cases() if re.search(arguments.pattern, name)]
    tasks = [names[first : first + CASES_PER_TASK] for first in range(0, len(names), CASES_PER_TASK)]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        ends = {
            name: end
            for part in pool.map(run_cases, tasks, [arguments.target] * len(tasks))
            for name, end in part.items()
        }
    for name, (end, reason) in sorted(ends.items()):
        if end != PASSED:
            print(f"{end} {name}: {reason[:300]}")
    print("\n".join(summary(ends)))
    if arguments.write:
        TABLE.write_text(operator_table(ends))
    sys.exit(any(end in (WRONG, CRASHED) for end, _ in ends.values()))


if __name__ == "__main__":
    main()
