"""The kernel of tree ensembles."""

from typing import Any

from alohac.backends.kernels.isa import PricedKernel

KERNELS: tuple[type[PricedKernel[Any]], ...] = ()
