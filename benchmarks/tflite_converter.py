"""Converts a convolutional network, float or int8, from alohac's IR to the operators that XNNPACK takes from LiteRT."""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding
from tflite_file import TfliteFile

from alohac.ir.errors import require
from alohac.ir.expr import Call, Literal, Operand, X
from alohac.ir.ops import Dequantize, Linear, Map, Quantize, Reshape, Transpose, Weights
from alohac.ir.rewrite import rewrite
from alohac.ir.types import F32, I8
from alohac.passes.cleanup import remove_dead_code
from alohac.passes.pipeline import simplified
from alohac.passes.quantize.adopt import adopt_weights
from alohac.passes.quantize.fixed_point import peel_clamps

ACTIVATIONS = {(0, math.inf): "RELU", (0, 6): "RELU6"}
ARITHMETIC = ("add", "sub", "mul", "div")
FUNCTIONS = {"exp": "EXP", "sigmoid": "LOGISTIC", "tanh": "TANH", "min": "MINIMUM", "max": "MAXIMUM"}


@dataclass
class Converted:
    """The file starts and ends channels-last, and in integers if it can. What is left at its ends is done outside."""

    contents: bytes
    before: tuple  # for each input, the reshapes and transposes that lead to the file's
    after: tuple  # for each output, those that lead on from the file's


def activation_of(op):
    inner, *limits = peel_clamps(op.expr) if isinstance(op, Map) else (None,)
    return ACTIVATIONS.get(tuple(limits)) if inner == X else None


def leak_of(expr):
    match expr:
        case Call("if_less", (Operand(0), Literal(0), Call("mul", (Operand(0), Literal(slope))), Operand(0))):
            return slope
    return None


def is_same_padding(axis):
    outputs = -(-axis.size // axis.stride)
    return axis.outputs == outputs and axis.before == max(0, (outputs - 1) * axis.stride + axis.span - axis.size) // 2


def has_integer_form(op):
    if isinstance(op, Map):
        return op.expr in (X + Operand(1), X * Operand(1)) or leak_of(op.expr) is not None
    return op.name in ("conv", "dense", "reduce")


def select_in_integers(node, b):
    """Moves a `dequantize` below an operator that only picks or moves its elements."""
    is_selection = isinstance(node.op, Reshape | Transpose) or (node.op.name == "pool" and node.op.kind == "max")
    if is_selection and (source := node.inputs[0].producer) and isinstance(source.op, Dequantize):
        return b.apply(source.op, b.apply(node.op, *source.inputs))
    return None


def movements(ops):
    """As functions of an array."""
    return [lambda x, op=op: op.evaluate([x])[0] for op in ops if isinstance(op, Reshape | Transpose)]


def data_operands(node):
    return node.inputs[:1] if isinstance(node.op, Linear) else node.inputs


class Converter:
    """A method for each operator of the IR takes its node, its operands, its result and the activation to fuse."""

    def __init__(self, graph):
        self.file, self.readers, self.tensors = TfliteFile(), graph.readers(), {}

    def only_reader(self, value):
        return self.readers[value][0] if len(self.readers[value]) == 1 else None

    def new_tensor(self, value):
        if value.dtype == F32:
            return self.file.tensor(value.shape, F32)
        require(value.dtype == I8 and value.producer, f"takes no {value.type}")
        if isinstance(op := value.producer.op, Quantize):
            return self.file.tensor(value.shape, I8, op.scale, op.zero_point)
        source = value.producer.inputs[0]
        return self.file.like(self.tensors[source] if source in self.tensors else self.new_tensor(source), value.shape)

    def operand(self, value):
        return self.file.constant(value.array) if value.is_constant else self.tensors[value]

    def only_source(self, node):
        """The node before one of a single operand, if nothing else reads its result."""
        return node.inputs[0].producer if self.only_reader(node.inputs[0]) else None

    def with_activation(self, node):
        """The node that an activation can be fused into, and that activation."""
        if (activation := activation_of(node.op)) and (source := self.only_source(node)):
            is_arithmetic = isinstance(source.op, Map) and getattr(source.op.expr, "function", "") in ARITHMETIC
            if is_arithmetic or source.op.name in ("conv", "dense", "pool"):
                return source, getattr(ActivationFunctionType, activation)
        return node, ActivationFunctionType.NONE

    def fused(self, last):
        """The one operator that ends with a node: its main node, its activation, and its operands."""
        if isinstance(last.op, Quantize) and (source := self.only_source(last)):
            node, activation = self.with_activation(source)
            sources = [x.producer for x in data_operands(node)]
            if has_integer_form(node.op) and all(x and isinstance(x.op, Dequantize) for x in sources):
                return node, activation, [x.inputs[0] for x in sources]
        node, activation = self.with_activation(last)
        return node, activation, data_operands(node)

    def write(self, nodes, results):
        """Fusion is settled backwards, from the results that are needed."""
        needed, operators = set(results), []
        for last in reversed(nodes):
            if needed.intersection(last.outputs) - self.tensors.keys():
                node, activation, operands = self.fused(last)
                require(hasattr(self, f"write_{node.op.name}"), f"has no {node.op.name}")
                operators.append((node, activation, operands, last.output))
                needed.update(operands)
        for node, activation, operands, result in reversed(operators):
            self.tensors[result] = self.new_tensor(result)
            getattr(self, f"write_{node.op.name}")(
                node, [*map(self.operand, operands)], self.tensors[result], activation
            )

    def parameters(self, node, x, channels_last=False):
        _, weights, bias = node.inputs
        steps, x_format = None, self.file.tensors[x].quantization
        require(bias.is_constant, "takes no computed bias")
        if x_format:
            require(weights.producer and isinstance(weights.producer.op, Weights), "takes no float weights for int8")
            weights, steps = weights.producer.inputs[0], weights.producer.inputs[1].array.ravel()
            require(weights.dtype == I8, "takes no 16-bit weights")
        require(weights.is_constant, "takes no computed weights")
        array = np.swapaxes(weights.array, 0, -1) if channels_last else weights.array
        if not x_format:
            return self.file.constant(array), self.file.constant(bias.array)
        sum_steps = steps.astype(np.float64) * x_format.scale[0]
        sums = np.rint(bias.array / sum_steps)
        require(np.abs(sums).max() < 2**31, "has a bias of over 32 bits")
        return self.file.constant(array, steps, 3 * channels_last), self.file.constant(sums.astype(np.int32), sum_steps)

    def windowed(self, x, axes, takes_zeros):
        """The input, padded if neither SAME nor VALID does it, and the options of the window."""
        require(len(axes) == 2, "has only windows of two axes")
        options = {"strideH": axes[0].stride, "strideW": axes[1].stride, "padding": Padding.VALID}
        if any(axis.before or axis.after for axis in axes) and all(map(is_same_padding, axes)):
            options["padding"] = Padding.SAME
        elif any(axis.before or axis.after for axis in axes):
            require(takes_zeros, "has no such padding for a pool")
            pads = np.array([(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
            padded = self.file.like(x, self.file.tensors[x].shape + pads.sum(1))
            x = self.file.add("PAD", [x, self.file.integers(pads)], padded)
        return x, options

    def write_conv(self, node, operands, result, activation):
        axes, channels = node.op.axes(node.inputs[0].shape, node.inputs[1].shape), node.inputs[0].shape[-1]
        x, options = self.windowed(operands[0], axes, takes_zeros=True)
        options |= {"dilationHFactor": axes[0].dilation, "dilationWFactor": axes[1].dilation}
        if is_depthwise := node.op.groups == channels > 1:
            options["depthMultiplier"] = node.output.shape[-1] // channels
        name, table = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if is_depthwise else ("CONV_2D", "Conv2D")
        inputs = [x, *self.parameters(node, x, is_depthwise)]
        self.file.add(name, inputs, result, table, fusedActivationFunction=activation, **options)

    def write_dense(self, node, operands, result, activation):
        options = {"fusedActivationFunction": activation, "keepNumDims": len(node.output.shape) != 2}
        inputs = [operands[0], *self.parameters(node, operands[0])]
        self.file.add("FULLY_CONNECTED", inputs, result, "FullyConnected", **options)

    def write_pool(self, node, operands, result, activation):
        op, axes = node.op, node.op.axes(node.inputs[0].shape)
        require(op.kind != "sum" and not any(op.counted_pads) and max(op.dilations or [1]) == 1, "has no such pool")
        x_format, source = self.file.tensors[operands[0]].quantization, node.inputs[0].producer
        is_never_negative = x_format.zeroPoint[0] == -128 if x_format else source and activation_of(source.op)
        x, options = self.windowed(operands[0], axes, op.kind == "max" and is_never_negative)
        options |= {"filterHeight": op.taps[0], "filterWidth": op.taps[1], "fusedActivationFunction": activation}
        self.file.add("MAX_POOL_2D" if op.kind == "max" else "AVERAGE_POOL_2D", [x], result, "Pool2D", **options)

    def write_reduce(self, node, operands, result, _):
        require(node.op.kind == "mean", f"has no reduction by {node.op.kind}")
        self.file.add("MEAN", [*operands, self.file.integers(node.op.axes)], result, "Reducer", keepDims=True)

    def write_map(self, node, operands, result, activation):
        self.write_call(node.op.expr, operands, result, activation)

    def write_call(self, expr, operands, result, activation=ActivationFunctionType.NONE):
        def argument(term):
            if isinstance(term, Call):
                shapes = [self.file.tensors[operands[x.index]].shape for x in term.walk() if isinstance(x, Operand)]
                return self.write_call(term, operands, self.file.tensor(np.broadcast_shapes(*shapes), F32))
            return operands[term.index] if isinstance(term, Operand) else self.file.constant(np.float32([term.value]))

        if (slope := leak_of(expr)) is not None:
            return self.file.add("LEAKY_RELU", operands, result, "LeakyRelu", alpha=slope)
        if name := activation_of(Map(expr)):
            return self.file.add(name, operands, result)
        require(isinstance(expr, Call) and expr.function in (*ARITHMETIC, *FUNCTIONS), f"has no {expr}")
        name, inputs = expr.function, list(map(argument, expr.arguments))
        if name in ARITHMETIC:
            return self.file.add(name.upper(), inputs, result, name.title(), fusedActivationFunction=activation)
        return self.file.add(FUNCTIONS[name], inputs, result)

    def write_softmax(self, node, operands, result, _):
        self.file.add("SOFTMAX", operands, result, "Softmax", beta=1.0)

    def write_reshape(self, node, operands, result, _):
        self.file.add("RESHAPE", [*operands, self.file.integers(node.op.shape)], result)

    def write_transpose(self, node, operands, result, _):
        self.file.add("TRANSPOSE", [*operands, self.file.integers(node.op.perm)], result)

    def write_slice(self, node, operands, result, _):
        require(set(node.op.steps) == {1}, "has no slice with steps")
        self.file.add("SLICE", [*operands, *map(self.file.integers, (node.op.starts, node.op.sizes))], result)

    def write_concat(self, node, operands, result, _):
        self.file.add("CONCATENATION", operands, result, "Concatenation", axis=node.op.axis)

    def write_quantize(self, node, operands, result, _):
        self.file.add("QUANTIZE", operands, result)

    def write_dequantize(self, node, operands, result, _):
        self.file.add("DEQUANTIZE", operands, result)

    def input(self, value):
        ops = []
        while (node := self.only_reader(value)) and isinstance(node.op, Quantize | Reshape | Transpose):
            value = node.output
            ops.append(node.op)
        self.tensors[value] = self.new_tensor(value)
        return self.tensors[value], movements(ops)


def without_tail(value):
    ops = []
    while value.producer and isinstance(value.producer.op, Dequantize | Reshape | Transpose):
        ops.insert(0, value.producer.op)
        value = value.producer.inputs[0]
    return value, movements(ops)


def convert(graph):
    """Raises IRError, with the reason, for a graph that it cannot convert."""
    graph = remove_dead_code(rewrite(adopt_weights(simplified(graph)), select_in_integers))
    converter = Converter(graph)
    inputs, before = zip(*(converter.input(port.value) for port in graph.inputs), strict=True)
    results, after = zip(*(without_tail(port.value) for port in graph.outputs), strict=True)
    converter.write(graph.nodes, results)
    return Converted(converter.file.packed(list(inputs), [*map(converter.operand, results)]), before, after)
