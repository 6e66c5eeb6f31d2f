"""Kernels whose results vary in length."""

import math
from dataclasses import dataclass

from alohac.backends.emit.code import address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.isa import PricedKernel
from alohac.ir.graph import Node
from alohac.ir.ops import NonZero, Suppress
from alohac.ir.types import F32, I32, round_up

_BLOCK = 8  # of kept boxes, as in ref_suppress.h
_USUAL_CANDIDATES, _USUALLY_KEPT = 300, 30  # for estimates


@dataclass(frozen=True)
class NonZeroKernel(PricedKernel[NonZero]):
    name = "nonzero"
    operator = NonZero

    def work(self, node: Node) -> Work:
        return Work(call=1, memcpy=1).add(node.output.type.size, scalar=3, round=1, byte=2)

    def write(self, f: Function) -> str:
        (positions, count), size = f.node.outputs, f.node.output.type.size
        f.reads("mask", f.node.inputs[0])
        f.writes("y", positions)
        f.line("int32_t found = 0;")
        with f.loop("i", range(size), scoped=False) as index:
            f.row([f"y[found] = {index};", f"found += mask[{index}];"])
        f.line(f"memset(y + found, 0, (size_t)({size} - found) * sizeof *y);")
        f.line(f"*{f.writes('count', count)} = found;")
        return ""


@dataclass(frozen=True)
class SuppressKernel(PricedKernel[Suppress]):
    name = "suppress"
    operator = Suppress

    def scratch_bytes(self, node: Node, rows: range) -> int:
        return I32.itemsize * node.inputs[0].shape[1] + F32.itemsize * 5 * round_up(self.op(node).most, _BLOCK)

    def work(self, node: Node) -> Work:
        """It depends on the data, so this is a guess."""
        *classes, boxes = node.inputs[1].shape
        tried, kept = min(boxes, _USUAL_CANDIDATES), min(self.op(node).most, _USUALLY_KEPT)
        each = 5 * boxes + tried * (10 * math.log2(tried + 1) + 8 * kept)
        return Work(call=1, memcpy=1, byte=node.output.type.nbytes / 2).add(math.prod(classes), scalar=each)

    def write(self, f: Function) -> str:
        most, (images, classes, boxes) = self.op(f.node).most, f.node.inputs[1].shape
        for name, value in zip(
            ("boxes", "scores", "count", "limit", "overlap", "threshold"), f.node.inputs, strict=True
        ):
            f.reads(name, value)
        f.include("ref_suppress.h")
        scratch = (
            f"{f.scratch('heap', I32)}, {f.scratch('others', F32, I32.itemsize * boxes)}, {round_up(most, _BLOCK)}"
        )
        f.line(f"const int tried = *count < {boxes} ? *count : {boxes}, most = *limit < {most} ? *limit : {most};")
        f.line(f"int64_t *next = {f.writes('y', f.node.output)};")
        with (
            f.loop("image", range(images), scoped=False) as image,
            f.loop("kind", range(classes), scoped=False) as kind,
        ):
            own = f"{address('boxes', image * (4 * boxes))}, {address('scores', (image * classes + kind) * boxes)}"
            f.line(f"int kept = ref_suppress({own}, tried, most, *overlap, *threshold, {scratch}, next + 2);")
            f.line(f"for (; kept; kept--, next += 3) next[0] = {image}, next[1] = {kind};")
        f.line(f"memset(next, 0, (size_t)(y + {f.node.output.type.size} - next) * sizeof *y);")
        f.line(f"*{f.writes('found', f.node.outputs[1])} = (int32_t)((next - y) / 3);")
        return f"at most {most} boxes of each class"
