"""The kernel that queues a job on the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import INDENT, braced
from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel, first_broken
from alohac.backends.targets.neuraghe.engine import DDR, KERNEL_SIZES, MAX_SHIFT, QUEUE_SLOTS, STRIDES, Engine
from alohac.ir.graph import Node
from alohac.ir.op import Op
from alohac.ir.ops import ShiftConv
from alohac.ir.schedule import Run
from alohac.ir.types import I16, Ints

_SHORTEST_PASS = 620  # cycles; fitted to the published rate of ResNet-18
_METHODS = {"subsample": "NEU_POOL_SUBSAMPLE", "max": "NEU_POOL_MAX", "mean": "NEU_POOL_AVERAGE"}


def size_arrays(**arrays: Ints) -> str:
    declarators = (f"{name}[] = {{{', '.join(map(str, sizes))}}}" for name, sizes in arrays.items())
    return f"static SIZE {', '.join(declarators)};"


@dataclass(frozen=True)
class EngineKernel(Kernel):
    name = "engine_conv"
    memory = DDR
    queue_depth = QUEUE_SLOTS
    engine: Engine

    def handles(self, op: Op) -> bool:
        return isinstance(op, ShiftConv)

    def refusal(self, node: Node) -> str | None:
        op = node.op
        if not isinstance(op, ShiftConv):
            return "it is not a shift_conv"
        x, weights, bias = node.inputs
        (outputs, taps, taps_across, inputs), (images, _, height, width) = weights.shape, x.shape
        lost = taps - 1 - 2 * op.pad
        rules = {
            "constant weights and one computed image": weights.is_constant
            and bias.is_constant
            and not x.is_constant
            and images == 1,
            "a 3x3 or 5x5 kernel": taps == taps_across and taps in KERNEL_SIZES,
            "no padding, or half a kernel": op.pad in (0, taps // 2),
            f"a shift of at most {MAX_SHIFT}": op.shift <= MAX_SHIFT,
            "channels that fill its passes": op.group == self.engine.inputs_per_pass(taps)
            and not (inputs % op.group or outputs % self.engine.rows),
            "an even width, no smaller than the kernel": width % 2 == 0 and min(height, width) >= taps,
            "a stride of 1, 2 or 4 that divides the result": op.stride in STRIDES
            and not ((height - lost) % op.stride or (width - lost) % op.stride),
            "rows that fit its memory": self.engine.interleaved_groups(taps, op.stride, width),
        }
        return first_broken(rules, "the engine")

    def _interleaved(self, node: Node) -> int:
        assert isinstance(node.op, ShiftConv)
        (outputs, taps, _, _), width = node.inputs[1].shape, node.inputs[0].shape[3]
        return min(outputs // self.engine.rows, self.engine.interleaved_groups(taps, node.op.stride, width))

    def cycles(self, node: Node) -> float:
        """A pass takes two pixels a cycle, and the soft core prepares the next one meanwhile."""
        (outputs, taps, _, inputs), pixels = node.inputs[1].shape, math.prod(node.inputs[0].shape[2:])
        passes = outputs // self.engine.rows * (inputs // self.engine.inputs_per_pass(taps))
        return passes * max(pixels / 2, _SHORTEST_PASS)

    def bytes_read(self, node: Node) -> Sequence[float]:
        """Each set of interleaved outputs reads the input anew."""
        x, *tables = super().bytes_read(node)
        return x * math.ceil(node.inputs[1].shape[0] / (self.engine.rows * self._interleaved(node))), *tables

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, (x, weights, bias), y = run.node.op, run.node.inputs, run.node.output
        assert isinstance(op, ShiftConv)
        outputs, taps, _, inputs = weights.shape
        maxog = self._interleaved(run.node)
        packed = self.engine.packed(weights.array, bias.array, maxog)
        offset = unit.stage(DDR, packed, f"engine weights of {quoted(run.node.label)}") // I16.itemsize
        job = _job(run, unit)
        body = [
            size_arrays(in_s=x.shape[1:], out_s=y.shape[1:], stride=(op.stride,) * 2, pad=(op.pad,) * 2),
            f"neu_describe(state->conv, state->weights + {offset}, {inputs}, {outputs}, {taps}, {maxog});",
            *([f"state->conv->pooling = NEU_POOLING({_METHODS[op.pool]}, {op.stride});"] * (op.pool != "subsample")),
            f"{job} = convolution_hw(state->conv, {unit.pointer(x)}, {unit.pointer(y)},",
            f"{INDENT}state->soc, in_s, out_s, stride, pad, {str(op.relu).lower()}, {op.shift});",
            f"if ({job} < 0) return 1;",
        ]
        return braced(body)

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        return [f"if (convolution_wait(state->soc, {_job(run, unit)}) != OK) return 1;"]


def _job(run: Run, unit: Unit) -> str:
    return f"state->jobs[{unit.job_numbers[run] % QUEUE_SLOTS}]"
