"""Well-known networks with random weights. They serve for timing, and to compare arithmetic."""

import numpy as np
from onnx_graph import OnnxGraph


def cifar10(widths=(32, 32, 64)):
    g = OnnxGraph()
    x = g.input(1, 3, 32, 32)
    for inputs, outputs, pool in zip((3, *widths), widths, (g.MaxPool, g.AveragePool, g.AveragePool), strict=False):
        x = pool(g.Relu(g.conv(x, inputs, outputs, 5)), kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1])
    return g.model(g.dense(g.Flatten(x), 16 * widths[-1], 10))


def lstm():
    g = OnnxGraph()
    x = g.input(128, 1, 9)
    for inputs in (9, 32):
        weights = (
            g.normal(1, 128, inputs, scale=0.2),
            g.normal(1, 128, 32, scale=0.2),
            g.normal(1, 256, scale=0.1),
        )
        sequence, last = g.LSTM(x, *weights, hidden_size=32, outputs=2)
        x = g.Squeeze(sequence, [1]) if inputs == 9 else g.Squeeze(last, [0])
    return g.model(g.dense(x, 32, 6))


def mobilenet_v2():
    g = OnnxGraph()

    def relu6(x):
        return g.Clip(x, 0.0, 6.0)

    x, channels = relu6(g.conv(g.input(1, 3, 224, 224), 3, 32, 3, 2)), 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = channels * expansion
            y = relu6(g.conv(x, channels, wide, 1)) if expansion > 1 else x
            y = g.conv(relu6(g.conv(y, wide, wide, 3, 1 if block else stride, wide)), wide, outputs, 1)
            x, channels = g.Add(x, y) if block else y, outputs
    return g.model(g.dense(g.Flatten(g.GlobalAveragePool(relu6(g.conv(x, 320, 1280, 1)))), 1280, 1000))


def resnet18():
    g = OnnxGraph()

    def conv(x, inputs, outputs, taps, stride=1):
        return g.batch_norm(g.conv(x, inputs, outputs, taps, stride), outputs)

    x, channels = g.Relu(conv(g.input(1, 3, 224, 224), 3, 64, 7, 2)), 64
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for outputs in np.repeat([64, 128, 256, 512], 2).tolist():
        stride = outputs // channels
        y = conv(g.Relu(conv(x, channels, outputs, 3, stride)), outputs, outputs, 3)
        x, channels = g.Relu(g.Add(y, x if stride == 1 else conv(x, channels, outputs, 1, 2))), outputs
    return g.model(g.dense(g.Flatten(g.GlobalAveragePool(x)), 512, 1000))


def tiny_yolo_v2():
    g = OnnxGraph()
    x, channels = g.input(1, 3, 416, 416), 3
    for outputs in (16, 32, 64, 128, 256, 512, 1024, 1024):
        x, channels = g.LeakyRelu(g.batch_norm(g.conv(x, channels, outputs, 3), outputs), alpha=0.1), outputs
        if outputs < 512:
            x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        elif outputs == 512:
            x = g.MaxPool(x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    return g.model(g.conv(x, 1024, 125, 1))


def vgg16():
    g = OnnxGraph()
    x, channels = g.input(1, 3, 224, 224), 3
    for outputs, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(layers):
            x, channels = g.Relu(g.conv(x, channels, outputs, 3)), outputs
        x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.dense(g.Flatten(x), 512 * 7 * 7, 4096))
    return g.model(g.dense(g.Relu(g.dense(x, 4096, 4096)), 4096, 1000))


LARGE_NETWORKS = {"vgg16": vgg16}  # only where they are named
NETWORKS = {network.__name__: network for network in (cifar10, lstm, mobilenet_v2, resnet18, tiny_yolo_v2)}
