"""Marks a float graph with the formats and the integer weights that its calibration suggests."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Port, Value, constant
from alohac.ir.ops import Linear, Map, Softmax
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.types import F32, I16, Array
from alohac.passes.quantize import cells
from alohac.passes.quantize.adopt import weights_node
from alohac.passes.quantize.fixed_point import peel_clamps
from alohac.passes.quantize.marks import rounded, selects
from alohac.passes.quantize.placement import Placement
from alohac.passes.quantize.ranges import least_error_format, probability_format
from alohac.passes.quantize.rounding import Grid, data_bits, round_weights
from alohac.passes.quantize.scheme import Scheme
from alohac.passes.quantize.statistics import Histogram, Statistics

# The bits of each tensor's data, and of each layer's weights.
Widths: TypeAlias = Mapping[Value | Node, int]

_FEW = 3  # times as many units as inputs


@dataclass(frozen=True)
class RoundedLayer:
    integers: Array
    steps: Array
    bias: Array


@dataclass(frozen=True)
class Marked:
    graph: Graph
    judged: Graph  # with the outputs that the guard compares
    formats: dict[Value, Format]  # these three are keyed by the float graph's values and nodes
    unrounded: dict[Value, Value]
    layers: dict[Node, RoundedLayer]


def _is_signed(value: Value) -> bool:
    return not (value.producer and isinstance(op := value.producer.op, Map) and peel_clamps(op.expr)[1] >= 0)


def _weight_parts(node: Node) -> list[Array]:
    """The weights of each of a layer's kinds of sum: of the input, and in a recurrent layer of the state."""
    weights = node.inputs[1].array
    if isinstance(node.op, Linear):
        return [weights]
    return np.split(weights.reshape(-1, weights.shape[-1]), [node.inputs[0].shape[-1]], axis=1)


class Annotator:
    def __init__(self, graph: Graph, placement: Placement, statistics: Statistics, scheme: Scheme) -> None:
        self.graph = graph
        self.placement = placement
        self.statistics = statistics
        self._scheme = scheme
        self._rounded = set(placement.tensors)
        self._formats: dict[tuple[Value, int], Format] = {}
        self._layers: dict[tuple[Node, int, Format], RoundedLayer] = {}

    def first_widths(self) -> dict[Value | Node, int]:
        """What costs little to keep precise starts wide: the tensors after the last layer, and depthwise weights."""
        widths: dict[Value | Node, int] = {}
        for value in self.placement.tensors:
            readers = self.placement.layers_reading[value]
            is_inner = value in self.placement.before_layers and (value.producer or readers)
            is_narrow = (
                value in self.placement.ports
                or value in self.placement.engine_bytes
                or (is_inner and all(isinstance(node.op, Linear) for node in readers))
            )
            if self.statistics.histograms[value].is_finite:
                widths[value] = self._scheme.data_bits if is_narrow else 16
        for node in self.placement.layers:
            is_matrix = (
                isinstance(node.op, Linear) and len(self.statistics.moments[node][0].means) != node.output.shape[-1]
            )
            if self.placement.source(node.inputs[0]) in widths and node not in self.statistics.unbounded_states:
                widths[node] = max(self._scheme.weight_bits, 4 if is_matrix or node.output.shape[-1] == 1 else 8)
        return widths

    def _histogram(self, value: Value) -> Histogram:
        """An engine may hold its sums in the result's format, which must then cover them before their activation."""
        histograms, node = self.statistics.histograms, value.producer
        sums = [x for x in node.inputs if x in histograms and x not in self._rounded] if node else []
        return max((histograms[x] for x in (value, *sums)), key=lambda seen: max(-seen.low, seen.high))

    def _format(self, value: Value, bits: int) -> Format:
        if (value, bits) not in self._formats:
            power_of_two, used = self._scheme.power_of_two, bits
            if bits == 16 and value not in self.placement.ports:
                # An engine's sums have more than 32 bits.
                readers = [n for n in self.placement.layers_reading[value] if n not in self.placement.on_engine]
                used = min([16, *(data_bits(_weight_parts(node)[0], self._scheme.weight_bits) for node in readers)])
            if value.producer and isinstance(value.producer.op, Softmax):
                chosen = probability_format(used, power_of_two)
            else:
                clips = value not in self.placement.unclipped
                chosen = least_error_format(self._histogram(value), used, self._scheme, _is_signed(value), clips)
            self._formats[value, bits] = chosen
        return self._formats[value, bits]

    def _layer(self, node: Node, bits: int, x: Format) -> RoundedLayer:
        if (node, bits, x) not in self._layers:
            companded = self._scheme.companded and bits == 8 and node in self.placement.on_engine
            self._layers[node, bits, x] = self._rounded_layer(node, Grid(bits, self._scheme.power_of_two, companded), x)
        return self._layers[node, bits, x]

    def _rounded_layer(self, node: Node, grid: Grid, x: Format) -> RoundedLayer:
        """The bias takes up the mean of the rounding errors."""
        weights, bias, moments = node.inputs[1].array, node.inputs[2].array, self.statistics.moments[node]
        if isinstance(node.op, Linear):
            unlimited = node in self.placement.on_engine and grid.dtype == I16
            integers, steps = round_weights(weights, grid, None if unlimited else x, moments[0])
            drift = moments[0].mean_sums(weights) - moments[0].mean_sums(integers) * steps
            return RoundedLayer(integers, steps, (bias + drift).astype(F32))
        parts = _weight_parts(node)
        # Raw features differ far more in size than states do. Where they are few, 16 bits for them cost little.
        input_grid = replace(grid, bits=16) if parts[0].size * _FEW <= parts[1].size else grid
        results = list(map(round_weights, parts, (input_grid, grid), (x, cells.HIDDEN), moments))
        integers = np.concatenate([part for part, _ in results], axis=1).reshape(weights.shape)
        steps = np.concatenate([np.broadcast_to(step[:, None], part.shape) for part, step in results], axis=1)
        steps, corrected = steps.reshape(weights.shape), bias.astype(F32)
        corrected[: len(weights)] += (weights - integers * steps)[..., : parts[0].shape[1]] @ moments[0].means[0]
        return RoundedLayer(integers, steps, corrected)

    def mark(self, widths: Widths, only: Container[Value | Node] | None = None) -> Marked:
        """With `only`, everything else stays in float, and the nodes that it does not affect are the float graph's."""
        placement, b, layers = self.placement, Builder(), {}
        formats = {value: self._format(value, bits) for value, bits in widths.items() if isinstance(value, Value)}
        unrounded: dict[Value, Value] = {}
        for_integers: dict[Value, Value] = {}  # what each kind of node reads
        for_floats: dict[Value, Value] = {}

        def define(old: Value, new: Value) -> None:
            unrounded[old] = for_integers[old] = for_floats[old] = new
            if old in formats and (only is None or old in only):
                for_integers[old] = rounded(b, new, formats[old])
                for_floats[old] = for_integers[old] if placement.is_stored_rounded(old) else new

        def copied(node: Node, inputs: list[Value]) -> tuple[Value, ...]:
            b.append(copy := node if tuple(inputs) == node.inputs else Node(node.op, inputs, node.label))
            return copy.outputs

        for port in self.graph.inputs:
            b.label = port.name
            define(port.value, port.value)
        for node in self.graph.nodes:
            is_integer = node in placement.integer_nodes
            b.label, inputs = node.label, [(for_integers if is_integer else for_floats).get(x, x) for x in node.inputs]
            if node in widths and (only is None or node in only):
                layers[node] = layer = self._layer(node, widths[node], formats[placement.source(node.inputs[0])])
                bits = 16 if layer.integers.dtype == I16 else widths[node]
                inputs[1:3] = weights_node(b, layer.integers, layer.steps, bits), constant(layer.bias)
            for old, new in zip(node.outputs, copied(node, inputs), strict=True):
                define(old, new)
            if selects(node) and (picked := for_integers.get(node.inputs[0], inputs[0])) is not inputs[0]:
                (for_integers[node.output],) = copied(node, [picked, *inputs[1:]])

        def ending_at(ports: Sequence[Port]) -> Graph:
            ends = [for_integers if placement.source(port.value) in placement.ports else for_floats for port in ports]
            outputs = [replace(p, value=end.get(p.value, p.value)) for p, end in zip(ports, ends, strict=True)]
            return without_dead_nodes(Graph(self.graph.inputs, tuple(b.nodes), tuple(outputs)))

        return Marked(ending_at(self.graph.outputs), ending_at(placement.choices.judged), formats, unrounded, layers)
