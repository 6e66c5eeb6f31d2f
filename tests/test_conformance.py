"""ONNX's backend interface, and a part of its node suite. `benchmarks/conformance.py` runs all of it."""

import re

import conformance
import numpy as np
import pytest
from onnx import helper
from onnx_graph import OnnxGraph

import alohac
from alohac import onnx_backend
from alohac.ir.onnx_import.context import STRUCTURAL
from alohac.ir.onnx_import.lowering import LOWERINGS

PAGE = conformance.TABLE.read_text()


def test_the_first_and_last_case_of_every_operator_end_as_the_docs_say():
    by_operator = {}
    for case in conformance.all_cases().values():
        if "_expanded" not in case.name:
            by_operator.setdefault(conformance.operator_of(case), []).append(case.name)
    ends = conformance.run_cases(sorted({names[at] for names in by_operator.values() for at in (0, -1)}), "c")
    partly = set(re.findall(r"(?m)^\| ([\w.]+) \| \d+ of", PAGE))
    assert {name: end for name, end in ends.items() if end[0] in (conformance.WRONG, conformance.CRASHED)} == {}
    short = {
        conformance.operator_of(conformance.all_cases()[n]) for n, (end, _) in ends.items() if end != conformance.PASSED
    }
    assert short <= partly


def test_every_operator_is_listed():
    assert {name.rpartition(".")[2] for name in (*LOWERINGS, *STRUCTURAL)} <= set(re.findall(r"\w+", PAGE))


def test_a_prepared_model_compiles_again_only_for_other_shapes(monkeypatch):
    g, compiles = OnnxGraph(), []
    model = g.model(g.Reshape(g.Relu(g.input("n", name="x")), g.input(2, name="shape", dtype=np.int64), outputs=["y"]))
    monkeypatch.setattr(onnx_backend, "compile", lambda *a, **k: compiles.append(1) or alohac.compile(*a, **k))
    prepared = onnx_backend.prepare(model, target="c")
    assert prepared.run([np.float32([1, -2, 3, 4]), np.int64([2, 2])])["y"].tolist() == [[1, 0], [3, 4]]
    assert prepared.run({"x": np.float32([5, 6, 7, 8]), "shape": np.int64([2, 2])})[0].tolist() == [[5, 6], [7, 8]]
    assert len(compiles) == 1
    assert prepared.run([np.float32([1, 2, 3, 4]), np.int64([1, 4])]).y.shape == (1, 4)
    with pytest.raises(alohac.InputError, match="takes 2 input"):
        prepared.run([np.float32([1])])


def test_a_single_node_runs():
    node = helper.make_node("Mod", ["a", "b"], ["c"])
    assert onnx_backend.run_node(node, [np.int32([-7, 7]), np.int32([3, -3])], target="c")[0].tolist() == [2, -2]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA")
