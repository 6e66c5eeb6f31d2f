"""Kernels that write, order and accumulate along an axis."""

from typing import Any

from alohac.backends.kernels.isa import PricedKernel

KERNELS: tuple[type[PricedKernel[Any]], ...] = ()
