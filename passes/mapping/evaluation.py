"""Evaluates a mapping by compiling it as far as its memory plan."""

import hashlib
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from alohac.ir.architecture import Architecture
from alohac.ir.errors import ConstraintError
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA
from alohac.ir.target import Target
from alohac.passes import ram
from alohac.passes.mapping.estimate import Estimate
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.record import Choice, Mapping
from alohac.passes.mapping.space import Space
from alohac.passes.mapping.workload import Workload
from alohac.passes.memory import plan_memory

Figures: TypeAlias = dict[str, float]
Cache: TypeAlias = MutableMapping[str, Figures | str]  # a text says why a mapping does not compile

_KEPT_PLANS = 32


@dataclass(frozen=True)
class Point:
    mapping: Mapping
    figures: Figures


class Evaluator:
    """`module` is at the stage before `map`. `facts` are figures that all its mappings share, such as accuracy."""

    def __init__(
        self, space: Space, module: Module, target_for: Callable[[Mapping, Architecture], Target], facts: Figures
    ) -> None:
        self.space, self.facts = space, facts
        self._module, self._target_for = module, target_for
        self._planned = lru_cache(_KEPT_PLANS)(self._plan)
        self.cache: Cache = {}

    def _plan(self, chip: str, choices: tuple[Choice, ...], first_late: int | None) -> Workload:
        target = self._target_for(Mapping.model_validate_json(chip), self.space.architecture)
        architecture = target.architecture
        module = replace(self._module, graph=self.space.layers.mapped(choices, first_late))
        module = plan_memory(ram.schedule(module, target), target)
        limits = {memory.name: memory.size for memory in architecture.memories}
        for name, nbytes in module.scheduled.memory_sizes().items():
            limit = architecture.global_memory_size if name == ARENA else limits.get(name)
            if limit is not None and nbytes > limit:
                raise ConstraintError(f"the tensors need {nbytes - limit:,} bytes more than {name} has")
        return Workload(module, target, self.space.coarse.demands)

    def compiled(self, mapping: Mapping) -> tuple[Workload, Machine]:
        """Mappings that differ only in their clocks share a plan."""
        names = self.space.layers.names
        chip = mapping.model_dump_json(
            include={"cores": {"__all__": {"count", "gating"}}, "memories": True, "overlap_from": True}
        )
        choices = tuple(mapping.layers.get(name, _VIEW) for name in names)
        first_late = None if mapping.overlap_from is None else names.index(mapping.overlap_from)
        return self._planned(chip, choices, first_late), Machine(mapping.applied_to(self.space.architecture))

    def key(self, mapping: Mapping) -> str:
        return hashlib.sha256(mapping.model_dump_json().encode()).hexdigest()[:32]

    def __call__(self, mapping: Mapping, key: str) -> Point | str:
        if key not in self.cache:
            try:
                self.cache[key] = Estimate(*self.compiled(mapping)).figures
            except ConstraintError as error:
                self.cache[key] = str(error)
        found = self.cache[key]
        return found if isinstance(found, str) else Point(mapping, found | self.facts)


_VIEW = Choice()
