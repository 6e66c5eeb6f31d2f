"""The Snapdragon 845: Kryo cores with NEON, a Hexagon DSP with HVX for integers, and an Adreno GPU for floats."""

from pathlib import Path
from typing import Any

from alohac.backends.accelerated import NO_ACCELERATOR, AcceleratedBackend, memory_sizes
from alohac.backends.backend import KernelStyle, Platform, integer_passes, platform_target
from alohac.backends.emit.code import config_header
from alohac.backends.emit.rendering import templates
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import FunctionKernel
from alohac.backends.kernels.conv import ConvKernel
from alohac.backends.kernels.depthwise import DepthwiseKernel, PoolKernel
from alohac.backends.kernels.elementwise import MapKernel
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.movement import CopyKernel, GatherKernel
from alohac.backends.kernels.recurrent import RecurrentKernel
from alohac.backends.kernels.reduce import ReduceKernel
from alohac.backends.targets.cortex_a import NEON64
from alohac.backends.targets.snapdragon.adreno import GPU, OPENCL, AdrenoKernel, in_global_memory
from alohac.backends.targets.snapdragon.device import DeviceKernel, DeviceUnit
from alohac.backends.targets.snapdragon.hexagon import DSP, HVX, METHODS, SLACK_BYTES, HexagonKernel
from alohac.backends.toolchain import linux_toolchain
from alohac.ir.architecture import Architecture, Core, Memory
from alohac.ir.errors import InputError
from alohac.ir.schedule import Run

# Its Kryo 385 has no dot products.
_KRYO = linux_toolchain("aarch64-linux-gnu", "arm64", "-mtune=cortex-a75", "qemu-aarch64 -cpu cortex-a53")
_DSP_CACHE_BYTES = 512 * 1024
_NO_CACHE_BLOCKING = 2**40


def _tiled_kernels(core: str, isa: InstructionSet, cache_bytes: int) -> list[FunctionKernel[Any]]:
    return [
        MapKernel(core, isa),
        *(kernel(core, isa, cache_bytes) for kernel in (DepthwiseKernel, ConvKernel, PoolKernel)),
    ]


class Snapdragon(AcceleratedBackend):
    state_bytes = 32
    gates_unused_parts = False

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        super().__init__(name, architecture, NEON64, style, _KRYO)
        cores = architecture.accelerators
        dsps, gpus = ([core for core in cores if core.supports("conv", bits)] for bits in (8, 32))
        if max(len(dsps), len(gpus)) > 1 or len(dsps + gpus) != len(cores) or (dsps and dsps == gpus):
            raise InputError(
                "a Snapdragon's accelerators are one DSP, with an 8-bit conv, and one GPU, with a 32-bit conv"
            )
        self._dsp = dsps[0] if dsps else None
        devices: list[DeviceKernel] = []
        hvx, opencl = (isa if style == "fast" else isa.compact() for isa in (HVX, OPENCL))
        for core in (core.name for core in dsps):
            self.alignment, self.lowering = 4 * HVX.lanes, integer_passes(HVX)
            inner = _tiled_kernels(core, hvx, _DSP_CACHE_BYTES)
            inner += [
                RecurrentKernel(core, hvx, _DSP_CACHE_BYTES),
                ReduceKernel(core, hvx),
                CopyKernel(core, hvx),
                GatherKernel(core, hvx),
            ]
            devices += [HexagonKernel(core, kernel) for kernel in inner]
        for core in (core.name for core in gpus):
            devices += [AdrenoKernel(core, kernel) for kernel in _tiled_kernels(core, opencl, _NO_CACHE_BLOCKING)]
        self._devices = devices
        self.kernels[:0] = devices

    def why_on_cpu(self, run: Run) -> str | None:
        node = run.node
        if self.is_accelerated(run):
            return None
        kernels = [kernel for kernel in self._devices if kernel.handles(node.op)]
        if any(kernel.refusal(node) is None for kernel in kernels):
            return "the mapping leaves it there, where it is faster or where it was put"
        # The last kernel of a device is its most general one.
        reasons = {kernel.core: kernel.refusal(node) for kernel in kernels}
        return "; ".join(filter(None, reasons.values())) or (
            "no accelerator has such layers" if self._devices else NO_ACCELERATOR
        )

    def switched(self, part: Core | Memory, on: bool) -> str:
        return f"dsp_power(state->dsp, {str(on).lower()});" if part == self._dsp else ""

    def at_operating_point(self, core: Core) -> str:
        return (
            f"dsp_clock(state->dsp, {core.operating_point.megahertz});"
            if core == self._dsp and core.operating_point
            else ""
        )

    def _dsp_part(self, host: Unit) -> Platform:
        unit, (size,) = DeviceUnit.of(host, DSP), memory_sizes(self.architecture, DSP)
        tables, _ = unit.constants.definitions("")
        source = _render("model_dsp.c.j2", host, unit=unit, tables=tables, methods=unit.collected[METHODS])
        fastest = max((point.megahertz for point in self._dsp.operating_points), default=0) if self._dsp else 0
        return Platform(
            declarations=f"dsp_skeleton {unit.name};",
            init=[
                _opened(DSP, f"DSP_MODULE({unit.name})", unit.nbytes + SLACK_BYTES, host),
                *host.staging(
                    DSP, f"memcpy(state->dsp_memory + {unit.weights_start} + {{offset}}, {{table}}, {{bytes}});"
                ),
            ],
            deinit=["if (state->dsp) dsp_close(state->dsp);"],
            runtime=["hvx.h", "dsp_process.c"],
            files={
                f"{unit.name}.c": source,
                "runtime/dsp_config.h": config_header(
                    "The DSP", {"DSP_SHARED_BYTES": size, "DSP_MAX_MEGAHERTZ": fastest}
                ),
            },
            emulator=["runtime/dsp_emulator.c", f"{unit.name}.c"],
            counters={"dsp": "dsp_counters"},
        )

    def _gpu_part(self, host: Unit) -> Platform:
        unit, (size,) = DeviceUnit.of(host, GPU), memory_sizes(self.architecture, GPU)
        names = ", ".join(kernel.name.upper() for kernel in unit.kernels)
        return Platform(
            declarations=f"extern const gpu_program {unit.name};\nenum {{ {names} }};",
            init=[
                _opened(GPU, f"&{unit.name}", unit.nbytes, host),
                *host.staging(
                    GPU, f"memcpy(state->gpu_memory + {unit.weights_start} + {{offset}}, {{table}}, {{bytes}});"
                ),
            ],
            deinit=["if (state->gpu) gpu_close(state->gpu);"],
            runtime=["opencl.h", "gpu_opencl.c"],
            files={
                f"{unit.name}.cl": _render("model_gpu.cl.j2", host, unit=unit, in_global_memory=in_global_memory),
                f"{unit.name}.c": _render("model_gpu.c.j2", host, unit=unit),
                "runtime/gpu_config.h": config_header("The GPU", {"GPU_SHARED_BYTES": size}),
            },
            emulator=["runtime/gpu_emulator.c"],
            counters={"gpu": "gpu_counters"},
        )

    def platform(self, unit: Unit) -> Platform:
        used = {memory: bool(unit.collected[memory]) for memory in (DSP, GPU)}
        if not any(used.values()):
            return super().platform(unit)
        state, cleared = "snapdragon_state *const state = arena;", "*state = (snapdragon_state){0};"
        whole = Platform(
            headers=["snapdragon_state.h"],
            declarations=self.state_check("snapdragon_state"),
            init=[state, cleared],
            run_prologue=[
                state,
                "unsigned char *const dsp_memory = state->dsp_memory, *const gpu_memory = state->gpu_memory;",
                "(void)dsp_memory, (void)gpu_memory;",
            ],
            deinit=[state],
            make=_render("rules.mk.j2", unit, **used).rstrip(),
            cmake=_render("rules.cmake.j2", unit, **used).rstrip(),
        )
        for memory, part in ((DSP, self._dsp_part), (GPU, self._gpu_part)):
            whole = whole + part(unit) if used[memory] else whole
        return whole + Platform(deinit=[cleared])


def _opened(device: str, code: str, nbytes: int, host: Unit) -> str:
    call = f"{device}_open({code}, {nbytes}, &state->{device}, &state->{device}_memory)"
    return f"if ({call}) return {host.name}_deinit(arena), 1;"


def _render(template: str, host: Unit, **context: object) -> str:
    return templates(Path(__file__).parent).get_template(template).render(name=host.name, **context)


TARGETS = [
    platform_target(name, summary, Path(__file__).with_name("sdm845.yaml"), Snapdragon)
    for name, summary in (
        ("snapdragon", "Snapdragon 845: CPU, Hexagon DSP and Adreno GPU"),
        ("hexagon", "the same as snapdragon"),
    )
]
