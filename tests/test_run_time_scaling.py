"""Fixed-point engines without calibration data."""

import numpy as np
import pytest
from onnx_graph import OnnxGraph
from support import assert_close, inputs_for, reference

import alohac


@pytest.mark.parametrize("target", ["neuraghe", "orlando"])
def test_accuracy_does_not_depend_on_the_inputs_scale(target):
    g = OnnxGraph()
    model = g.model(g.Conv(g.Relu(g.Conv(g.input(1, 3, 8, 8), g.normal(16, 3, 3, 3))), g.normal(4, 16, 3, 3)))
    build = alohac.compile(model, target=target)
    for scale in (0, 1e-20, 1 / 256, 1, 100, 1e20):
        inputs = inputs_for(model, scale=scale)
        assert_close([build(*inputs)], reference(model, inputs), 0.005)


@pytest.mark.parametrize("target", ["neuraghe", "arc-mli"])
def test_the_worst_input_does_not_saturate(target):
    g = OnnxGraph()
    weights = g.normal(1, 40, 3, 3)
    model = g.model(g.Conv(g.input(1, 40, 3, 3), weights))
    build = alohac.compile(model, target=target)
    for sign in (1, -1):
        assert build(sign * np.sign(weights)).item() == pytest.approx(sign * np.abs(weights).sum(), rel=1e-3)


def test_input_channels_may_have_different_units():
    g = OnnxGraph()
    units = np.float32([1, 1, 1e4]).reshape(3, 1, 1)
    model, x = g.model(g.Conv(g.input(1, 3, 6, 6), g.normal(4, 3, 3, 3) / units)), g.normal(1, 3, 6, 6) * units
    assert_close([alohac.compile(model, target="neuraghe")(x)], reference(model, [x]), 0.002)
