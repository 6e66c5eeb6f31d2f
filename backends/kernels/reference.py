"""Kernels that call the plain loops of `runtime_c/reference`. They take what the generator does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import INDENT
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernel import unless_float32
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.dialects import Scalars
from alohac.backends.kernels.isa import PricedKernel
from alohac.backends.kernels.loops import collapsed, nest
from alohac.backends.kernels.recurrent import time_steps
from alohac.ir.expr import X, Y, Z
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Linear, MatMul, Pool, Recurrent, Softmax
from alohac.ir.ops.window import Axis
from alohac.ir.types import DTYPE_NAMES, F32, broadcast_strides

_TAP = 70  # operations to find the pixel under a tap


def _axes(axes: Sequence[Axis]) -> str:
    fields = [(a.size, a.outputs, a.taps, a.stride, a.dilation, a.before) for a in (*[Axis()] * 3, *axes)[-3:]]
    return "{" + ", ".join("{" + ", ".join(map(str, axis)) + "}" for axis in fields) + "}"


def _pixel_range(f: Function) -> str:
    per_row = math.prod(f.node.output.shape[:-1]) // len(f.node.rows)
    return f"{f.integer('first', f.run.rows.start * per_row)}, {f.integer('end', f.run.rows.stop * per_row)}"


@dataclass(frozen=True)
class ReferenceConv(PricedKernel[Linear]):
    name = "reference_conv"
    operator = Linear

    def limitation(self, node: Node) -> str | None:
        return "it has a fused expression" if self.op(node).then != X else None

    def work(self, node: Node) -> Work:
        taps = math.prod(node.inputs[1].shape[1:-1])
        return Work(call=1, scalar=7 * node.macs).add(node.output.type.size, scalar=20 + _TAP * taps)

    def write(self, f: Function) -> str:
        op, (x, weights, bias, *_) = self.op(f.node), f.node.inputs
        conv = op if isinstance(op, Conv) else None
        axes, groups = (conv.axes(x.shape, weights.shape), conv.groups) if conv else ((), 1)
        planar = "true" if conv and conv.planar else "false"
        fields = f"{weights.shape[-1] * groups}, {weights.shape[0]}, {groups}, {planar}, {op.zero_point}"
        types = [C_TYPES[value.dtype] for value in (x, weights, bias)] + ["float" if x.dtype == F32 else "uint32_t"]
        function = f"ref_conv_{DTYPE_NAMES[x.dtype]}_{DTYPE_NAMES[weights.dtype]}"
        f.unit.instantiations[f"REF_DEFINE_CONV({function}, {', '.join(types)})"] = None
        f.include("ref_conv.h")
        f.line(f"static const ref_conv conv = {{{_axes(axes)}, {fields}}};")
        tensors = (
            f.reads("x", x),
            f.reads("weights", weights),
            f.reads("bias", bias),
            f.writes("y", f.node.output),
        )
        f.line(f"{function}(&conv, {', '.join(tensors)}, {_pixel_range(f)});")
        return ""


@dataclass(frozen=True)
class ReferencePool(PricedKernel[Pool]):
    name = "reference_pool"
    operator = Pool

    def limitation(self, node: Node) -> str | None:
        return "it takes no plain sums" if self.op(node).kind == "sum" else unless_float32(node)

    def work(self, node: Node) -> Work:
        return Work(call=1).add(node.output.type.size, scalar=20 + _TAP * math.prod(self.op(node).taps))

    def write(self, f: Function) -> str:
        op, x = self.op(f.node), f.node.inputs[0]
        f.include("ref_pool.h")
        f.line(f"static const ref_axis axes[3] = {_axes(op.axes(x.shape))};")
        divisors = "NULL"
        if op.kind == "mean":
            divisors = f.table("divisors", op.divisors(x.shape).astype(F32))
        tensors = f"{divisors}, {f.reads('x', x)}, {f.writes('y', f.node.output)}"
        f.line(f"ref_pool_f32(axes, {x.shape[-1]}, {tensors}, {_pixel_range(f)});")
        return op.kind


@dataclass(frozen=True)
class ReferenceSoftmax(PricedKernel[Softmax]):
    name = "reference_softmax"
    operator = Softmax

    def limitation(self, node: Node) -> str | None:
        return unless_float32(node)

    def work(self, node: Node) -> Work:
        return Work(call=1).add(node.output.type.size, scalar=60)

    def write(self, f: Function) -> str:
        x = f.node.inputs[0]
        f.include("ref_softmax.h")
        tensors = f"{f.reads('x', x)}, {f.writes('y', f.node.output)}"
        f.line(f"ref_softmax_f32({tensors}, {x.type.size // x.shape[-1]}, {x.shape[-1]});")
        return ""


@dataclass(frozen=True)
class ReferenceMatMul(PricedKernel[MatMul]):
    """Written out here instead of in a header, so that it takes every element type."""

    name = "reference_matmul"
    operator = MatMul

    def limitation(self, node: Node) -> str | None:
        return "it cannot multiply booleans" if node.output.dtype.kind == "b" else None

    def work(self, node: Node) -> Work:
        (depth, columns), work = node.inputs[1].shape[-2:], Work(call=1, memcpy=1, byte=node.output.type.nbytes / 2)
        runs = math.prod(node.output.shape[:-1]) * depth
        work.add(runs * columns, scalar=5).loop(runs, columns)
        return work

    def write(self, f: Function) -> str:
        (a, b), result, scalars = f.node.inputs, f.node.output, Scalars(f.unit)
        (rows, depth), columns, batch = a.shape[-2:], b.shape[-1], result.shape[:-2]
        f.reads("a", a)
        f.reads("b", b)
        f.line(f"memset({f.writes('y', result)}, 0, {result.type.size} * sizeof *y);")
        strides = [
            tuple(stride * math.prod(value.shape[-2:]) for stride in broadcast_strides(value.shape[:-2], batch))
            for value in (a, b, result)
        ]
        with (
            nest(f, collapsed(batch, strides), 3) as (in_a, in_b, in_y),
            f.loop("row", range(rows), scoped=False) as row,
            f.loop("k", range(depth), scoped=False) as k,
            f.loop("column", range(columns), scoped=False) as column,
        ):
            total = f"y[{in_y + row * columns + column}]"
            terms = [total, f"a[{in_a + row * depth + k}]", f"b[{in_b + k * columns + column}]"]
            f.line(f"{total} = {scalars.apply(X + Y * Z, terms, [result.dtype] * 3)};")
        return ""


@dataclass(frozen=True)
class ReferenceRecurrent(PricedKernel[Recurrent]):
    name = "reference_recurrent"
    operator = Recurrent

    def limitation(self, node: Node) -> str | None:
        return unless_float32(node)

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return 3 * node.output.shape[1] * F32.itemsize

    def work(self, node: Node) -> Work:
        (length, batch, _), (gates, units, _) = node.inputs[0].shape, node.inputs[1].shape
        return Work(call=1, scalar=6 * node.macs).add(length * batch * gates * units, scalar=90)

    def write(self, f: Function) -> str:
        op, (x, weights, bias, *rest) = self.op(f.node), f.node.inputs
        width, units = x.shape[-1], f.node.output.shape[1]
        f.include("ref_recurrent.h")
        for number, name in enumerate(("hidden", "next", "memory")):
            f.scratch(name, F32, number * units * F32.itemsize)
        tables = (
            f.reads("weights", weights),
            f.reads("bias", bias),
            f.reads("peepholes", rest[2]) if rest[2:] else "NULL",
        )
        bodies = [Scalars(f.unit).apply(expr, ["x"], [F32]) for expr in (op.gate, op.candidate, op.squash)]
        activations = [f.unit.define_helper("activation", "float", "float x", f"{INDENT}return {b};") for b in bodies]
        f.line(f"const ref_cell cell = {{{width}, {units}, {', '.join([*tables, *activations])}}};")
        for _ in time_steps(f, op):
            f.line(f"ref_{op.cell}_step(&cell, in, hidden, next, memory);")
        return op.cell
