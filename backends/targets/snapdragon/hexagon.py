"""The Hexagon DSP: the generator's integer kernels in HVX, as the methods of one module."""

from dataclasses import dataclass

from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Function, Unit
from alohac.backends.kernels.isa import Dot, InstructionSet
from alohac.backends.targets.snapdragon.device import DeviceKernel, DeviceUnit
from alohac.ir.schedule import Run
from alohac.ir.types import I16, I32, U8, DType, is_narrow

DSP, METHODS = "dsp", "methods"
SLACK_BYTES = 256  # HVX_SLACK

HVX = InstructionSet(
    "hvx",
    "hvx.h",
    lanes=32,
    registers=30,
    multiplies_per_cycle=1,
    loads_per_cycle=1,
    latency=2,
    largest_tile=(8, 4),
    dots=(
        Dot(
            "hvx_dot4",
            U8,
            4,
            "vi32",
            "hvx_splat_bytes",
            {8: "hvx_bytes", 4: "hvx_nibbles"},
            load_aligned_input="hvx_splat_aligned_bytes",
        ),
        Dot(
            "hvx_dot2",
            I16,
            2,
            "int32_t",
            "hvx_word",
            {16: "hvx_halves", 8: "hvx_bytes_as_halves"},
            weight_operand="vi32",
            load_aligned_input="hvx_aligned_word",
        ),
    ),
)


@dataclass(frozen=True)
class HexagonKernel(DeviceKernel):
    memory = DSP
    queue_depth = 64  # DSP_QUEUE_SLOTS

    def type_refusal(self, dtypes: set[DType]) -> str | None:
        return (
            None
            if all(is_narrow(dtype) or dtype == I32 for dtype in dtypes)
            else "HVX has only integers of up to 32 bits"
        )

    def emit(self, run: Run, unit: Unit) -> list[str]:
        device = DeviceUnit.of(unit, DSP)
        name, arguments = self.inner.defined(Function(device, run))
        device.collected[METHODS].append(
            (unit.job_numbers[run], quoted(run.node.label), f"{name}({', '.join(arguments)});")
        )
        return [f"if (dsp_invoke(state->dsp, {unit.job_numbers[run]})) return 1;"]

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        return [f"if (dsp_wait(state->dsp, {unit.job_numbers[run]})) return 1;"]
