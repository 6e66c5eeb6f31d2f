"""Cortex-A processors with NEON, under Linux."""

from dataclasses import replace
from pathlib import Path

from alohac.backends.backend import cpu_target
from alohac.backends.kernels.isa import Dot, InstructionSet
from alohac.backends.toolchain import linux_toolchain
from alohac.ir.types import I8, I16, U8

_WEIGHTS = {16: "neon_load_i16", 8: "neon_load_i8", 4: "neon_load_i4"}
_WIDENING = tuple(
    Dot(
        "neon_dot_lanes",
        x,
        4,
        "int16x4_t",
        load,
        _WEIGHTS,
        weight_operand="neon_rows",
        by_lane=True,
        instructions=4,
        registers=2,
    )
    for x, load in ((U8, "neon_inputs_u8"), (I8, "neon_inputs_i8"), (I16, "vld1_s16"))
)
_BYTES = Dot("neon_dot4", I8, 4, "int8x16_t", "neon_splat_bytes", {8: "vld1q_s8", 4: "neon_load_nibbles"})

NEON = InstructionSet(
    "neon", "neon.h", lanes=4, registers=16, multiplies_per_cycle=0.5, loads_per_cycle=1, latency=8, dots=_WIDENING
)
NEON64 = InstructionSet("neon64", "neon.h", lanes=4, registers=32, dots=_WIDENING)
NEON_DOT = replace(NEON64, name="neon64-dotprod", flags=("-march=armv8.2-a+dotprod",), dots=(_BYTES, _WIDENING[-1]))

CORTEX_A9 = linux_toolchain("arm-linux-gnueabihf", "armhf", "-mcpu=cortex-a9 -mfpu=neon", "qemu-arm -cpu cortex-a9")
_ARCHITECTURE = Path(__file__).with_name("cortex_a.yaml")

TARGETS = [
    cpu_target("cortex-a9", "ARMv7-A with NEON", _ARCHITECTURE, NEON, CORTEX_A9),
    *(
        cpu_target(
            name,
            summary,
            _ARCHITECTURE,
            isa,
            linux_toolchain("aarch64-linux-gnu", "arm64", "", f"qemu-aarch64 -cpu {cpu}"),
        )
        for name, summary, isa, cpu in (
            ("aarch64", "any 64-bit Arm processor, such as a Cortex-A53", NEON64, "cortex-a53"),
            ("aarch64-dotprod", "64-bit Arm with dot products, such as a Cortex-A55 or A76", NEON_DOT, "cortex-a76"),
        )
    ),
]
