"""ST's Orlando: an ARM host, eight convolution accelerators and sixteen DSPs around banks of SRAM."""

from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from alohac.backends.accelerated import AcceleratedBackend, if_emulated
from alohac.backends.backend import KernelStyle, Platform, platform_target, styled
from alohac.backends.emit.code import config_header, indented
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.cpu import cpu_kernels
from alohac.backends.kernels.isa import SCALAR, SCALAR_ON_ARM
from alohac.backends.targets.orlando.chip import Chip, group_name, unit_name
from alohac.backends.targets.orlando.kernels import INSTANCES, TASKS, ConvKernel, TaskKernel
from alohac.backends.toolchain import Toolchain
from alohac.ir.architecture import Architecture, Core, Memory
from alohac.ir.schedule import Run
from alohac.passes.offload.merge import planar_layout
from alohac.passes.quantize.scheme import SCHEMES

_HOST = Toolchain("arm-none-eabi-", "-mcpu=cortex-m4 -mthumb", "", {}, "arm-none-eabi")


class Orlando(AcceleratedBackend):
    schemes = MappingProxyType(
        {"q16": SCHEMES["q16"], "q8": SCHEMES["q8"], "q8w16": replace(SCHEMES["q8w16"], companded=True)}
    )
    runs_in_epochs = True
    state_bytes = 8  # the first identifier of the model's kernels

    def __init__(self, name: str, architecture: Architecture, style: KernelStyle) -> None:
        super().__init__(name, architecture, SCALAR_ON_ARM, style, _HOST)
        chip = self.chip = Chip.of(architecture)
        if not architecture.accelerators:
            return
        self.kernels[:0] = [
            *(ConvKernel(core.name, chip, chip.accelerators[at:]) for at, core in enumerate(chip.accelerators)),
            *(ConvKernel(dsp.name, chip, [dsp]) for dsp in chip.dsps),
            *(
                TaskKernel(dsp.name, kernel, dsp)
                for dsp in chip.dsps
                for kernel in cpu_kernels(dsp, styled(SCALAR, style))
            ),
        ]
        self.offer(chip.engine.limits)
        self.lowering = [self.offloading(chip.engine.offload), *self.lowering, planar_layout(lambda node: True)]

    def why_on_cpu(self, run: Run) -> str | None:
        return None if self.is_accelerated(run) else super().why_on_cpu(run)

    def switched(self, part: Core | Memory, on: bool) -> str:
        state = str(on).lower()
        if isinstance(part, Core):
            return f"PowerUnits({unit_name(part)}, {state});"
        return f"PowerBank({self.architecture.memories.index(part)}, {state}); /* {part.name} */"

    def at_operating_point(self, core: Core) -> str:
        point = core.operating_point
        if not point or core.kind == "cpu":
            return ""
        return f"SetOperatingPoint({group_name(core)}, {point.megahertz}, {point.millivolts});"

    def _tasks(self, unit: Unit) -> tuple[str, list[str]]:
        """Their definitions, and the statements that tell them of a frame."""
        if not unit.collected[TASKS]:
            return "", []
        ports = {
            name: f"{'const ' * name.startswith('input')}{C_TYPES[port.value.dtype]}"
            for name, port in unit.ports.items()
        }
        given = {"arena": "void", **ports, **({"blob": "const unsigned char"} if self.takes_blob else {})}
        lines = ["/* What the caller gave for this frame. */", "static struct {"]
        lines += [*indented(f"{c_type} *{name};" for name, c_type in given.items()), "} frame;", ""]
        blob = "const unsigned char *const blob = frame.blob; (void)blob; " * self.takes_blob
        lines += [
            f"static void task_{number}(void) {{ {blob}{call} }}"
            for number, call in enumerate(unit.collected[TASKS], 1)
        ]
        return "\n".join(lines), [f"frame.{name} = {name};" for name in given]

    def _config(self) -> str:
        architecture, chip = self.architecture, self.chip
        points = {(p.megahertz, p.millivolts) for core in architecture.cores for p in core.operating_points}
        macros = {
            "ORLANDO_UNITS": f"({' | '.join(map(unit_name, architecture.accelerators)) or '0u'})",
            "ORLANDO_MAX_TAPS": chip.taps,
            "ORLANDO_LINE_PIXELS": chip.line,
            "ORLANDO_MAX_CHAIN": chip.chain,
            "ORLANDO_BANK_BYTES": tuple(memory.size for memory in architecture.memories) or (0,),
            "ORLANDO_OPERATING_POINTS": tuple(sorted(points)) or ((0, 0),),
        }
        return config_header("The chip", macros)

    def platform(self, unit: Unit) -> Platform:
        (tasks, frame), instances = self._tasks(unit), unit.collected[INSTANCES]
        used = unit.module.scheduled.memory_sizes()
        banks = [
            f"if (!EmulateBank({number}, {memory.name}_memory, sizeof {memory.name}_memory)) return 1;"
            for number, memory in enumerate(self.architecture.memories)
            if memory in self.banks and memory.name in used
        ]
        first_id = "unsigned *const first_id = arena;"
        return Platform(
            headers=["orlando.h"],
            declarations=tasks,
            init=[
                first_id,
                "*first_id = ~0u; /* which no model has, if it must be closed early */",
                *if_emulated(banks),
                f"if (!AllocateKernels({len(instances)}, first_id)) return 1;",
                *(line for instance in instances for line in instance),
            ],
            run_prologue=[first_id, "(void)first_id;", *frame],
            deinit=["ReleaseKernels(*(unsigned *)arena);"],
            files={"runtime/orlando_config.h": self._config()},
            emulator=["runtime/orlando_emulator.c"],
            counters={"accelerator": "orlando_ca_counters", "dsp": "orlando_dsp_counters"},
        )


TARGETS = [
    platform_target(
        "orlando",
        "ST's Orlando: convolution accelerators and DSPs",
        Path(__file__).with_name("prototype.yaml"),
        Orlando,
    )
]
