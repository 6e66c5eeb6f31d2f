"""One configuration of HLSinf, and how legal layers become its jobs."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from alohac.backends.accelerated import engine_parameters
from alohac.backends.targets.selene.layout import from_blocks, to_blocks
from alohac.ir.architecture import Core
from alohac.ir.builder import Builder
from alohac.ir.errors import InputError
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import BlockedConv
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I8, I32, U8, Array, round_up
from alohac.passes.offload.fixed_engine import fitting_shift
from alohac.passes.offload.legalize import Layer, Limits, has_plain_weights, legalized, refusal
from alohac.passes.offload.merge import pool_before_activations
from alohac.passes.offload.rounded import Marks, offload_rounded
from alohac.passes.quantize.fixed_point import NoIntegerFormError
from alohac.passes.quantize.rounding import balanced_rounding

SHARED = "shared"
TAPS, STRIDES, MAX_PAD = 3, (1, 2), 2
_MAX_SHIFT = 22  # which leaves a 32-bit sum room for a byte and its bias


@dataclass(frozen=True)
class Engine:
    core: str
    is_integer: bool
    cpi: int
    cpo: int
    wmax: int
    hmax: int

    @classmethod
    def of(cls, core: Core) -> "Engine":
        cpi, cpo, wmax, hmax = engine_parameters(core, "cpi", "cpo", "wmax", "hmax")
        if core.supports("conv", 8) == core.supports("conv", 32):
            raise InputError(f"core {core.name!r} must have a conv of either 8 or 32 bits")
        engine = cls(core.name, core.supports("conv", 8), cpi, cpo, wmax, hmax)
        if hmax % 2 or wmax < 8 or any(size * (1 if engine.is_integer else 4) % 8 for size in (cpi, cpo)):
            raise InputError(
                f"core {core.name!r} needs an even hmax, a wmax of 8 or more, and blocks of whole 8-byte words"
            )
        return engine

    @property
    def limits(self) -> Limits:
        return Limits(TAPS, STRIDES, self.wmax - MAX_PAD, squares=(TAPS,))

    def offload(self, graph: Graph) -> Graph:
        return (
            offload_rounded(pool_before_activations(graph), self) if self.is_integer else rewrite(graph, self._in_float)
        )

    def _fitted(self, b: Builder, layer: Layer) -> tuple[BlockedConv, Value, Array, Array]:
        """A smaller kernel lies in the middle of a 3x3 one. Channels are filled up to whole blocks with zeros."""
        layer = layer.padded(b, tuple(axis.taps - 1 for axis in layer.axes))
        outputs, height, width, inputs = layer.weights.shape
        top, left = (TAPS - height) // 2, (TAPS - width) // 2
        kernels = np.zeros((round_up(outputs, self.cpo), TAPS, TAPS, round_up(inputs, self.cpi)), layer.weights.dtype)
        kernels[:outputs, top : top + height, left : left + width, :inputs] = layer.weights
        more = top, left, TAPS - height - top, TAPS - width - left
        pads = tuple(pad + extra for pad, extra in zip(layer.pads, more, strict=True))
        op = BlockedConv(self.cpo, layer.strides, pads, useful_macs=layer.macs)
        return op, to_blocks(b, layer.x, self.cpi), kernels, np.pad(layer.bias, (0, len(kernels) - outputs))

    def _in_float(self, node: Node, b: Rewriter) -> Value | None:
        if not has_plain_weights(node) or refusal(node, self.limits):
            return None
        x, weights, bias = node.inputs[:3]
        return legalized(b, node, self.limits, partial(self._float_job, b), x, weights.array, bias.array)

    def _float_job(self, b: Builder, layer: Layer) -> Value:
        op, blocks, kernels, bias = self._fitted(b, layer)
        return from_blocks(b, b.apply(op, blocks, constant(kernels, F32), constant(bias, F32)), layer.shape[3])

    def formats(self, marks: Marks) -> tuple[Format, Format]:
        if not (marks.held and marks.source.dtype.itemsize == marks.held.dtype.itemsize == 1):
            raise NoIntegerFormError
        return marks.source.stored_as(U8), marks.held.stored_as(U8)

    def rounded_job(self, b: Builder, marks: Marks, result: Format, layer: Layer) -> Value:
        """There is no multiplier after the sums, so each block of outputs gets its finest shift."""
        firsts = range(0, len(layer.weights), self.cpo)
        shifts = [min(_MAX_SHIFT, fitting_shift(layer.weights[first : first + self.cpo], I8)) for first in firsts]
        each = np.repeat(shifts, self.cpo)
        steps = np.ldexp(layer.weights, each[: len(layer.weights)].reshape(-1, 1, 1, 1))
        op, blocks, weights, bias = self._fitted(
            b, replace(layer, weights=np.clip(balanced_rounding(steps), -128, 127))
        )
        # The shift floors, so half a step is added first.
        whole = np.rint(np.ldexp(bias + 0.5 * (each > 0), each)) - layer.fill * weights.sum(axis=(1, 2, 3))
        if min(shifts) < 0 or (np.abs(whole) + 255 * np.abs(weights).sum(axis=(1, 2, 3))).max() >= 2**31:
            raise NoIntegerFormError
        op = replace(op, shifts=tuple(shifts), clip=(result.low, result.high))
        return from_blocks(b, b.apply(op, blocks, constant(weights, I8), constant(whole, I32)), layer.shape[3])
