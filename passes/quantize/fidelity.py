"""How far a quantized graph's outputs are from float's. It needs no labels."""

import math

import numpy as np

from alohac.ir.graph import Value
from alohac.ir.ops import Movement, Softmax
from alohac.ir.ops.quantization import Conversion
from alohac.ir.types import Array

DEFAULT_KL, DEFAULT_RMS = 0.02, 0.05  # the budgets
_SMOOTHING = 1e-4  # keeps a probability that was rounded to zero from counting as infinitely wrong


def softmax_length(value: Value) -> int:
    """The number of classes, if the value holds the results of a softmax in some arrangement; else 0."""
    size = value.type.size
    while (node := value.producer) and isinstance(node.op, Movement | Conversion) and node.inputs[0].type.size == size:
        value = node.inputs[0]
    return value.shape[-1] if value.producer and isinstance(value.producer.op, Softmax) else 0


class Loss:
    """Of one tensor over many samples: mean KL divergence for probabilities, else RMS error over RMS signal."""

    def __init__(self, classes: int = 0, step: float = 0.0, budget: float | None = None) -> None:
        self.budget = budget or (DEFAULT_KL if classes else DEFAULT_RMS)
        self._classes = classes
        self._smoothing = max(step, _SMOOTHING)
        self._error = self._weight = 0.0

    def add(self, got: Array, expected: Array) -> None:
        q, p = got.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            if self._classes:
                q, p = np.maximum(q, 0) + self._smoothing, p + self._smoothing
                self._error += float((p * np.log(p / q) - p + q).sum())
                self._weight += p.size / self._classes
            else:
                self._error += float(np.square(q - p).sum(where=np.isfinite(p)))
                self._weight += float(np.square(p).sum(where=np.isfinite(p)))

    @property
    def value(self) -> float:
        mean = self._error / max(self._weight, 1e-60)
        return math.inf if math.isnan(mean) else mean if self._classes else math.sqrt(mean)

    @property
    def additive(self) -> float:
        """The form in which independent errors add up."""
        return self.value if self._classes else self.value**2

    @property
    def strain(self) -> float:
        """`additive` as a share of what the budget allows."""
        return self.additive / (self.budget if self._classes else self.budget**2)

    @property
    def metric(self) -> str:
        return "KL divergence" if self._classes else "relative RMS error"
