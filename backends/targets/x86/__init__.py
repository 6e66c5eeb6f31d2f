"""x86-64 with AVX2 or AVX-512, and `host`, which picks the best that this machine has."""

from dataclasses import replace
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from alohac.backends.backend import TargetEntry, cpu_target
from alohac.backends.kernels.isa import SCALAR, Dot, InstructionSet
from alohac.backends.targets import portable
from alohac.ir.types import I16, U8

_BYTES = Dot("vi32_dot4", U8, 4, "vi32", "vi32_splat_group", {8: "vi32_load_groups", 4: "vi32_load_nibbles"})
_HALVES = Dot("vi32_dot2", I16, 2, "vi32", "vi32_splat_group", {16: "vi32_load_groups", 8: "vi32_load_byte_pairs"})
_EMULATED_DOTS = replace(_BYTES, instructions=3, registers=2), _HALVES
_HAS_VNNI = "x86_features.h", "x86_has_vnni"

AVX2 = InstructionSet(
    "avx2",
    "avx2.h",
    lanes=8,
    registers=16,
    has_large_caches=True,
    packs_bytes=True,
    flags=("-mavx2", "-mfma"),
    probe=("x86_features.h", "x86_has_avx2"),
    dots=_EMULATED_DOTS,
)
AVX512 = InstructionSet(
    "avx512",
    "avx512.h",
    lanes=16,
    registers=32,
    has_large_caches=True,
    packs_bytes=True,
    flags=("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"),
    probe=("x86_features.h", "x86_has_avx512"),
    dots=tuple(replace(dot, primitive=f"{dot.primitive}_vnni", probe=_HAS_VNNI) for dot in (_BYTES, _HALVES)),
)
_AVX512_WITHOUT_VNNI = replace(AVX512, dots=_EMULATED_DOTS)


def runs_here(isa: InstructionSet) -> bool:
    features = [flag.removeprefix("-m").upper().replace("FMA", "FMA3") for flag in isa.flags]
    features += ["AVX512VNNI" for dot in isa.dots if dot.probe == _HAS_VNNI]
    return all(__cpu_features__.get(feature) for feature in features)


def _entry(name: str, summary: str, isa: InstructionSet) -> TargetEntry:
    architecture = portable.ARCHITECTURE if isa is SCALAR else Path(__file__).with_name(f"{isa.name}.yaml")
    return cpu_target(name, summary, architecture, isa)


_HOST = next(isa for isa in (AVX512, _AVX512_WITHOUT_VNNI, AVX2, SCALAR) if runs_here(isa))

TARGETS = [
    _entry("host", f"the best that this CPU has: {_HOST.name}", _HOST),
    _entry("x86-avx2", "x86-64 with AVX2 and FMA", AVX2),
    _entry("x86-avx512", "x86-64 with AVX-512 F, BW, DQ and VL, and VNNI for integer models", AVX512),
]
