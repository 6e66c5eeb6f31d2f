"""NEURAghe: a Zynq's Cortex-A9 with a 16-bit convolution engine in its programmable logic."""

from pathlib import Path

from alohac.backends.backend import Backend, KernelStyle, Platform, TargetEntry
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.isa import SCALAR
from alohac.backends.targets.cortex_a import CORTEX_A9
from alohac.backends.targets.neuraghe.engine import DDR, Engine
from alohac.backends.targets.neuraghe.fitting import fit
from alohac.backends.targets.neuraghe.fixed_offload import offload_fixed
from alohac.backends.targets.neuraghe.kernel import EngineKernel
from alohac.backends.targets.neuraghe.offload import offload
from alohac.ir.architecture import Architecture
from alohac.ir.graph import Node
from alohac.ir.module import Module
from alohac.ir.ops import Conv
from alohac.ir.target import Pass, Target
from alohac.ir.types import I16
from alohac.passes.layout import assign_layouts
from alohac.passes.pipeline import graph_pass

_STATE_BYTES = 96  # neu_state, with 64-bit pointers


class Neuraghe(Backend):
    precisions = ("q16",)
    builds_natively = True
    state_bytes = _STATE_BYTES

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        super().__init__(name, architecture, SCALAR, style, CORTEX_A9)
        self.engine = Engine.of(architecture)
        self.kernels.insert(0, EngineKernel(self.engine.core, self.engine))
        self.on_engine = lambda node: isinstance(node.op, Conv) and self.why_on_cpu(node) is None
        offloading = Pass("offload", "move convolutions to the engine", self._offload)
        planar = graph_pass("engine-layout", "keep tensors channels-first between engine jobs", assign_layouts)
        self.lowering = [offloading, *self.lowering, planar]

    def _offload(self, module: Module, _: Target) -> Module:
        if module.options.get("precision") == "float32":
            return module
        return module.with_graph(offload(self.engine, offload_fixed(self.engine, module.graph)))

    def why_on_cpu(self, node: Node) -> str | None:
        reason = fit(node, self.engine) if isinstance(node.op, Conv) else None
        return reason if isinstance(reason, str) else None

    def platform(self, unit: Unit) -> Platform:
        engine, ddr_bytes = self.engine, unit.module.scheduled.memory_sizes().get(DDR, 0)
        sizes = {
            "NROW": engine.rows,
            "NCOL": engine.columns,
            "DDR_BYTES": engine.ddr_bytes,
            "INPUT_BYTES": engine.input_bytes,
            "OUTPUT_BYTES": engine.output_bytes,
            "WEIGHT_BYTES": engine.weight_bytes,
        }
        config = "".join(f"#define NEU_{name} {size}u\n" for name, size in sizes.items())
        copies = [
            f"memcpy(state->weights + {offset // I16.itemsize}, {symbol}, {nbytes});"
            for symbol, (offset, nbytes) in unit.staged[DDR].items()
        ]
        state = "neu_state *const state = arena;"
        return Platform(
            headers=["neuraghe_state.h"],
            declarations=f"typedef char state_fits_its_place[sizeof(neu_state) <= {_STATE_BYTES} ? 1 : -1];",
            init=[
                state,
                f"if (neu_open(state, {unit.staged_bytes[DDR] // I16.itemsize}, {ddr_bytes})) return 1;",
                *copies,
            ],
            run_prologue=[state, "unsigned char *const ddr_memory = state->ddr;", "(void)ddr_memory;"],
            deinit=["neu_close(arena);"],
            generated_headers={"neudnn_config.h": f"/* The engine that this project was compiled for. */\n{config}"},
            emulator=["neudnn_emulator.c"],
            emulator_header="neudnn_emulator.h",
            counters={
                f"engine_{name}": f"neudnn_emulator_counters().{name}" for name in ("jobs", "cycles", "bytes_moved")
            },
        )


TARGETS = [
    TargetEntry(
        "neuraghe",
        "Zynq with the NEURAghe convolution engine; runs here on an emulator",
        Path(__file__).with_name("neuraghe.yaml"),
        Neuraghe,
    )
]
