"""The self-test's input, the output that the interpreter gives for it, and how far C may differ."""

from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.expr import Call, Literal, Operand
from alohac.ir.graph import Graph, Port
from alohac.ir.interpreter import interpret_graph
from alohac.ir.ops import Loop, Map, NonZero, Sort, Suppress
from alohac.ir.ops.loop import LoopLimitError
from alohac.ir.storage import STORAGE
from alohac.ir.types import F32, F64, Array, DType, computed_as, widened
from alohac.passes.quantize.fixed_point import peel_clamps
from alohac.passes.quantize.ties import with_ties_turned

FLOAT_TOLERANCE = 1e-4  # of the largest magnitude in an output
_STEADY = 0.01
_TRIES = 6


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


def _random_input(graph: Graph, port: Port, random: np.random.Generator, share: float) -> Array:
    """Zeros and ones are valid indices and masks, and [0, 1) is valid for most functions."""
    value = port.value
    uniform = np.asarray(random.random(value.shape))
    if grid := _grid_of(graph, port):
        low, high, step = grid
        return np.asarray(np.rint((low + uniform * (high - low)) * share) * step).astype(value.dtype)
    return np.asarray(uniform if computed_as(value.dtype).kind == "f" else uniform < 0.5).astype(value.dtype)


def random_inputs(graph: Graph, seed: int = 0, share: float = 1) -> list[Array]:
    """A rounded input covers `share` of its range."""
    random = np.random.default_rng(seed)
    return [_random_input(graph, port, random, share) for port in graph.inputs]


def finite_peak(array: Array) -> float:
    return float(np.abs(array := widened(array), dtype=np.float64).max(where=np.isfinite(array), initial=0))


def float_tolerance(dtype: DType) -> float:
    """Of the largest magnitude in a tensor. A narrow float may round the other way."""
    return FLOAT_TOLERANCE + (STORAGE[dtype].step if dtype in STORAGE else 0)


def _golden(graph: Graph, seed: int) -> tuple[Golden, bool]:
    """A graph that rounds or cancels turns a last-bit difference into a larger one, which a second run shows.

    Also says whether that run kept every integer, and every float roughly.
    """
    inputs, random = random_inputs(graph, seed, 0.5**seed), np.random.default_rng(1)
    nudged = [
        np.asarray(x * (1 + random.uniform(-2e-6, 2e-6, x.shape)), x.dtype) if x.dtype in (F32, F64) else x
        for x in inputs
    ]
    outputs, tolerances, is_steady = interpret_graph(graph, inputs), [], True
    reruns = [interpret_graph(graph, nudged), *(interpret_graph(turned, inputs) for turned in with_ties_turned(graph))]
    for port, y, *others in zip(graph.outputs, outputs, *reruns, strict=True):
        with np.errstate(invalid="ignore"):
            is_float, moved = (
                computed_as(y.dtype).kind == "f",
                max(finite_peak(np.subtract(widened(y), widened(other), dtype=F64)) for other in others),
            )
        tolerances.append(
            float_tolerance(y.dtype) * finite_peak(y) + 8 * moved if is_float else 8 * moved * bool(port.format)
        )
        is_steady &= moved <= _STEADY * finite_peak(y) * is_float
    return Golden(inputs, outputs, tolerances), is_steady


def make_golden(graph: Graph) -> Golden:
    """Where a graph chooses, an input is sought that is not near a tie, and on which its loops end."""
    chooses = any(isinstance(node.op, Sort | Suppress | NonZero | Loop) for node in graph.nodes)
    first, problem = None, ""
    for seed in range(_TRIES if chooses else 1):
        try:
            golden, is_steady = _golden(graph, seed)
        except LoopLimitError as error:
            problem = str(error)
            continue
        if is_steady:
            return golden
        first = first or golden
    if first is None:
        raise InputError(f"on the self-test's inputs, which lie between 0 and 1, {problem}")
    return first
