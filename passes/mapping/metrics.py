"""The figures that a scenario can bound or optimize, with their units."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SECURITY_LEVELS = ("low", "medium", "high")


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool
    example: str  # a bound, for messages
    units: Mapping[str, float] = field(default_factory=dict)  # read and shown, smallest first
    other_units: Mapping[str, float] = field(default_factory=dict)  # only read
    levels: tuple[str, ...] = ()  # words for the values 0, 1, ...
    whole: bool = False

    def show(self, value: float) -> str:
        if self.levels:
            return self.levels[int(value)]
        if not self.units:
            return f"{value:g}"
        # The margin sends what would round to 1000 us on to 1 ms.
        fitting = [unit for unit, factor in self.units.items() if abs(value) >= factor * 0.99995]
        unit = fitting[-1] if fitting else next(iter(self.units))
        scaled = value / self.units[unit]
        number = f"{scaled:.4g}" if abs(scaled) < 1000 else f"{scaled:.0f}"
        return f"{number}{'' if unit == '%' else ' '}{unit}"


_BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# MB is read both ways in the field. The smaller reading never passes a point that the other would refuse.
_OTHER_SIZES = {"kB": 1e3, "KB": 2**10, "MB": 1e6, "GB": 1e9}

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        Metric("latency", False, "20 ms", {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}, {"µs": 1e-6}),
        Metric("rate", True, "30 fps", {"fps": 1}, {"Hz": 1, "kHz": 1e3}),
        Metric("energy", False, "1.5 mJ", {"nJ": 1e-9, "uJ": 1e-6, "mJ": 1e-3, "J": 1}, {"µJ": 1e-6}),
        Metric("power", False, "40 mW", {"uW": 1e-6, "mW": 1e-3, "W": 1}, {"µW": 1e-6}),
        Metric("memory", False, "512 KiB", _BINARY, _OTHER_SIZES, whole=True),
        Metric("processors", False, "4", whole=True),
        Metric("accuracy", True, "85 %", {"%": 0.01}),
        Metric("security", True, "medium", levels=SECURITY_LEVELS, whole=True),
    )
}
