"""NEURAghe: a Zynq's Cortex-A9 cores with a 16-bit convolution engine in its programmable logic."""

import math
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from alohac.backends.accelerated import AcceleratedBackend
from alohac.backends.backend import KernelStyle, Platform, platform_target
from alohac.backends.emit.code import config_header
from alohac.backends.emit.unit import Unit
from alohac.backends.targets.cortex_a import CORTEX_A9, NEON
from alohac.backends.targets.neuraghe.cpu_layers import FullyConnectedKernel, MaxPoolKernel, to_fully_connected
from alohac.backends.targets.neuraghe.engine import DDR, Engine
from alohac.backends.targets.neuraghe.kernel import EngineKernel
from alohac.backends.targets.neuraghe.offload import Offloader, merge_pools
from alohac.ir.architecture import Architecture, Core, Memory
from alohac.ir.ops import ShiftConv
from alohac.passes.offload.merge import planar_layout
from alohac.passes.pipeline import graph_pass
from alohac.passes.quantize.scheme import SCHEMES

_STATE_BYTES = 96  # neu_state, with 64-bit pointers
_PLL_HERTZ = 1e9
_MAX_DIVISOR = 63
_CLOCK_REGISTERS = "state->soc->ps7_slcr_addr"


class Neuraghe(AcceleratedBackend):
    schemes = MappingProxyType({"q16": SCHEMES["q16"]})
    estimate_basis = "Fitted to the published rate of ResNet-18; that of VGG-16 it misses widely. Power is assumed."

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        super().__init__(name, architecture, NEON, style, replace(CORTEX_A9, openmp=True))
        self.threads = len(architecture.cores) - len(architecture.accelerators)
        self.engine = Engine.of(architecture) if architecture.accelerators else None
        if not self.engine:
            return
        self.state_bytes = _STATE_BYTES
        offloader, pools = Offloader(self.engine), MaxPoolKernel(architecture.cpu.name)
        self.kernels[:0] = [EngineKernel(self.engine.core, self.engine), FullyConnectedKernel(pools.core), pools]
        self.offer(offloader.limits, saturates_sums=True)
        self.lowering = [
            self.offloading(lambda graph: to_fully_connected(offloader.offload(graph))),
            graph_pass("merge-layers", "merge pools into the engine's jobs", merge_pools),
            *self.lowering,
            planar_layout(lambda node: not pools.refusal(node)),
        ]
        self.splitting = [graph_pass("split", "split jobs, so that the CPU works while they run", offloader.overlap)]

    def switched(self, part: Core | Memory, on: bool) -> str:
        return f"{'start' if on else 'stop'}_fclk({_CLOCK_REGISTERS});" if self._is_engine(part) else ""

    def at_operating_point(self, core: Core) -> str:
        if not (self._is_engine(core) and core.operating_point):
            return ""
        least = _PLL_HERTZ / core.operating_point.frequency
        second = math.ceil(least / _MAX_DIVISOR)
        return f"set_fclk_div({_CLOCK_REGISTERS}, {math.ceil(least / second - 1e-2)}, {second});"

    def _is_engine(self, part: Core | Memory) -> bool:
        return isinstance(part, Core) and self.engine is not None and part.name == self.engine.core

    def platform(self, unit: Unit) -> Platform:
        if not (engine := self.engine):
            return super().platform(unit)
        jobs = [node.op for node in unit.module.graph.nodes if isinstance(node.op, ShiftConv)]
        sizes = {
            "NEU_NROW": engine.rows,
            "NEU_NCOL": engine.columns,
            "NEU_DDR_BYTES": engine.ddr_bytes,
            "NEU_INPUT_BYTES": engine.input_bytes,
            "NEU_OUTPUT_BYTES": engine.output_bytes,
            "NEU_WEIGHT_BYTES": engine.weight_bytes,
            "NEU_USES_POOLING": int(any(job.stride > 1 for job in jobs)),
        }
        state, tensor_bytes = "neu_state *const state = arena;", unit.module.scheduled.memory_sizes().get(DDR, 0)
        return Platform(
            headers=["neuraghe_state.h"],
            declarations=self.state_check("neu_state"),
            init=[
                state,
                f"if (neu_open(state, {unit.staged_bytes[DDR] // 2}, {tensor_bytes})) return 1;",
                *unit.staging(DDR, "memcpy(AT(DATA, state->weights, {offset}), {table}, {bytes});"),
            ],
            run_prologue=[state, "unsigned char *const ddr_memory = state->ddr;", "(void)ddr_memory;"],
            deinit=["neu_close(arena);"],
            runtime=["neudnn_public.cpp"],
            files={"runtime/neudnn_config.h": config_header("The engine", sizes)},
            emulator=["runtime/neudnn_emulator.c"],
            counters={"engine": "neudnn_counters"},
        )


TARGETS = [
    platform_target(
        "neuraghe", "Zynq with the NEURAghe convolution engine", Path(__file__).with_name("zc706.yaml"), Neuraghe
    )
]
