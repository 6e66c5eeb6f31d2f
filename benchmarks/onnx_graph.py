"""A short way to write ONNX models with seeded random weights. The tests use it too."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class OnnxGraph:
    """`g.Relu(x)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self, seed=0, opset=17, prefix=""):
        self.random = np.random.default_rng(seed)
        self.prefix, self.subgraphs = prefix, 0
        self.opset = opset
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, *shape, name=None, dtype=np.float32):
        name = name or f"{self.prefix}input{len(self.inputs) or ''}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape, np.float32) * np.float32(scale))

    def constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add_node(*inputs, outputs=None, **attributes):
            names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
            stem = f"{self.prefix}{op_type.lower()}{len(self.nodes)}"
            results = [stem] if outputs is None else outputs
            if isinstance(outputs, int):
                results = [f"{stem}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, results, **attributes))
            return results[0] if len(results) == 1 else results

        return add_node

    def conv(self, x, inputs, outputs, taps, stride=1, groups=1, **attributes):
        """Padded to keep the size, with weights that keep the scale of a ReLU network."""
        depth = inputs // groups
        weights = self.normal(outputs, depth, taps, taps, scale=(2 / (depth * taps * taps)) ** 0.5)
        attributes = {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": groups} | attributes
        return self.Conv(x, weights, self.normal(outputs, scale=0.05), **attributes)

    def batch_norm(self, x, channels):
        gain, variance = self.random.uniform(0.8, 1.2, (2, channels)).astype(np.float32)
        shift, mean = self.normal(2, channels, scale=0.1)
        return self.BatchNormalization(x, gain, shift, mean, variance)

    def dense(self, x, inputs, outputs):
        return self.Gemm(
            x, self.normal(outputs, inputs, scale=inputs**-0.5), self.normal(outputs, scale=0.05), transB=1
        )

    def subgraph(self):
        """It may read this graph's tensors."""
        self.subgraphs += 1
        return OnnxGraph(self.random, self.opset, f"{self.prefix}sub{self.subgraphs}_")

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, results, self.weights)

    def model(self, *outputs):
        opsets = [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in self.nodes} - {""})]
        opsets.append(helper.make_opsetid("", self.opset))
        model = helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)
