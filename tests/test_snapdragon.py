import numpy as np
import pytest
from models import small_cnn
from onnx_graph import OnnxGraph
from support import WARNINGS, calibrated, check_platform, needs

import alohac

OPTIMIZED = {"CFLAGS": f"-O1 {WARNINGS}"}


def on_all_three():
    """A float layer, a quantized one, and a softmax."""
    g = OnnxGraph()

    def rounded(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.int8(3)), scale, np.int8(3))

    x = rounded(g.Relu(g.conv(g.input(1, 3, 8, 8), 3, 8, 3)), 0.03)
    weights = g.DequantizeLinear(g.random.integers(-127, 128, (6, 8, 3, 3), np.int8), 0.002)
    return g.model(g.Softmax(g.Sin(g.Flatten(rounded(g.Conv(x, weights), 0.02)))))


def test_a_model_is_split_across_all_three_cores_or_pinned(tmp_path):
    def layer_cores(steps):
        return [step["core"] for step in steps if step["op"] in ("conv", "softmax")]

    assert layer_cores(check_platform(on_all_three(), tmp_path, "snapdragon", 0.07)) == ["gpu", "dsp", "cpu"]
    for cores, expected in (("dsp", ["cpu", "dsp", "cpu"]), ("gpu", ["gpu", "cpu", "cpu"]), (None, ["cpu"] * 3)):
        build = alohac.compile(on_all_three(), target="hexagon", cores=cores)
        assert layer_cores(build.manifest["steps"]) == expected
        assert "stay on the CPU" in build.summary()


def every_integer_kernel():
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(1, 3, 9, 9), 3, 40, 3))
    x = g.MaxPool(g.Add(x, g.Tanh(g.conv(x, 40, 40, 3, groups=40))), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Concat(g.LeakyRelu(g.conv(x, 40, 7, 1)), x, axis=1)
    sequence = g.Reshape(g.AveragePool(g.conv(x, 47, 5, 3), kernel_shape=[2, 2]), [5, 1, 9])
    last = g.GRU(sequence, g.normal(1, 18, 9, scale=0.3), g.normal(1, 18, 6, scale=0.3), hidden_size=6, outputs=2)[1]
    return g.model(last, g.dense(g.Flatten(g.GlobalAveragePool(x)), 47, 3))


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.1), ("int4", 0.5), ("q16", 0.01), ("q8w16", 0.05)])
@pytest.mark.slow
def test_real_hvx_code_equals_the_interpreter(precision, tolerance, tmp_path):
    needs("aarch64-linux-gnu-gcc", "qemu-aarch64", "clang-19", "ld.lld-19", "qemu-hexagon")
    model, variables = every_integer_kernel(), OPTIMIZED | {"CROSS": "1"}
    steps = check_platform(model, tmp_path, "snapdragon", tolerance, variables, **calibrated(model, precision))
    assert {step["kernel"] for step in steps if step["core"] == "dsp"} >= {
        "conv",
        "depthwise",
        "pool",
        "recurrent",
        "reduce",
        "copy",
    }


def test_the_twin_of_hvx_equals_the_interpreter(tmp_path):
    model = every_integer_kernel()
    check_platform(model, tmp_path, "snapdragon", 0.5, **calibrated(model, "int4"))


def test_the_kernels_run_on_opencl(tmp_path):
    needs("/etc/OpenCL/vendors/pocl.icd", "/usr/include/CL/cl.h")
    variables = OPTIMIZED | {"OPENCL": "1", "POCL_CACHE_DIR": str(tmp_path / "cache")}
    steps = check_platform(small_cnn(), tmp_path / "out", "snapdragon", 1e-5, variables)
    assert {step["kernel"] for step in steps if step["core"] == "gpu"} == {"conv", "depthwise", "pool"}
    assert any((tmp_path / "cache").rglob("model_gpu_conv_1"))
