"""The kernels' predicted instructions against QEMU's count, on a network that the prices were not fitted to."""

from dataclasses import replace
from unittest import mock

import pytest
from cpu_costs import counted_runs, predicted
from models import small_cnn
from support import needs_cpu
from test_quantized_kernels import recurrences

import alohac
from alohac.backends.kernels.costs import PRICES
from alohac.backends.kernels.isa import SCALAR
from alohac.ir.graph import Value
from alohac.ir.text.parser import load_module
from alohac.settings import backend_of


@pytest.mark.parametrize(("target", "precision"), [("cortex-a9", "int8"), ("cortex-m4", "float32")])
def test_the_prediction_is_near_the_count(target, precision, tmp_path):
    needs_cpu(target)
    runs = counted_runs(small_cnn(), target, precision, tmp_path)
    total = sum(predicted(kernel, run) for kernel, run, _ in runs)
    assert total == pytest.approx(sum(count for *_, count in runs), rel=0.15)


@pytest.mark.parametrize("reference_kernels", [False, True])
@pytest.mark.parametrize("network", [small_cnn, recurrences])
def test_every_kernel_that_takes_a_node_prices_it_without_its_weights(network, reference_kernels, tmp_path):
    alohac.compile(network(), target="aarch64", reference_kernels=reference_kernels).save(tmp_path)
    module = load_module(tmp_path / "source/final.air")
    kernels = backend_of(module).kernels
    pairs = [(kernel, node) for node in module.scheduled.nodes for kernel in kernels if not kernel.refusal(node)]
    with mock.patch.object(Value, "array", property(lambda _: pytest.fail("it reads a constant"))):
        for kernel, node in pairs:
            assert set(kernel.work(node)) <= set(PRICES)
            assert kernel.cycles(node) > 0
            assert replace(kernel, isa=replace(SCALAR, name="unlisted")).cycles(node) > 0
