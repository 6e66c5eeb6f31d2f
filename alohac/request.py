"""All that a user asks for, from options, a scenario and a mapping, checked before any slow work starts."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from alohac.backends.registry import find_target
from alohac.data import DataSource
from alohac.ir import text
from alohac.ir.documents import read_text
from alohac.ir.errors import InputError
from alohac.ir.interface import Interface
from alohac.passes.mapping.record import Mapping
from alohac.passes.mapping.scenario import Scenario, parse_scenario
from alohac.settings import given_options
from alohac.sources import ModelSource


@dataclass(frozen=True)
class Request:
    model: ModelSource
    options: dict[str, str]  # that the IR records
    interface: Interface = field(default_factory=Interface)
    calibrate: DataSource | None = None
    max_loss: float | None = None
    dump_ir: bool = False
    tune: bool = False
    scenario: Scenario | None = None
    labelled: DataSource | None = None  # on which accuracy is measured
    files: list[Path] = field(default_factory=list)  # that saving the result must not replace


def _with_scenario(scenario: Scenario, folder: Path, given: dict[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = {
        key: scenario.facts[key] for key in ("target", "arch", "calibrate") if key in scenario.facts
    }
    if "target" in facts and find_target(given.get("target", facts["target"])) != find_target(facts["target"]):
        facts.pop("arch", None)
    if "calibrate" in facts:
        facts["calibrate"] = folder / facts["calibrate"]
    if "arch" in facts and (folder / facts["arch"]).is_file():
        facts["arch"] = folder / facts["arch"]
    if "security" in (*scenario.objectives, *(constraint.metric for constraint in scenario.constraints)):
        raise InputError("the scenario asks for security, which this version cannot measure; take that line out")
    return facts | given


def _with_mapping(mapping: Mapping, source: Path, given: dict[str, Any]) -> dict[str, Any]:
    stated = {key: value for key in ("target", "precision", "optimize") if (value := getattr(mapping, key))}
    for key in stated.keys() & given.keys():
        if given_options(**{key: stated[key]}) != given_options(**{key: given[key]}):
            raise InputError(f"{source} is for --{key} {stated[key]}, not {given[key]}")
    return given | stated


def make_request(
    model: ModelSource, scenario: str | Path | None = None, mapping: str | Path | None = None, **options: Any
) -> Request:
    """`options` are those of `alohac.compile`."""
    given = {key: value for key, value in options.items() if value is not None}
    files = [Path(file) for file in (model, scenario, mapping) if isinstance(file, str | os.PathLike)]
    recorded, wanted, labelled = dict[str, str](), None, None
    if mapping is not None:
        recorded["mapping"] = read_text(Path(mapping))
        stated = Mapping.parse(recorded["mapping"], str(mapping))
        if files[0].suffix == text.SUFFIX and "calibrate" not in given:  # a dump has its precision already
            stated = stated.model_copy(update={"precision": None})
        given = _with_mapping(stated, Path(mapping), given)
    if scenario is not None:
        wanted, folder = parse_scenario(read_text(Path(scenario)), str(scenario)), Path(scenario).parent
        given = _with_scenario(wanted, folder, given)
        labelled = folder / wanted.facts["test"] if "test" in wanted.facts else given.get("calibrate")
        if rates := [constraint.bound for constraint in wanted.constraints if constraint.metric == "rate"]:
            recorded["rate"] = repr(max(rates))
    if given.get("tune") and (scenario or "tuning" in given):
        raise InputError("--tune makes a tuning file, so it goes with neither --tuning nor --scenario")
    interface = Interface(**{key.name: given.pop(key.name) for key in fields(Interface) if key.name in given})
    own = {key: given.pop(key) for key in ("calibrate", "max_loss", "dump_ir", "tune") if key in given}
    return Request(
        model, given_options(**given) | recorded, interface, **own, scenario=wanted, labelled=labelled, files=files
    )
