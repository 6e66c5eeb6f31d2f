"""x86-64 with AVX2 or AVX-512, and `host`, which picks the best that this machine has."""

from dataclasses import replace
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from alohac.backends.backend import Backend, TargetEntry
from alohac.backends.kernels.isa import SCALAR, Dot, InstructionSet
from alohac.backends.targets import portable
from alohac.ir.architecture import Architecture
from alohac.ir.types import I16, U8

_EMULATED_DOTS = (Dot("vi32_dot4", U8, instructions=3, registers=2), Dot("vi32_dot2", I16, instructions=1))
_HAS_VNNI = "x86_features.h", "x86_has_vnni"

AVX2 = InstructionSet(
    "avx2",
    "avx2.h",
    lanes=8,
    registers=16,
    flags=("-mavx2", "-mfma"),
    probe=("x86_features.h", "x86_has_avx2"),
    dots=_EMULATED_DOTS,
)
AVX512 = InstructionSet(
    "avx512",
    "avx512.h",
    lanes=16,
    registers=32,
    flags=("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"),
    probe=("x86_features.h", "x86_has_avx512"),
    dots=(Dot("vi32_dot4_vnni", U8, probe=_HAS_VNNI), Dot("vi32_dot2_vnni", I16, probe=_HAS_VNNI)),
)
_AVX512_WITHOUT_VNNI = replace(AVX512, dots=_EMULATED_DOTS)


def runs_here(isa: InstructionSet) -> bool:
    features = [flag.removeprefix("-m").upper().replace("FMA", "FMA3") for flag in isa.flags]
    features += ["AVX512VNNI" for dot in isa.dots if dot.probe == _HAS_VNNI]
    return all(__cpu_features__.get(feature) for feature in features)


def _architecture(isa: InstructionSet) -> Path:
    return portable.ARCHITECTURE if isa is SCALAR else Path(__file__).with_name(f"{isa.name}.yaml")


def _entry(name: str, summary: str, isa: InstructionSet) -> TargetEntry:
    def create(name: str, architecture: Architecture, reference: bool) -> Backend:
        return Backend(name, architecture, isa, reference)

    return TargetEntry(name, summary, _architecture(isa), create)


_HOST = next(isa for isa in (AVX512, _AVX512_WITHOUT_VNNI, AVX2, SCALAR) if runs_here(isa))

TARGETS = [
    _entry("host", f"the best that this CPU has: {_HOST.name}", _HOST),
    _entry("x86-avx2", "x86-64 with AVX2 and FMA", AVX2),
    _entry("x86-avx512", "x86-64 with AVX-512 F, BW, DQ and VL, and VNNI for integer models", AVX512),
]
