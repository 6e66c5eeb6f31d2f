"""Jobs for Orlando's units: convolutions that are instantiated once, and the generator's functions as DSP tasks."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import braced, initializer
from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Function, Unit
from alohac.backends.kernel import Kernel, RemoteKernel, first_broken
from alohac.backends.targets.orlando.chip import SUM_BITS, Chip, unit_name
from alohac.ir.architecture import Core
from alohac.ir.errors import IRError
from alohac.ir.graph import Node
from alohac.ir.op import Op
from alohac.ir.ops import FixedConv
from alohac.ir.schedule import ARENA, Run
from alohac.ir.types import I16, U8, Array, round_up

INSTANCES, TASKS = "instances", "tasks"  # what the kernels collect
_EPOCHS, _STARTED = "epochs", "started"
_ACCELERATOR_MACS_PER_CYCLE, _DSP_MACS_PER_CYCLE = 36, 2
_SAMPLED_WEIGHTS = 1024


def _is_for_a_dsp(node: Node) -> bool:
    """The accelerators have no depthwise mode, and gain nothing where each weight is used once."""
    return isinstance(node.op, FixedConv) and (node.op.groups > 1 or node.output.shape[2:] == (1, 1))


def _compressed(weights: Array) -> tuple[Array, int, Array | None]:
    """The weights, their bits and no codebook; or, where that is smaller, their codes. No value changes."""
    present = np.zeros(2**16, bool)
    present[positions := weights.reshape(-1).astype(I16).view(np.uint16)] = True
    codebook = np.flatnonzero(present).astype(np.uint16).view(I16)
    bits = 4 if len(codebook) <= 16 else 8
    if len(codebook) > 256 or weights.size * bits // 8 + codebook.nbytes >= weights.nbytes:
        return weights, 8 * weights.itemsize, None
    codes = (np.cumsum(present) - 1).astype(U8)[positions]
    if bits == 4:
        codes = np.pad(codes, (0, len(codes) % 2))
        codes = codes[0::2] | codes[1::2] << 4
    return codes, bits, codebook


def _started(unit: Unit, call: str) -> list[str]:
    unit.collected[_STARTED].append(call)
    return [f"if (!{call}) return 1;"]


def _end_of_epoch(unit: Unit) -> list[str]:
    if not unit.collected.pop(_STARTED, None):
        return []
    unit.collected[_EPOCHS].append(None)
    return [f"if (!WaitEpoch()) return 1; /* the end of epoch {len(unit.collected[_EPOCHS])} */"]


@dataclass(frozen=True)
class ConvKernel(Kernel):
    name = "orlando_conv"
    memory = ARENA
    queue_depth = 1
    parallel_outputs = 4  # of an accelerator
    chip: Chip
    units: Sequence[Core]  # its own, and those that it may be chained with

    def handles(self, op: Op) -> bool:
        return isinstance(op, FixedConv)

    def cores(self, node: Node) -> Sequence[str]:
        assert isinstance(node.op, FixedConv)
        return [core.name for core in self.units[: node.op.stages]]

    def refusal(self, node: Node) -> str | None:
        op = node.op
        if not isinstance(op, FixedConv):
            return "it is not a fixed_conv"
        (x, weights, bias), chip, on_dsp = node.inputs, self.chip, self.units[0] in self.chip.dsps
        axes = op.axes(x.shape, weights.shape)
        rules = {
            "constant weights, no wider than the input, and a 16-bit bias": weights.is_constant
            and bias.is_constant
            and not x.is_constant
            and weights.dtype.itemsize <= x.dtype.itemsize
            and bias.dtype == I16,
            "rounding half up": op.rounding == "half_up",
            "pads that are smaller than the kernel": all(max(axis.before, axis.after) < axis.taps for axis in axes),
            "an accelerator for each stage": on_dsp or op.stages <= min(len(self.units), chip.chain),
            "one group, or on a DSP one for each channel": op.groups == 1
            or (on_dsp and op.groups == x.shape[1] == weights.shape[0]),
            f"at most {chip.taps} taps and {chip.line} columns": on_dsp
            or (x.shape[3] <= chip.line and all(max(axis.taps, axis.stride) <= chip.taps for axis in axes)),
            "a layer of its kind": on_dsp or not (chip.dsps and _is_for_a_dsp(node)),
        }
        return first_broken(rules, "the unit")

    def cycles(self, node: Node) -> float:
        """The longest stage of a chain sets its pace."""
        assert isinstance(node.op, FixedConv)
        (outputs, height, width, inputs), pixels = node.inputs[1].shape, math.prod(node.output.shape[2:])
        if self.units[0] in self.chip.dsps:
            return outputs * inputs * height * width * pixels / _DSP_MACS_PER_CYCLE
        kernels = round_up(outputs, self.parallel_outputs) * math.ceil(inputs / node.op.stages)
        return kernels * height * width * pixels / _ACCELERATOR_MACS_PER_CYCLE

    def bytes_read(self, node: Node) -> Sequence[float]:
        """A sample tells well enough whether the weights will have a codebook."""
        x, weights, bias = node.inputs
        sample = weights.array.flat[:_SAMPLED_WEIGHTS]
        is_coded = len(np.unique(sample)) <= min(256, len(sample) // 4)
        return x.type.nbytes, weights.type.size if is_coded else weights.type.nbytes, bias.type.nbytes

    def weight_bits(self, node: Node) -> int:
        return _compressed(node.inputs[1].array)[1]

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, (x, weights, bias), label = run.node.op, run.node.inputs, quoted(run.node.label)
        assert isinstance(op, FixedConv)
        if op.sum_bits(x.dtype, weights.array, bias.array) > SUM_BITS:
            raise IRError(f"the sums of {label} could overflow {SUM_BITS} bits")
        stored, bits, codebook = _compressed(weights.array.transpose(0, 3, 1, 2))
        options = {
            "units": " | ".join(map(unit_name, self.units[: op.stages])),
            "kernel": weights.shape[1:3],
            "row_stride": op.strides[0],
            "pads": op.pads if any(op.pads) else (),
            "depthwise": op.groups > 1,
            "bias_shift": op.bias_shift,
            "shift": op.shift,
            "relu": op.relu,
            "weight_bits": bits,
            "codebook": codebook is not None
            and unit.constants.add("codebook", codebook, f"codebook of {label}", is_built_in=True),
            "wide": op.wide,
        }
        tables = [
            f"(void *){unit.table(name, table, f'{name} of {label}')}"
            for name, table in (("weights", stored), ("bias", bias.array))
        ]
        sizes = op.strides[1], x.shape[1], weights.shape[0], *x.shape[2:], 8 * x.dtype.itemsize
        identifier = f"*first_id + {len(unit.collected[INSTANCES])}"
        arguments = ", ".join([identifier, unit.pointer(x), unit.pointer(run.node.output), *tables, *map(str, sizes)])
        instance = [
            f"static const OrlandoConvOptions options = {initializer(options)};",
            f"if (!ConfigureConv({identifier}, &options)) return 1;",
            f"if (!InstantiateConv({arguments})) return 1;",
        ]
        unit.collected[INSTANCES].append([f"/* {label} on {quoted(self.core)} */", *braced(instance)])
        return _started(unit, f"ExecuteConv({identifier})")

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        return _end_of_epoch(unit)


@dataclass(frozen=True)
class TaskKernel(RemoteKernel):
    """All memory is shared, so a task needs only the addresses that the caller gave for this frame."""

    queue_depth = 1
    dsp: Core

    def emit(self, run: Run, unit: Unit) -> list[str]:
        name, arguments = self.inner.defined(Function(unit, run))
        given = rf"\b({'|'.join([ARENA, *unit.ports])})\b"
        of_frame = re.sub(given, r"frame.\1", ", ".join(arguments))
        unit.collected[TASKS].append(f"{name}({of_frame});")
        return _started(unit, f"DispatchTask({unit_name(self.dsp)}, task_{len(unit.collected[TASKS])})")

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        return _end_of_epoch(unit)
