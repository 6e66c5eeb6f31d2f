"""The self-test's input, the output that the interpreter gives for it, and how far C may differ."""

from dataclasses import dataclass

import numpy as np

from alohac.ir.expr import Call, Literal, Operand
from alohac.ir.graph import Graph, Port
from alohac.ir.interpreter import interpret_graph
from alohac.ir.ops import Map
from alohac.ir.types import Array
from alohac.passes.quantize.fixed_point import peel_clamps

FLOAT_TOLERANCE = 1e-4  # of the largest magnitude in an output


@dataclass(frozen=True)
class Golden:
    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]


def _grid_of(graph: Graph, port: Port) -> tuple[float, float, float] | None:
    """The lowest step, the highest step and the step size to which the graph rounds an input, if it does."""
    if port.format:
        return port.format.low, port.format.high, 1
    for node in graph.nodes:
        for term in node.op.expr.walk() if isinstance(node.op, Map) and port.value in node.inputs else ():
            match peel_clamps(term):
                case Call("round", (Call("div", (Operand(), Literal(step))),)), low, high if high - low < 2**16:
                    return low, high, step
    return None


def _random_input(graph: Graph, port: Port, random: np.random.Generator) -> Array:
    """Zeros and ones are valid indices and masks, and [0, 1) is valid for most functions."""
    value = port.value
    uniform = np.asarray(random.random(value.shape))
    if grid := _grid_of(graph, port):
        low, high, step = grid
        return np.asarray(np.rint(low + uniform * (high - low)) * step).astype(value.dtype)
    return np.asarray(uniform if value.dtype.kind == "f" else uniform < 0.5).astype(value.dtype)


def random_inputs(graph: Graph, seed: int = 0) -> list[Array]:
    random = np.random.default_rng(seed)
    return [_random_input(graph, port, random) for port in graph.inputs]


def finite_peak(array: Array) -> float:
    return float(np.abs(array, dtype=np.float64).max(where=np.isfinite(array), initial=0))


def make_golden(graph: Graph) -> Golden:
    """A graph that rounds or cancels turns a last-bit difference into a larger one, which a second run shows."""
    inputs, random = random_inputs(graph), np.random.default_rng(1)
    nudged = [
        np.asarray(x * (1 + random.uniform(-2e-6, 2e-6, x.shape)), x.dtype) if x.dtype.kind == "f" else x
        for x in inputs
    ]
    outputs, others = interpret_graph(graph, inputs), interpret_graph(graph, nudged)
    with np.errstate(invalid="ignore"):
        tolerances = [
            FLOAT_TOLERANCE * finite_peak(y) + 8 * finite_peak(np.asarray(y - other)) if y.dtype.kind == "f" else 0.0
            for y, other in zip(outputs, others, strict=True)
        ]
    return Golden(inputs, outputs, tolerances)
