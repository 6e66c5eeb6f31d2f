"""Measured choices that take the place of the cost model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pydantic
import yaml

from alohac.ir.errors import InputError
from alohac.ir.expr import X
from alohac.ir.graph import Node
from alohac.ir.ops import Linear
from alohac.ir.text.printer import print_attributes
from alohac.ir.types import Ints


def layer_key(kernel: str, node: Node) -> str:
    """The same for layers that differ only in their weights and their fused expression."""
    op = replace(node.op, then=X, zero_point=0) if isinstance(node.op, Linear) else node.op
    return " ".join(filter(None, [kernel, *(str(value.type) for value in node.inputs[:2]), print_attributes(op)]))


@dataclass(frozen=True, eq=False)
class Tuning:
    choices: Mapping[str, Ints] = field(default_factory=dict)
    rank: int = 0  # among its options, of what a layer without a choice gets

    def pick(self, kernel: str, node: Node, options: Sequence[Ints]) -> Ints:
        choice = self.choices.get(layer_key(kernel, node)) if self.choices else None
        return choice if choice and choice in options else options[min(self.rank, len(options) - 1)]


class TuningFile(pydantic.BaseModel, extra="forbid"):
    format: Literal[1] = 1
    instruction_set: str
    layers: dict[str, list[int]] = {}

    def text(self) -> str:
        heading = "# Written by `alohac --tune`. Give it to a compile as `--tuning FILE`.\n"
        return heading + yaml.safe_dump(self.model_dump(), sort_keys=False, default_flow_style=None, width=2**20)

    def for_instruction_set(self, name: str) -> Tuning:
        if name != self.instruction_set:
            raise InputError(f"the tuning file is for {self.instruction_set} kernels, not {name}; run --tune again")
        return Tuning({key: tuple(choice) for key, choice in self.layers.items()})
