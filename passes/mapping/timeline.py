"""A schedule laid out in time, by the estimate or by the simulator. Times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from alohac.ir.schedule import Run


@dataclass(frozen=True)
class Span:
    run: Run
    cores: Sequence[str]
    start: float
    end: float


@dataclass(frozen=True)
class Timeline:
    spans: Sequence[Span]  # in the order of the schedule's runs
    ticks: Sequence[float]  # when the program reaches each step of the schedule, and then its end

    @property
    def latency(self) -> float:
        return self.ticks[-1]
