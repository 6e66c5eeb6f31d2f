"""64-bit RISC-V with vectors, under Linux. The kernels use the 128 bits that every such processor has."""

from pathlib import Path

from alohac.backends.backend import cpu_target
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.toolchain import linux_toolchain

RVV = InstructionSet("rvv", "rvv.h", lanes=4, registers=30, multiplies_per_cycle=1, loads_per_cycle=1)

# gcc has the intrinsics only from version 14 on. QEMU 7.2 crashes on some loops that clang vectorises by itself.
_TOOLCHAIN = linux_toolchain(
    "riscv64-linux-gnu",
    "riscv64",
    "-march=rv64gcv -mno-relax -fno-tree-vectorize",
    "qemu-riscv64 -cpu rv64,v=true,vlen=128,vext_spec=v1.0",
    prefers_clang=True,
)

TARGETS = [cpu_target("riscv64", "RV64GCV", Path(__file__).with_name("riscv.yaml"), RVV, _TOOLCHAIN)]
