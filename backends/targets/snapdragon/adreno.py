"""The Adreno GPU: the generator's float kernels in OpenCL C, with a work item for each tile."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from alohac.backends.emit.code import INDENT, Index
from alohac.backends.emit.unit import Function, Unit
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.targets.snapdragon.device import DeviceKernel, DeviceUnit
from alohac.ir.schedule import Run
from alohac.ir.types import F32, DType

GPU = "gpu"
_DIMENSIONS = 3

# Small tiles keep many work items resident.
OPENCL = InstructionSet("opencl", "opencl.h", lanes=4, registers=14, largest_tile=(4, 2))


class _WorkItem(Function):
    """The three outermost shared loops become the dimensions of a launch. Loops side by side share one."""

    def __init__(self, unit: Unit, run: Run) -> None:
        super().__init__(unit, run)
        self.sizes: list[int] = []  # outermost first
        self._taken = [0]  # the work items that earlier loops have, at each open level

    @contextmanager
    def shared_loop(
        self, name: str, values: range, scoped: bool = True, bounds: tuple[str, str] | None = None
    ) -> Iterator[Index]:
        level, first = len(self._taken) - 1, self._taken[-1]
        if level == _DIMENSIONS:
            with self.loop(name, values, scoped) as index:
                yield index
            return
        end, item = first + len(values), f"item{level}"
        self._taken[-1:] = end, 0
        self.sizes[level : level + 1] = [max([end, *self.sizes[level : level + 1]])]
        is_mine = (
            f"{item} == {first}" if len(values) == 1 else f"{item} >= {first} && " * (first > 0) + f"{item} < {end}"
        )
        with self.block(f"if ({is_mine})"):
            if len(values) > 1:
                self.line(f"const int {name} = {Index.of(item) * values.step + (values.start - first * values.step)};")
            yield Index.of(name) if len(values) > 1 else Index(offset=values.start)
        self._taken.pop()

    def define(self, stem: str, comment: str) -> tuple[str, list[str]]:
        items = (f"item{level} = (int)get_global_id({len(self.sizes) - 1 - level})" for level in range(len(self.sizes)))
        self.lines.insert(0, f"{INDENT}const int {', '.join(items)};")
        return super().define(stem, comment)


def in_global_memory(code: str) -> str:
    return re.sub(r"\b(const )?float \*", r"__global \g<0>", code)


@dataclass(frozen=True)
class AdrenoKernel(DeviceKernel):
    memory = GPU
    queue_depth = 64

    def type_refusal(self, dtypes: set[DType]) -> str | None:
        return None if dtypes == {F32} else "the GPU's kernels have only float32"

    def emit(self, run: Run, unit: Unit) -> list[str]:
        device = DeviceUnit.of(unit, GPU)
        name, arguments = self.inner.defined(f := _WorkItem(device, run))
        sizes = ", ".join(map(str, [*reversed(f.sizes), 1, 1][:_DIMENSIONS]))
        launch = f"{name.upper()}, (size_t[]){{{sizes}}}, (void *[]){{{', '.join(arguments)}}}"
        return [f"if (gpu_launch(state->gpu, {launch})) return 1;"]

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        return ["if (gpu_finish(state->gpu)) return 1;"]
