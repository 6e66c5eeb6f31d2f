"""float16, bfloat16 and the types of 8 bits or fewer, against ml_dtypes and onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx_graph import OnnxGraph
from support import inputs_for, reference, run_c

import alohac
from alohac.ir.storage import E8M0, STORAGE
from alohac.ir.types import code_type, widened


@pytest.mark.parametrize("target", ["c", "cortex-m4"])
def test_every_code_converts_as_ml_dtypes_does(target, tmp_path):
    g, inputs, expected, outputs = OnnxGraph(opset=28), [], [], []

    def cast(array, dtype):
        inputs.append(array)
        with np.errstate(all="ignore"):
            expected.append(array.astype(dtype))
        to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        outputs.append(g.Cast(g.input(array.size, dtype=array.dtype), to=to, saturate=0))

    for dtype, storage in STORAGE.items():
        codes = np.arange(0, 2**storage.bits, 1 if target == "c" or storage.bits < 16 else 251).astype(code_type(dtype))
        cast(codes.view(dtype), storage.wider)
        with np.errstate(all="ignore"):
            values = np.unique(widened(codes.view(dtype)))
            if storage.wider.kind == "f":  # ties, their neighbours, and numbers out of range
                ties = np.append(values[:-1] / 2 + values[1:] / 2, np.float32([1e-44, -3e38, np.inf, np.nan]))
                values = np.concatenate([values, values * 1.07, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e38)])
        if dtype != E8M0:
            cast(values, dtype)
    (results,) = run_c(alohac.compile(g.model(*outputs), target=target), tmp_path, [inputs])
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(widened(got), widened(wanted), str(got.dtype))


def test_a_float16_model_computes_in_float32_between_its_ends(cli, tmp_path):
    g = OnnxGraph()
    x = g.Relu(g.batch_norm(g.conv(g.input(1, 3, 8, 8, dtype=np.float16), 3, 8, 3), 8))
    y = g.Softmax(g.dense(g.Flatten(g.GlobalAveragePool(x)), 8, 5))
    for weight in g.weights:
        weight.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).astype(np.float16), weight.name)
        )
    onnx.save(model := g.model(y), path := tmp_path / "half.onnx")
    build, inputs = alohac.compile(path), inputs_for(model)
    assert [step["op"] for step in build.manifest["steps"]] == ["map", "conv", "reduce", "dense", "softmax", "map"]
    got, (wanted,) = build(*inputs), reference(model, inputs)
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, wanted, rtol=3e-3)
    build.save(out := tmp_path / "out")
    np.savez(data := tmp_path / "x.npz", x=np.float32(inputs))
    assert "const uint16_t *input, uint16_t *output" in (out / "model.h").read_text()
    assert cli("verify", out, "--data", data)[0] == cli("run", out, "--data", data, "-o", tmp_path / "y.npz")[0] == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")[y][0], got)


def test_narrow_constants_survive_the_text_form(cli, tmp_path):
    g, dtypes = OnnxGraph(opset=28), [dtype for dtype in STORAGE if dtype != E8M0]
    arrays = [
        (np.arange(size) % 2).astype(np.uint8).astype(np.float32).astype(dtype) for dtype in dtypes for size in (3, 20)
    ]
    onnx.save(g.model(*map(g.Identity, arrays)), path := tmp_path / "m.onnx")
    assert cli("opt", path, "-o", tmp_path / "m.air")[0] == 0
    assert [y.tobytes() for y in alohac.compile(tmp_path / "m.air")()] == [x.tobytes() for x in arrays]
