"""The mapping file: a point of the design space, as users read and edit it."""

from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field

from alohac.ir.architecture import Architecture, Core, group_of
from alohac.ir.architecture.units import Hertz
from alohac.ir.documents import parse_document
from alohac.ir.errors import InputError
from alohac.passes.split import MAX_PARTS

Parts = Annotated[int, Field(ge=1, le=MAX_PARTS)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Choice(_Record):
    """How one layer runs."""

    core: str = ""
    kernels: Parts = 1
    channels: Parts = 1
    pipeline: Parts = 1
    slices: Parts = 1
    memory: str = ""


class CoreSetting(_Record):
    count: int | None = Field(default=None, ge=1)
    frequency: Hertz | None = None
    gating: bool = True


class BankSetting(_Record):
    count: int | None = Field(default=None, ge=0)
    gating: bool = True


class Mapping(_Record):
    format: Literal[1] = 1
    target: str | None = None
    precision: str | None = None
    optimize: str | None = None
    merge: bool = False
    cores: dict[str, CoreSetting] = {}
    memories: dict[str, BankSetting] = {}
    overlap_from: str | None = None
    layers: dict[str, Choice] = {}

    @classmethod
    def parse(cls, text: str, source: str = "the mapping") -> "Mapping":
        return parse_document(cls, text, source)

    def text(self) -> str:
        fields: dict[str, Any] = {"format": self.format, **self.model_dump(exclude_defaults=True)}
        for setting in fields.get("cores", {}).values():
            if "frequency" in setting:
                setting["frequency"] = f"{setting['frequency'] / 1e6:.12g} MHz"
        # Each entry on one line, but not the whole file.
        lines = yaml.safe_dump({**fields, "": {}}, sort_keys=False, default_flow_style=None, width=2**20)
        return lines.removesuffix("? ''\n: {}\n")

    def describe(self) -> str:
        """All but its layers, in a few words."""
        words = [
            f"{core.count or ''} {name}".strip() + (f" at {core.frequency / 1e6:g} MHz" if core.frequency else "")
            for name, core in self.cores.items()
        ]
        words += [f"{bank.count} {name}" for name, bank in self.memories.items() if bank.count is not None]
        words += filter(None, [self.precision, self.optimize and f"for {self.optimize}", "merged" * self.merge])
        return ", ".join([*words, *["overlapped frames"] * bool(self.overlap_from)]) or "the whole chip"

    def applied_to(self, chip: Architecture) -> Architecture:
        """The chip as if it had only so many cores and banks, with their clocks limited."""
        groups, banks = chip.groups(), chip.linked_memories(read_only=False)
        _refuse_unknown("cores", self.cores, {name: len(cores) for name, cores in groups.items()})
        sizes = {group_of(bank.name): sum(group_of(b.name) == group_of(bank.name) for b in banks) for bank in banks}
        _refuse_unknown("memories", self.memories, sizes)
        settings = {name: self.cores.get(name, CoreSetting()) for name in groups}
        kept = {
            core.name: _set(core, setting)
            for name, setting in settings.items()
            for core in groups[name][: setting.count]
        }
        memories, seen = [], dict.fromkeys(sizes, 0)
        for memory in chip.memories:
            if memory in banks and (bank := self.memories.get(group := group_of(memory.name))):
                seen[group] += 1
                is_used = bank.count is None or seen[group] <= bank.count
                changes = {"gating_available": memory.gating_available and bank.gating}
                memory = memory.model_copy(update=changes if is_used else {"section": None})
            memories.append(memory)
        cores = [kept[core.name] for core in chip.cores if core.name in kept]
        return chip.model_copy(update={"cores": cores, "memories": memories})


def _refuse_unknown(key: str, given: dict[str, CoreSetting] | dict[str, BankSetting], sizes: dict[str, int]) -> None:
    for name, setting in given.items():
        if name not in sizes:
            raise InputError(f"the mapping's {key} name {name!r}, but the chip has {', '.join(sizes) or 'none'}")
        if (setting.count or 0) > sizes[name]:
            raise InputError(f"the mapping asks for {setting.count} of {name}, but the chip has {sizes[name]}")


def offered_frequencies(core: Core) -> list[float]:
    """The fastest first."""
    allowed = {p.frequency for p in core.operating_points if p.frequency <= (core.max_frequency or p.frequency)}
    return sorted(allowed, reverse=True)


def _set(core: Core, setting: CoreSetting) -> Core:
    offered = offered_frequencies(core)
    chosen = next((hertz for hertz in offered if abs(hertz - (setting.frequency or 0)) < 1), None)
    if setting.frequency is not None and not chosen:
        listed = ", ".join(f"{hertz / 1e6:g} MHz" for hertz in offered) or "none"
        raise InputError(
            f"the mapping's frequency for {group_of(core.name)} is not among its operating points: {listed}"
        )
    changes = {
        "max_frequency": chosen or core.max_frequency,
        "gating_available": core.gating_available and setting.gating,
    }
    return core.model_copy(update=changes)
