"""Trains the example model on scikit-learn's digits, and writes it and its data beside this file.

The network is two convolutions and a dense layer, trained with Adam in plain NumPy.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
EPOCHS, BATCH, RATE = 30, 32, 3e-3
BRIGHTEST = 16


def windows(x):
    """[image, channel, row, column] as the padded 3x3 window around each pixel."""
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def convolve(x, weights):
    return np.einsum("ncyxij,ocij->noyx", windows(x), weights, optimize=True)


def forward(p, x):
    first = np.maximum(convolve(x, p["w1"]) + p["b1"][:, None, None], 0)
    second = np.maximum(convolve(first, p["w2"]) + p["b2"][:, None, None], 0)
    pooled = second.reshape(len(x), -1, 4, 2, 4, 2).max(axis=(3, 5))
    logits = pooled.reshape(len(x), -1) @ p["w3"].T + p["b3"]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return first, second, pooled, powers / powers.sum(axis=1, keepdims=True)


def gradients(p, x, labels):
    first, second, pooled, scores = forward(p, x)
    d_logits = (scores - np.eye(10)[labels]) / len(x)
    d_pooled, winners = (a.repeat(2, 2).repeat(2, 3) for a in ((d_logits @ p["w3"]).reshape(pooled.shape), pooled))
    d_second = d_pooled * (second == winners) * (second > 0)
    d_first = convolve(d_second, p["w2"].transpose(1, 0, 2, 3)[..., ::-1, ::-1]) * (first > 0)
    result = {"w3": d_logits.T @ pooled.reshape(len(x), -1), "b3": d_logits.sum(axis=0)}
    for layer, source, delta in (("1", x, d_first), ("2", first, d_second)):
        result[f"w{layer}"] = np.einsum("ncyxij,noyx->ocij", windows(source), delta, optimize=True)
        result[f"b{layer}"] = delta.sum(axis=(0, 2, 3))
    return result


def train(x, labels, random):
    p = {}
    for layer, shape in (("1", (12, 1, 3, 3)), ("2", (16, 12, 3, 3)), ("3", (10, 256))):
        p[f"w{layer}"], p[f"b{layer}"] = (
            random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape),
            np.zeros(shape[0]),
        )
    means, squares = dict.fromkeys(p, 0.0), dict.fromkeys(p, 0.0)
    batches = [batch for _ in range(EPOCHS) for batch in np.array_split(random.permutation(len(x)), len(x) // BATCH)]
    for step, batch in enumerate(batches, 1):
        for name, gradient in gradients(p, x[batch], labels[batch]).items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
            p[name] -= RATE * means[name] / (1 - 0.9**step) / (np.sqrt(squares[name] / (1 - 0.999**step)) + 1e-8)
    return p


def to_onnx(p):
    node = helper.make_node
    nodes = [
        node("Conv", ["image", "w1", "b1"], ["conv1"], pads=[1] * 4),
        node("Relu", ["conv1"], ["relu1"]),
        node("Conv", ["relu1", "w2", "b2"], ["conv2"], pads=[1] * 4),
        node("Relu", ["conv2"], ["relu2"]),
        node("MaxPool", ["relu2"], ["pool"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["pool"], ["features"]),
        node("Gemm", ["features", "w3", "b3"], ["logits"], transB=1),
        node("Softmax", ["logits"], ["scores"]),
    ]
    weights = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in p.items()]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [image], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    random, digits = np.random.default_rng(0), load_digits()
    order = random.permutation(len(digits.target))
    images, labels = digits.images[order, None].astype(np.uint8), digits.target[order]
    p = train(images[400:] / BRIGHTEST, labels[400:], random)
    p["w1"] /= BRIGHTEST  # so that the model takes raw pixels
    onnx.save(to_onnx(p), HERE / "digits.onnx")
    np.savez_compressed(HERE / "digits_test.npz", x=images[:400], y=labels[:400])
    np.savez_compressed(HERE / "digits_calib.npz", x=images[400:600], y=labels[400:600])
    print(f"top-1 on the test images: {(forward(p, images[:400])[-1].argmax(axis=1) == labels[:400]).mean():.1%}")


if __name__ == "__main__":
    main()
