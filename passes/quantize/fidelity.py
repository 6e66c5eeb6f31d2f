"""How far a quantized graph's outputs are from float's. It needs no labels."""

import math
from collections.abc import Sequence

import numpy as np

from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Value
from alohac.ir.ops import Concat, Movement, Softmax
from alohac.ir.ops.quantization import Conversion
from alohac.ir.types import F32, Array
from alohac.passes.quantize.choices import Choices, is_real

KL, RMS, MISMATCH = "KL divergence", "relative RMS error", "share of values that differ"
DEFAULT_BUDGETS = {KL: 0.02, RMS: 0.05, MISMATCH: 0.05}
_SMOOTHING = 1e-4  # keeps a probability that was rounded to zero from counting as infinitely wrong


class Loss:
    """Of one tensor over many samples. KL divergence is the mean over rows of `classes` probabilities."""

    def __init__(self, metric: str = RMS, budget: float | None = None, classes: int = 1, step: float = 0.0) -> None:
        self.metric = metric
        self.budget = budget or DEFAULT_BUDGETS[metric]
        self._classes = classes
        self._smoothing = max(step, _SMOOTHING)
        self._error = self._weight = 0.0

    def add(self, got: Array, expected: Array) -> None:
        q, p = got.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            if self.metric == RMS:
                self._error += float(np.square(q - p).sum(where=np.isfinite(p)))
                self._weight += float(np.square(p).sum(where=np.isfinite(p)))
                return
            q, p = np.maximum(q, 0) + self._smoothing, p + self._smoothing
            self._error += float((p * np.log(p / q) - p + q if self.metric == KL else got != expected).sum())
            self._weight += p.size / self._classes

    @property
    def additive(self) -> float:
        """The form in which independent errors add up."""
        mean = self._error / max(self._weight, 1e-60)
        return math.inf if math.isnan(mean) else mean

    @property
    def value(self) -> float:
        return math.sqrt(self.additive) if self.metric == RMS else self.additive

    @property
    def allowed(self) -> float:
        """The budget in the form of `additive`."""
        return self.budget**2 if self.metric == RMS else self.budget

    @property
    def strain(self) -> float:
        return self.additive / self.allowed


def _rearranged_from(value: Value) -> tuple[Value, Array]:
    """The tensor that `value` holds in another order or format, and the place in it of each element."""
    chain, size = [], value.type.size
    while (node := value.producer) and isinstance(node.op, Movement | Conversion) and node.inputs[0].type.size == size:
        chain.append(node.op)
        value = node.inputs[0]
    places = np.arange(size).reshape(value.shape)
    for op in reversed(chain):
        places = op.evaluate([places])[0] if isinstance(op, Movement) else places
    return value, places


class OutputLoss:
    """Judges each part of a concatenation alone, so that large boxes cannot hide the scores beside them."""

    def __init__(self, value: Value, rounding: Format | None, budget: float | None) -> None:
        """`value` is the output in the model that sets the standard, and `rounding` the format that it is given.

        8-bit probabilities are compared with rounded ones, or many classes alone would exceed any budget.
        """
        source, places = _rearranged_from(value)
        self._rounding = rounding
        self._owners = np.zeros((), int)
        parts: Sequence[Value] = [source]
        if source.producer and isinstance(source.producer.op, Concat):
            parts = source.producer.inputs
            numbered = [np.full(part.shape, number, np.int32) for number, part in enumerate(parts)]
            self._owners = source.producer.op.evaluate(numbered)[0].reshape(-1)[places]
        self.parts = [self._loss_of(_rearranged_from(part)[0], budget) for part in parts]

    def _loss_of(self, value: Value, budget: float | None) -> Loss:
        if value.producer and isinstance(value.producer.op, Softmax):
            return Loss(KL, budget, value.shape[-1], self._rounding.scale if self._rounding else 0)
        return Loss(RMS if is_real(value) or self._rounding else MISMATCH, budget)

    def add(self, got: Array, expected: Array) -> None:
        for number, loss in enumerate(self.parts):
            own = self._owners == number
            wanted = expected[own]
            if loss.metric == KL and self._rounding and self._rounding.dtype.itemsize == 1:
                wanted = self._rounding.dequantize(self._rounding.quantize(wanted.astype(F32)))
            loss.add(got[own], wanted)


def chosen_outputs(graph: Graph) -> set[str]:
    """Those that one near-tie after a rounded layer can change beyond comparing, element by element."""
    chosen = Choices(graph).chosen
    return {port.name for port in graph.outputs if port.value in chosen}


def worst(losses: Sequence[Loss]) -> Loss:
    return max(losses, key=lambda loss: loss.strain, default=Loss())
