"""Cortex-M4 and M7 with their DSP instructions, and Cortex-M55 with Helium."""

from dataclasses import replace
from pathlib import Path

from alohac.backends.backend import cpu_target
from alohac.backends.kernels.isa import SCALAR, Dot, InstructionSet
from alohac.backends.toolchain import Toolchain
from alohac.ir.types import I8, I16, U8

_DSP_BYTES = Dot(
    "dsp_dot",
    U8,
    depth=4,
    operand="dsp_quad",
    load_input="dsp_load_u8",
    load_weights={8: "dsp_load_i8", 4: "dsp_load_i4"},
    load_unpacked="dsp_load_unpacked",
    instructions=2,
    load_instructions=3,
    registers=2,
    unroll=4,
)
DSP = replace(
    SCALAR,
    name="dsp",
    header="arm_dsp.h",
    dots=(
        _DSP_BYTES,
        replace(_DSP_BYTES, x=I8, load_input="dsp_load_i8"),
        replace(
            _DSP_BYTES,
            x=I16,
            load_input="dsp_load_i16",
            load_weights={16: "dsp_load_i16", 8: "dsp_load_i8"},
            byte_order=(0, 2, 1, 3),
            load_unpacked="",
            load_instructions=2,
        ),
    ),
)

HELIUM = InstructionSet(
    "helium",
    "helium.h",
    lanes=4,
    registers=8,
    single_issue=True,
    dots=(
        Dot(
            "helium_dot16",
            I8,
            16,
            "int8x16_t",
            "vldrbq_s8",
            {8: "vldrbq_s8", 4: "helium_load_16_nibbles"},
            scalar_sums=6,
            unroll=8,
        ),
        Dot(
            "helium_dot8",
            I8,
            8,
            "int16x8_t",
            "vldrbq_s16",
            {8: "vldrbq_s16", 4: "helium_load_8_nibbles"},
            scalar_sums=6,
            unroll=8,
        ),
        Dot(
            "helium_dot8",
            I16,
            8,
            "int16x8_t",
            "vldrhq_s16",
            {16: "vldrhq_s16", 8: "vldrbq_s16"},
            scalar_sums=6,
            unroll=8,
        ),
    ),
)


def _toolchain(
    cpu: str, machine: str, counter: int, mhz: int, ram: int, megabytes: int, clang: bool = False
) -> Toolchain:
    return Toolchain(
        "arm-none-eabi-",
        f"-mcpu={cpu} -mthumb -mfloat-abi=hard -ffunction-sections -fdata-sections",
        f"qemu-system-arm -M {machine} -nographic -monitor none -serial none "
        "-semihosting -icount shift=6,sleep=off -kernel",
        {"arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi", "qemu-system-arm": "qemu-system-arm"},
        "arm-none-eabi",
        clang,
        {"counter": counter, "mhz": mhz, "ram": ram, "ram_bytes": megabytes * 2**20},
    )


_ARCHITECTURE = Path(__file__).with_name("cortex_m.yaml")
_M4 = _toolchain("cortex-m4 -mfpu=fpv4-sp-d16", "mps2-an386", 0x40028018, 25, 0x21000000, 16)
_M7 = _toolchain("cortex-m7 -mfpu=fpv5-sp-d16", "mps2-an500", 0x40028018, 25, 0x60000000, 16)
_M55 = _toolchain("cortex-m55", "mps3-an547", 0x49302018, 20, 0x60000000, 256, clang=True)

TARGETS = [
    cpu_target("cortex-m4", "Cortex-M4F, with its DSP instructions", _ARCHITECTURE, DSP, _M4),
    cpu_target("cortex-m7", "Cortex-M7F, with its DSP instructions", _ARCHITECTURE, DSP, _M7),
    cpu_target("cortex-m55", "Cortex-M55, with Helium", _ARCHITECTURE, HELIUM, _M55),
]
