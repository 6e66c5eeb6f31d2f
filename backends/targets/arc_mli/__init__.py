"""Synopsys' ARC EM and HS cores with DSP extensions, through the library embARC MLI 1.1."""

from pathlib import Path
from types import MappingProxyType

from alohac.backends.accelerated import AcceleratedBackend, if_emulated
from alohac.backends.backend import KernelStyle, Platform, platform_target
from alohac.backends.emit.code import config_header
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.isa import SCALAR
from alohac.backends.targets.arc_mli.banks import DCCM, SECTIONS, XCCM, YCCM, Banks
from alohac.backends.targets.arc_mli.cells import SUM_BITS, cell_refusal, offload_cells
from alohac.backends.targets.arc_mli.kernels import MAX_FIELD, WEIGHT_WINDOW, CellKernel, ConvKernel, PoolKernel
from alohac.backends.toolchain import Toolchain
from alohac.ir.architecture import Architecture
from alohac.ir.ops import Recurrent
from alohac.ir.schedule import Run
from alohac.ir.types import F32, I8, I16
from alohac.passes.offload.fixed_engine import FixedEngine
from alohac.passes.offload.legalize import Limits
from alohac.passes.offload.merge import planar_layout
from alohac.passes.quantize.scheme import SCHEMES

_STRIDES = range(1, 17)


class ArcMli(AcceleratedBackend):
    schemes = MappingProxyType({name: SCHEMES[name] for name in ("q16", "q8", "q8w16")})
    estimate_basis = "Cycles are checked against published counts of the EM9D. The clock and the power are assumed."

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        xy = self.xy = Banks.of(architecture)
        toolchain = Toolchain("arc-linux-gnu-", f"-mcpu={'arcem' if xy.has_xy else 'hs38'}", "", {})
        super().__init__(name, architecture, SCALAR, style, toolchain)
        if not architecture.accelerators:
            return
        core = architecture.accelerators[0].name
        limits = Limits(MAX_FIELD, _STRIDES, longest_sum=xy.longest_sum, depthwise=True, vectors=True)
        engine = FixedEngine(
            limits, "half_even", SUM_BITS[I16], SUM_BITS[I8], has_byte_bias=True, vectors_have_relu=False
        )
        pools = PoolKernel(core, xy)
        self.kernels[:0] = [ConvKernel(core, xy), pools, CellKernel(core, xy)]
        self.offer(limits)
        self.lowering = [
            self.offloading(lambda graph: engine.offload(offload_cells(graph, xy))),
            *self.lowering,
            planar_layout(lambda node: not pools.refusal(node)),
        ]

    def why_on_cpu(self, run: Run) -> str | None:
        node = run.node
        if not (self.limits and isinstance(node.op, Recurrent)):
            return super().why_on_cpu(run)
        is_float = node.inputs[0].dtype == F32
        return (
            cell_refusal(node, self.xy)
            or f"MLI's cells need {'--calibrate' if is_float else 'the usual activations and ranges'}"
        )

    def platform(self, unit: Unit) -> Platform:
        if not self.limits:
            return super().platform(unit)
        xy, window = self.xy, max(unit.collected[WEIGHT_WINDOW], default=0)
        windows = {
            YCCM: max(unit.collected[YCCM], default=0),
            DCCM: xy.weight_window + window if window else unit.staged_bytes[DCCM],
        }
        windows = {name: size for name, size in windows.items() if size}
        declarations = [
            f"ALOHAC_ALIGNED({self.alignment}) "
            + f'ALOHAC_SECTION("{SECTIONS[name]}") ' * xy.has_xy
            + f"static unsigned char {name}_memory[{size}];"
            for name, size in windows.items()
        ]
        used = [*[XCCM] * (XCCM in unit.module.scheduled.memory_sizes()), *windows] if xy.has_xy else []
        banks = [
            f"if (!mli_emulate_bank(MLI_{name.upper()}, {name}_memory, sizeof {name}_memory)) return 1;"
            for name in used
        ]
        macros = {"MLI_HAS_XY": int(xy.has_xy), "MLI_BANK_BYTES": (xy.x, xy.y, xy.dccm) if xy.has_xy else (0,)}
        return Platform(
            headers=["mli_tiles.h"],
            declarations="\n".join(declarations),
            init=unit.staging(DCCM, "memcpy(dccm_memory + {offset}, {table}, {bytes});"),
            run_prologue=if_emulated(banks),
            memory_bytes=windows,
            files={"runtime/mli_banks.h": config_header("The XY memories", macros)},
            emulator=["runtime/mli_emulator.c"],
            counters={"mli": "mli_counters"},
        )


TARGETS = [
    platform_target("arc-mli", "ARC EM and HS cores, through embARC MLI", Path(__file__).with_name("em9d.yaml"), ArcMli)
]
