"""The kernel that runs a layer on HLSinf."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import braced, indented
from alohac.backends.emit.syntax import number, quoted
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel, first_broken
from alohac.backends.targets.selene.engine import MAX_PAD, SHARED, STRIDES, TAPS, Engine
from alohac.ir.graph import Node, Value
from alohac.ir.op import Op
from alohac.ir.ops import BlockedConv
from alohac.ir.schedule import Run
from alohac.ir.types import F32, U8, Array


def _offset(value: Value, unit: Unit) -> int:
    place = unit.module.scheduled.places[value]
    return (place.buffer.offset or 0) + place.offset


@dataclass(frozen=True)
class EngineKernel(Kernel):
    name = "hlsinf"
    memory = SHARED
    alignment = 8
    queue_depth = 1
    engine: Engine

    def handles(self, op: Op) -> bool:
        return isinstance(op, BlockedConv)

    def refusal(self, node: Node) -> str | None:
        op, engine = node.op, self.engine
        if not isinstance(op, BlockedConv):
            return "it is not a blocked_conv"
        x, weights, *rest = node.inputs
        tables = [weights, *rest[: 1 + op.normalize]]
        rules = {
            "its own type and blocks": (x.dtype == U8, x.shape[3], op.block)
            == (engine.is_integer, engine.cpi, engine.cpo),
            "constant weights, and computed tensors": all(v.is_constant == (v in tables) for v in node.inputs),
            "a 3x3 kernel": weights.shape[1:3] == (TAPS, TAPS),
            "strides of 1 or 2, and pads up to 2": set(op.strides) <= set(STRIDES)
            and 0 <= max(op.pads, default=0) <= MAX_PAD,
            f"at most {engine.wmax} columns": x.shape[2] + sum(op.pads[1::2]) <= engine.wmax,
            "not both an addend and upsampling": not (op.add and op.upsample),
        }
        return first_broken(rules, "HLSinf")

    def cycles(self, node: Node) -> float:
        """One for each pixel, block of inputs and block of outputs."""
        return math.prod(node.inputs[0].shape[:3]) * node.output.shape[0]

    def bytes_read(self, node: Node) -> Sequence[float]:
        x, *others = super().bytes_read(node)
        return x * node.output.shape[0], *others

    def _packed(self, weights: Array) -> Array:
        """As [block of outputs][block of inputs][output][input][tap]."""
        outputs, _, _, inputs = weights.shape
        split = weights.reshape(outputs // self.engine.cpo, self.engine.cpo, TAPS * TAPS, inputs // self.engine.cpi, -1)
        return split.transpose(0, 3, 1, 4, 2)

    def _arguments(self, node: Node, op: BlockedConv, unit: Unit) -> dict[str, object]:
        (x, weights, bias, *rest), y = node.inputs, node.output
        tables = {"KERNEL": self._packed(weights.array), "BIAS": bias.array} | (
            {"NORM": rest[0].array} if op.normalize else {}
        )
        at = {
            name: f"WEIGHTS + {unit.stage(SHARED, table, f'{name.lower()} of {quoted(node.label)}')}"
            for name, table in tables.items()
        }
        vertical, across = op.conv.axes((1, *x.shape[1:3], 1), weights.shape)
        low, high = op.clip or (0, 0)
        return {
            "PTR_DATA": _offset(x, unit),
            "PTR_DATA_ADD": op.add and _offset(rest[-1], unit),
            "PTR_OUT": _offset(y, unit),
            "PTR_KERNEL": at["KERNEL"],
            "PTR_BIAS": at["BIAS"],
            "B_PTR": at.get("NORM"),
            "H_IN": x.shape[1],
            "W_IN": x.shape[2],
            "HO": y.shape[1] >> op.upsample,
            "WO": y.shape[2] >> op.upsample,
            "PT": vertical.before,
            "PL": across.before,
            "PR": across.after,
            "SH": vertical.stride,
            "SW": across.stride,
            "I": weights.shape[3],
            "I_ITER": x.shape[0],
            "O": weights.shape[0],
            "ENABLE_SHIFT": bool(op.shifts),
            "DIR_SHIFT": op.shifts and "HLSINF_SHIFT_RIGHT",
            "ENABLE_CLIPPING": bool(op.clip),
            "MIN_CLIP": low,
            "MAX_CLIP": high,
            "ENABLE_RELU": op.slope != 1,
            "ENABLE_STM": op.mish,
            "ENABLE_MAXPOOLING": op.pool == "max",
            "ENABLE_AVGPOOLING": op.pool == "mean",
            "ENABLE_BATCH_NORM": op.normalize,
            "ENABLE_ADD": op.add,
            "ENABLE_UPSIZE": op.upsample,
        }

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op = run.node.op
        assert isinstance(op, BlockedConv)
        given = [
            f"[HLSINF_{name}] = {str(value).lower() if value is True else value}"
            for name, value in self._arguments(run.node, op, unit).items()
            if value
        ]
        fields = [f".arguments = {{{', '.join(given)}}},"]
        fields += [f".relu_factor = {number(op.slope, F32)},"] * (op.slope not in (0, 1)) + [
            ".shifts = shifts,"
        ] * bool(op.shifts)
        body = [f"static const uint8_t shifts[] = {{{', '.join(map(str, op.shifts))}}};"] * bool(op.shifts)
        body += [
            "static const selene_layer layer = {",
            *indented(fields),
            "};",
            "if (selene_start_layer(state, &layer)) return 1;",
        ]
        return braced(body)

    def emit_wait(self, run: Run, unit: Unit) -> list[str]:
        y = run.node.output
        return [f"if (!SAF_bufferGetItem(&state->shared, {_offset(y, unit)}, {y.type.nbytes})) return 1;"]
