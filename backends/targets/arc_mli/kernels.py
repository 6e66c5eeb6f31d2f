"""Calls of MLI's kernels: direct where the operands lie in XY memory, and else through windows there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import braced, initializer
from alohac.backends.emit.syntax import quoted
from alohac.backends.emit.unit import Unit
from alohac.backends.kernel import Kernel, first_broken
from alohac.backends.targets.arc_mli.banks import DCCM, XCCM, YCCM, Banks, Tile, Tiler
from alohac.backends.targets.arc_mli.cells import SUM_BITS, window_elements
from alohac.backends.targets.arc_mli.names import convolution_name, flavour, pool_name
from alohac.ir.errors import require
from alohac.ir.graph import Node, Value
from alohac.ir.op import Op
from alohac.ir.ops import FixedConv, Pool, ShiftRecurrent
from alohac.ir.ops.window import Axis
from alohac.ir.schedule import Run
from alohac.ir.types import I8, I16, Array, TensorType, round_up

MAX_FIELD = 255  # of a configuration
WEIGHT_WINDOW = "weight_window"

_MACS_PER_CYCLE = 2
# Fitted to Synopsys' measurements of its smaller CIFAR-10 network on an EM9D.
_BORDER_CYCLES_PER_MAC, _CYCLES_PER_OUTPUT, _POOL_CYCLES_PER_TAP = 0.12, 13, 3.4


def _share_without_padding(axis: Axis) -> float:
    starts = range(-axis.before, axis.outputs * axis.stride - axis.before, axis.stride)
    return sum(0 <= start <= axis.size - axis.span for start in starts) / axis.outputs


def _tensor(name: str, address: str, tensor: TensorType, fraction: int) -> str:
    sizes = ", ".join(map(str, (fraction, tensor.rank, *tensor.shape)))
    declarator = "mli_tensor out" if name == "out" else f"const mli_tensor {name}"
    return f"{declarator} = MLI_TENSOR({address}, {tensor.nbytes}, FX_{8 * tensor.dtype.itemsize}, {sizes});"


def _checked(call: str) -> str:
    return f"if ({call} != MLI_STATUS_OK) return 1;"


def _travel(axes: Sequence[Axis]) -> dict[str, int]:
    down, across = axes
    pads = {"left": across.before, "right": across.after, "top": down.before, "bottom": down.after}
    return {"stride_width": across.stride, "stride_height": down.stride} | {
        f"padding_{end}": n for end, n in pads.items()
    }


def _window(axes: Sequence[Axis]) -> str:
    return initializer({"kernel_width": axes[1].taps, "kernel_height": axes[0].taps} | _travel(axes))


def _fits_fields(axes: Sequence[Axis]) -> bool:
    return all(max(a.before, a.after) < a.span == a.taps <= MAX_FIELD >= a.stride for a in axes)


@dataclass(frozen=True)
class MliKernel(Kernel):
    banks: Banks

    def _is_in_xy(self, value: Value, unit: Unit) -> bool:
        return not self.banks.has_xy or unit.module.scheduled.places[value].buffer.memory == XCCM

    def _tables(
        self, run: Run, unit: Unit, arrays: Sequence[Array], fractions: Sequence[int]
    ) -> tuple[list[str], bool]:
        """Declares the weights and the bias, and says if they must pass through the window."""
        if not unit.collected[DCCM]:
            layers = [node for node in unit.module.graph.nodes if isinstance(node.op, FixedConv | ShiftRecurrent)]
            total = sum(round_up(table.type.nbytes, unit.alignment) for node in layers for table in node.inputs[1:3])
            unit.collected[DCCM].append(self.banks.dccm if total <= self.banks.dccm else self.banks.weight_window)
        needed = sum(round_up(array.nbytes, unit.alignment) for array in arrays)
        stays = self.banks.has_xy and unit.staged_bytes[DCCM] + needed <= unit.collected[DCCM][0]
        lines = []
        for name, array, fraction in zip(("weights", "bias"), arrays, fractions, strict=True):
            note = f"{name} of {quoted(run.node.label)}"
            address = f"dccm_memory + {unit.stage(DCCM, array, note)}" if stays else unit.table(name, array, note)
            lines.append(_tensor(name, address, TensorType.of(array), fraction))
        return lines, self.banks.has_xy and not stays

    def _weight_window(self, unit: Unit, nbytes: int) -> str:
        unit.collected[WEIGHT_WINDOW].append(nbytes)
        return f"dccm_memory + {self.banks.weight_window}"

    def _tiling(self, unit: Unit, tiler: Tiler, tile: Tile, **fields: object) -> str:
        unit.collected[YCCM].append(tile.input_bytes + tile.output_bytes)
        fields |= {
            "window": _window(tiler.axes),
            "by_channel": tiler.by_channel,
            "tile": (tile.channels, tile.rows, tile.columns),
            "input_window": tile.input_bytes and "yccm_memory",
            "output_window": tile.output_bytes and f"yccm_memory + {tile.input_bytes}",
        }
        return f"static const mli_tiling tiling = {initializer(fields)};"


@dataclass(frozen=True)
class ConvKernel(MliKernel):
    name = "mli_conv"

    def handles(self, op: Op) -> bool:
        return isinstance(op, FixedConv)

    def refusal(self, node: Node) -> str | None:
        op = node.op
        if not isinstance(op, FixedConv):
            return "it is not a fixed_conv"
        x, weights, bias = node.inputs
        rules = {
            "constant weights and a bias of one type, no wider than the input": weights.is_constant
            and bias.is_constant
            and not x.is_constant
            and weights.dtype == bias.dtype
            and weights.dtype.itemsize <= x.dtype.itemsize,
            "rounding half to even, into the input's type": op.rounding == "half_even" and not op.wide,
            "one group, or one for each channel": op.groups == 1 or op.groups == x.shape[1] == weights.shape[0],
            "pads below the kernel's size, and sizes that fit a byte": _fits_fields(op.axes(x.shape, weights.shape)),
            "a window of inputs that fits XY memory": weights.type.size // weights.shape[0] <= self.banks.longest_sum,
        }
        return first_broken(rules, "MLI")

    def cycles(self, node: Node) -> float:
        assert isinstance(node.op, FixedConv)
        (x, weights, _), outputs = node.inputs, node.output.type.size
        inside = math.prod(map(_share_without_padding, node.op.axes(x.shape, weights.shape)))
        per_mac = 1 / _MACS_PER_CYCLE + _BORDER_CYCLES_PER_MAC * (1 - inside)
        return outputs * (math.prod(weights.shape[1:]) * per_mac + _CYCLES_PER_OUTPUT)

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, (x, weights, bias), y = run.node.op, run.node.inputs, run.node.output
        assert isinstance(op, FixedConv)
        fits = op.sum_bits(x.dtype, weights.array, bias.array) <= SUM_BITS[weights.dtype]
        require(fits, f"the sums of {quoted(run.node.label)} could overflow MLI's accumulator")
        axes, kind, outputs = op.axes(x.shape, weights.shape), flavour(x.dtype, weights.dtype), weights.shape[0]
        # A fully connected layer has no ReLU of its own, and a convolution of one pixel is slow.
        is_dense = op.groups == 1 and not op.relu and all(a.size == a.taps == 1 for a in axes)
        kernels = weights.array.reshape(outputs, -1) if is_dense else weights.array.transpose(0, 3, 1, 2)
        # Only the differences between the formats matter, so they are the smallest that give the shifts.
        products = max(op.shift, op.bias_shift)
        tables, streams = self._tables(run, unit, (kernels, bias.array), (products, products - op.bias_shift))
        body = [
            _tensor("in", unit.pointer(x), TensorType(x.shape[1:], x.dtype), 0),
            *tables,
            _tensor("out", unit.pointer(y), TensorType(y.shape[1:], y.dtype), products - op.shift),
        ]
        each = (weights.type.nbytes + bias.type.nbytes) // outputs
        tiler = Tiler(axes, x.shape[1], outputs, op.groups > 1, x.dtype.itemsize, self._is_in_xy(x, unit), True)
        tile = tiler.best(self.banks.y, self.banks.weight_window // each if streams else outputs)
        in_tiles = (tile.rows, tile.columns) != y.shape[2:]
        name = (
            f"mli_krn_fully_connected_{kind}"
            if is_dense
            else convolution_name(kind, axes, x.shape[1], op.groups > 1, in_tiles)
        )
        if streams or tile.input_bytes:
            window = streams and self._weight_window(unit, tile.channels * each)
            function = {"dense" if is_dense else "convolution": name}
            body.append(self._tiling(unit, tiler, tile, **function, relu=op.relu, weight_window=window))
            return braced([*body, _checked("mli_in_tiles(&tiling, &in, &weights, &bias, &out)")])
        if not is_dense:
            cfg = initializer({"relu.type": op.relu and "MLI_RELU_GEN"} | _travel(axes))
            body.append(f"static const mli_conv2d_cfg cfg = {cfg};")
        return braced([*body, _checked(f"{name}(&in, &weights, &bias, {'' if is_dense else '&cfg, '}&out)")])


@dataclass(frozen=True)
class PoolKernel(MliKernel):
    name = "mli_maxpool"

    def handles(self, op: Op) -> bool:
        return isinstance(op, Pool)

    def refusal(self, node: Node) -> str | None:
        op, x = node.op, node.inputs[0]
        if not (
            isinstance(op, Pool) and op.kind == "max" and x.dtype in (I8, I16) and x.shape[3:] == (1,) == x.shape[-1:]
        ):
            return "it is no maximum over planes of signed integers"
        axes = op.axes(x.shape)
        fits = _fits_fields(axes) and axes[0].taps * axes[1].taps <= self.banks.longest_sum and not x.is_constant
        return None if fits else "its window does not suit MLI"

    def cycles(self, node: Node) -> float:
        assert isinstance(node.op, Pool)
        return node.output.type.size * math.prod(node.op.taps) * _POOL_CYCLES_PER_TAP

    def emit(self, run: Run, unit: Unit) -> list[str]:
        op, x, y = run.node.op, run.node.inputs[0], run.node.output
        assert isinstance(op, Pool)
        axes, channels = op.axes(x.shape), x.shape[0]
        name = pool_name(flavour(x.dtype, x.dtype), axes)
        body = [
            _tensor(role, unit.pointer(v), TensorType(v.shape[:3], v.dtype), 0) for role, v in (("in", x), ("out", y))
        ]
        tiler = Tiler(
            axes, channels, channels, True, x.dtype.itemsize, self._is_in_xy(x, unit), self._is_in_xy(y, unit)
        )
        tile = tiler.best(self.banks.y, channels)
        if tile.input_bytes or tile.output_bytes:
            return braced(
                [
                    *body,
                    self._tiling(unit, tiler, tile, pool=name),
                    _checked("mli_in_tiles(&tiling, &in, NULL, NULL, &out)"),
                ]
            )
        return braced(
            [*body, f"static const mli_pool_cfg cfg = {_window(axes)};", _checked(f"{name}(&in, &cfg, &out)")]
        )


@dataclass(frozen=True)
class CellKernel(MliKernel):
    name = "mli_cell"

    def handles(self, op: Op) -> bool:
        return isinstance(op, ShiftRecurrent)

    def _steps(self, node: Node) -> int:
        """Of one call."""
        (time, width), units = node.inputs[0].shape, node.output.shape[1]
        return min(time, (self.banks.y // I16.itemsize - window_elements(units, width, 0)) // (width + units))

    def refusal(self, node: Node) -> str | None:
        if not isinstance(node.op, ShiftRecurrent):
            return "it is not a shift_recurrent"
        tables = node.inputs[1:3]
        fit = all(t.is_constant for t in tables) and sum(t.type.nbytes for t in tables) <= self.banks.weight_window
        return None if fit and self._steps(node) > 0 else "MLI needs constant weights and states that fit XY memory"

    def cycles(self, node: Node) -> float:
        gates = node.inputs[0].shape[0] * node.inputs[2].type.size
        return node.macs / _MACS_PER_CYCLE + 2 * gates * _CYCLES_PER_OUTPUT  # a sum and an activation each

    def emit(self, run: Run, unit: Unit) -> list[str]:
        node, op, (x, weights, bias, *states) = run.node, run.node.op, run.node.inputs
        assert isinstance(op, ShiftRecurrent)
        fits = op.sum_bits(x.shape[1], weights.array, bias.array) <= SUM_BITS[weights.dtype]
        require(fits, f"the sums of {quoted(node.label)} could overflow MLI's accumulator")
        arrays = [table.array if op.cell == "lstm" else table.array[0] for table in (weights, bias)]
        tables, streams = self._tables(run, unit, arrays, (op.weight_fraction, op.bias_fraction))
        unit.collected[YCCM].append(window_elements(node.output.shape[1], x.shape[1], self._steps(node)) * I16.itemsize)
        fields = {
            op.cell: f"mli_krn_{'lstm' if op.cell == 'lstm' else 'basic_rnn'}_cell_{flavour(x.dtype, weights.dtype)}",
            "sequence": op.sequence,
            "memory_fraction": op.memory_fraction,
            "steps": self._steps(node),
            "window": "AT(int16_t, yccm_memory, 0)",
            "weight_window": streams and self._weight_window(unit, weights.type.nbytes + bias.type.nbytes),
        }
        vectors = [pointer for values in (states, node.outputs) for pointer in [*map(unit.pointer, values), "NULL"][:2]]
        body = [
            _tensor("in", unit.pointer(x), x.type, op.input_fraction),
            *tables,
            f"static const mli_recurrence cell = {initializer(fields)};",
            _checked(f"mli_recur(&cell, &in, &weights, &bias, {', '.join(vectors)})"),
        ]
        return braced(body)
