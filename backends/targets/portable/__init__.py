"""Portable C99."""

from pathlib import Path

from alohac.backends.backend import cpu_target
from alohac.backends.kernels.isa import SCALAR

ARCHITECTURE = Path(__file__).with_name("portable.yaml")

TARGETS = [cpu_target("c", "portable C99 for any processor", ARCHITECTURE, SCALAR)]
