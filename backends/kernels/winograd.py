"""Convolutions by Winograd's method, which needs a fraction of the products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import ConvKernel, layer_geometry, usable_dot
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.epilogue import epilogue_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.winograd_plan import Plan, direct_cycles, plans_under
from alohac.backends.kernels.winograd_strips import StripPlan, StripWriter, strip_plans
from alohac.backends.kernels.winograd_threads import divided
from alohac.backends.kernels.winograd_tiles import TileWriter
from alohac.ir.graph import Node
from alohac.ir.ops import Conv
from alohac.ir.types import F32, I8, I16, U8, Array, Ints

_LEAST_GAIN = 1.05  # that is worth larger weights and scratch
_DIRECT = (0,)  # among the options


def _largest_sum(filters: Array) -> int:
    """In magnitude, of any bytes."""
    rows = filters.reshape(len(filters), -1)
    return 255 * max(int(abs(part.sum(axis=1, dtype=np.int64)).max()) for part in (rows.clip(min=0), rows.clip(max=0)))


def _choices(plans: Sequence[Plan | StripPlan]) -> list[Ints]:
    return [*(plan.choice for plan in plans), _DIRECT]


@dataclass(frozen=True)
class WinogradKernel(ConvKernel):
    """A run of only some rows uses direct products."""

    name = "winograd"

    def _plans(self, node: Node) -> Sequence[Plan | StripPlan]:
        """Those that beat direct products, fastest first."""
        op, geometry, (x, weights) = node.op, layer_geometry(node, node.rows), node.inputs[:2]
        is_plain = isinstance(op, Conv) and op.groups == 1 and not op.four_bit
        if not (is_plain and geometry.taps > 1 and geometry.vertical.dilation == geometry.horizontal.dilation == 1):
            return []
        direct = Products(self.isa, x.dtype, weights.dtype, usable_dot(self.isa, node))
        limit = direct_cycles(direct, geometry) / _LEAST_GAIN
        if x.dtype == F32:
            plans: list[Plan | StripPlan] = [*strip_plans(direct, geometry, self.cache_bytes)]
            plans += [] if geometry.planar else plans_under(limit, direct, geometry, self.cache_bytes)
            return sorted((plan for plan in plans if plan.cycles < limit), key=lambda plan: plan.cycles)
        if (x.dtype, weights.dtype) != (U8, I8) or not direct.dot or geometry.planar:
            return []
        halves = Products(self.isa, I16, I16, self.isa.dots_for(I16, I16)[0])
        if not plans_under(limit, halves, geometry, self.cache_bytes):
            return []  # without a look at the weights
        return plans_under(limit, halves, geometry, self.cache_bytes, 31 - _largest_sum(weights.array).bit_length())

    def options(self, node: Node) -> list[Ints]:
        return _choices(self._plans(node))

    def _winograd(self, node: Node, rows: range) -> Plan | StripPlan | None:
        plans = self._plans(node) if rows == node.rows else []
        choice = self.tuning.pick(self.name, node, _choices(plans))
        return next((plan for plan in plans if plan.choice == choice), None)

    def limitation(self, node: Node) -> str | None:
        return super().limitation(node) or (None if self._plans(node) else "it would gain nothing by the method")

    def scratch_bytes(self, node: Node, rows: range) -> int:
        plan = self._winograd(node, rows)
        return plan.scratch_bytes if plan else super().scratch_bytes(node, rows)

    def work(self, node: Node) -> Work:
        if not (plan := self._winograd(node, node.rows)):
            return super().work(node)
        return epilogue_work(node, self.isa.lanes, plan.geometry.outputs).add(1, plan.work(), call=1)

    def write(self, f: Function) -> str:
        if not (plan := self._winograd(f.node, f.run.rows)):
            return super().write(f)
        products = plan.products.writing_to(f.unit)
        window = f"{plan.geometry.vertical.taps}x{plan.geometry.horizontal.taps} window"
        if isinstance(plan, StripPlan):
            return f"{window}, {StripWriter(f, plan, products).write()}"
        division = divided(plan, f.threads)
        TileWriter(f, plan := division.plan, products, division.batch_shares, division.block_shares).write()
        return f"{window}, in batches of {plan.batch} tiles of {plan.down.side}x{plan.across.side} pixels"
