"""Actor splitting and merging keep a graph's meaning."""

import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import assert_close, calibrated, inputs_for, reference

import alohac
from alohac.ir.interpreter import interpret
from alohac.ir.text.parser import load_module
from alohac.optimizing import optimize
from alohac.passes.split import SPLITS


def dump(model, folder, stage, **options):
    alohac.compile(model, dump_ir=True, **options).save(folder)
    return next(folder.glob(f"ir/*-{stage}.air"))


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("seed", range(4))
def test_split_float_layers_match_onnxruntime(name, seed, tmp_path):
    model = random_cnn(seed)
    whole = dump(model, tmp_path, "fuse")
    split = optimize(whole, [f"{name}=3"], None, {})
    assert split.graph.macs == load_module(whole).graph.macs
    assert len(split.graph.nodes) > len(load_module(whole).graph.nodes)
    assert_close(interpret(split, inputs_for(model)), reference(model, inputs_for(model)))


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize(("target", "precision"), [("c", "int8"), ("orlando", "q8")])
def test_split_integer_layers_give_the_same_bits(name, target, precision, cli, tmp_path):
    model = small_cnn()
    whole, split = (
        dump(model, tmp_path / "whole", "fuse", target=target, **calibrated(model, precision)),
        tmp_path / "split.air",
    )
    assert cli("opt", whole, "--pass", name, "-o", split)[0] == 0
    assert split.read_text() != whole.read_text()
    inputs = inputs_for(model)
    assert_close([alohac.compile(split)(*inputs)], interpret(load_module(whole), inputs), tolerance=0)


def test_layers_that_read_one_input_merge(tmp_path):
    g = OnnxGraph()
    x = g.input(1, 4, 6, 6)
    model = g.model(
        g.Concat(g.conv(x, 4, 3, 3), g.conv(x, 4, 5, 3), axis=1),
        g.Concat(g.conv(x, 4, 3, 3), g.conv(x, 4, 5, 1), axis=1),
    )
    merged = optimize(dump(model, tmp_path, "fold-bn"), ["merge-kernels"], None, {})
    assert [node.inputs[1].shape[0] for node in merged.graph.nodes if node.macs] == [8, 3, 5]
    assert_close(interpret(merged, inputs_for(model)), reference(model, inputs_for(model)))


def test_a_wrong_count_is_refused(cli, cnn_file):
    status, _, error = cli("opt", cnn_file, "--pass", "split-rows=0")
    assert (status, "from 1 to 32 parts" in error) == (2, True)
