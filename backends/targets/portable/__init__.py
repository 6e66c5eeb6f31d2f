"""Portable C99."""

from pathlib import Path

from alohac.backends.backend import Backend, TargetEntry
from alohac.backends.kernels.isa import SCALAR
from alohac.ir.architecture import Architecture

ARCHITECTURE = Path(__file__).with_name("portable.yaml")


def _create(name: str, architecture: Architecture, reference: bool) -> Backend:
    return Backend(name, architecture, SCALAR, reference)


TARGETS = [TargetEntry("c", "portable C99 for any processor", ARCHITECTURE, _create)]
