"""Orlando's units, as an architecture file describes them."""

from dataclasses import dataclass

from alohac.backends.accelerated import engine_parameters
from alohac.ir.architecture import Architecture, Core
from alohac.ir.errors import InputError
from alohac.passes.offload.fixed_engine import FixedEngine
from alohac.passes.offload.legalize import Limits

SUM_BITS = 40
_MOST_UNITS = {"CA": 8, "DSP": 16}
_DSP_SIZES = 11, 2**30, 1  # taps, line and chain, where there is no accelerator


def _kind(core: Core) -> str:
    return "CA" if core.parameters else "DSP"


def _number(core: Core) -> int:
    return int(core.name[len(core.name.rstrip("0123456789")) :] or 0)


def unit_name(core: Core) -> str:
    return f"ORLANDO_{_kind(core)}({_number(core)})"


def group_name(core: Core) -> str:
    return f"ORLANDO_ALL_{_kind(core)}S"


@dataclass(frozen=True)
class Chip:
    accelerators: list[Core]
    dsps: list[Core]
    taps: int
    line: int
    chain: int

    @classmethod
    def of(cls, architecture: Architecture) -> "Chip":
        units = architecture.accelerators
        if len(set(map(unit_name, units))) < len(units) or any(_number(c) >= _MOST_UNITS[_kind(c)] for c in units):
            raise InputError("the names of Orlando's accelerators must end in 0 to 7, and those of its DSPs in 0 to 15")
        accelerators = [core for core in units if core.parameters]
        sizes = {tuple(engine_parameters(core, "taps", "line", "chain")) for core in accelerators} or {_DSP_SIZES}
        if len(sizes) > 1:
            raise InputError("all of Orlando's convolution accelerators must have the same parameters")
        return cls(accelerators, [core for core in units if not core.parameters], *sizes.pop())

    @property
    def engine(self) -> FixedEngine:
        limits = Limits(self.taps, range(1, self.taps + 1), self.line, depthwise=bool(self.dsps), vectors=True)
        return FixedEngine(limits, "half_up", SUM_BITS, SUM_BITS, has_byte_bias=False)
