"""What the user says of a model's inputs and outputs, beyond what its file does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy.typing as npt

from alohac.ir.errors import InputError

USUAL_MAX_ROUNDS = 1024


@dataclass(frozen=True)
class Interface:
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    fix: Mapping[str, npt.ArrayLike] = field(default_factory=dict)  # inputs that become constants
    state: Mapping[str, str] = field(default_factory=dict)  # for an input, the output that updates it
    max_rounds: int = USUAL_MAX_ROUNDS  # of a loop whose length the data decides

    def __post_init__(self) -> None:
        for name, shape in self.shape.items():
            if min(shape, default=0) < 0:
                raise InputError(f"--shape gives {name!r} a negative size")
        if not 1 <= self.max_rounds < 2**31:
            raise InputError(f"--max-rounds must be from 1 up, not {self.max_rounds}")


class UnfixedInputError(InputError):
    """Shapes or branches depend on the values of these inputs."""

    def __init__(self, message: str, names: Sequence[str]) -> None:
        super().__init__(message)
        self.names = names
