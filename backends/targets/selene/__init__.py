"""SELENE: NOEL-V RISC-V cores that drive the accelerator HLSinf through the framework SAF."""

from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from alohac.backends.accelerated import AcceleratedBackend, memory_sizes
from alohac.backends.backend import KernelStyle, Platform, integer_passes, platform_target
from alohac.backends.emit.code import config_header
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.isa import SCALAR
from alohac.backends.targets.selene.engine import SHARED, Engine
from alohac.backends.targets.selene.kernel import EngineKernel
from alohac.backends.targets.selene.layout import keep_blocks
from alohac.backends.targets.selene.merging import merge_stages
from alohac.backends.toolchain import linux_toolchain
from alohac.ir.architecture import Architecture
from alohac.ir.module import Module
from alohac.ir.target import Pass, Target
from alohac.ir.types import U8, round_up
from alohac.passes.layout import assign_layouts
from alohac.passes.pipeline import graph_pass
from alohac.passes.quantize.marks import is_quantized
from alohac.passes.quantize.scheme import SCHEMES

_NOEL_V = linux_toolchain("riscv64-linux-gnu", "riscv64", "-march=rv64gc", "qemu-riscv64")
_AXI_BYTES = 16


class Selene(AcceleratedBackend):
    schemes = MappingProxyType({"q8": replace(SCHEMES["q8"], unsigned=True)})

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        super().__init__(name, architecture, SCALAR, style, _NOEL_V)
        self.engines = list(map(Engine.of, architecture.accelerators))
        if not self.engines:
            return
        self.state_bytes, self.alignment = 32, _AXI_BYTES
        (self._shared_bytes,) = memory_sizes(architecture, SHARED)
        self.kernels[:0] = [EngineKernel(engine.core, engine) for engine in self.engines]
        self.limits = self.engines[0].limits
        if integer := next((engine for engine in self.engines if engine.is_integer), None):
            self.offer(integer.limits, gives_only_bytes=True)
        integerize, fit_layers = integer_passes(SCALAR, [U8])
        self.lowering = [
            Pass("offload", "legalize layers, and move them to the accelerator", self._offload),
            integerize,
            graph_pass("engine-layout", "keep tensors in blocks between the engine's layers", keep_blocks),
            graph_pass("merge-layers", "merge activations, pools and more into the engine's layers", merge_stages),
            graph_pass("transforms", "shorten the transforms that are left", assign_layouts),
            fit_layers,
        ]

    def _offload(self, module: Module, _: Target) -> Module:
        """A bitstream has one configuration, so a model uses only one."""
        in_integers = is_quantized(module.graph) and module.options.get("precision") != "float32"
        engine = min(self.engines, key=lambda engine: engine.is_integer != in_integers)
        return module.with_graph(engine.offload(module.graph))

    def platform(self, unit: Unit) -> Platform:
        if not self.engines:
            return super().platform(unit)
        schedule = unit.module.scheduled
        cores = {run.core for run in schedule.runs}
        engine = min(self.engines, key=lambda engine: engine.core not in cores)
        weights = round_up(schedule.memory_sizes().get(SHARED, 0), _AXI_BYTES)
        sizes = {
            "INTEGER": int(engine.is_integer),
            "CPI": engine.cpi,
            "CPO": engine.cpo,
            "WMAX": engine.wmax,
            "HMAX": engine.hmax,
            "SHARED_BYTES": self._shared_bytes,
        }
        state = "selene_state *const state = arena;"
        return Platform(
            headers=["selene_state.h"],
            declarations=f"{self.state_check('selene_state')}\nenum {{ WEIGHTS = {weights} }}; /* their offset */",
            init=[
                state,
                f"if (selene_open(state, WEIGHTS + {unit.staged_bytes[SHARED]})) return 1;",
                *unit.staging(
                    SHARED, "if (SAF_bufferAddItem(&state->shared, WEIGHTS + {offset}, {table}, {bytes})) return 1;"
                ),
            ],
            run_prologue=[state, "unsigned char *const shared_memory = state->shared.data;", "(void)shared_memory;"],
            deinit=["selene_close(arena);"],
            files={
                "runtime/hlsinf_config.h": config_header(
                    "The configuration of HLSinf", {f"HLSINF_{key}": n for key, n in sizes.items()}
                )
            },
            emulator=["runtime/saf_emulator.c"],
            counters={"engine": "hlsinf_counters"},
        )


TARGETS = [
    platform_target(
        "selene", "SELENE: RISC-V with the HLSinf accelerator", Path(__file__).with_name("either.yaml"), Selene
    )
]
