"""The options of a compile that the IR records, so that a dump can be resumed and a project verified."""

from pathlib import Path

from alohac.backends.backend import Backend
from alohac.backends.emit.project import check_name
from alohac.backends.registry import find_target
from alohac.ir.architecture import load_architecture, parse_architecture
from alohac.ir.documents import read_text
from alohac.ir.module import IMPORTED, Module

DEFAULTS = {"target": "c", "name": "model"}


def given_options(
    target: str | None, name: str | None, arch: str | Path | None, reference_kernels: bool = False
) -> dict[str, str]:
    """Those that the user gave, checked before any slow work starts."""
    options = {}
    if target is not None:
        options["target"] = find_target(target).name
    if name is not None:
        options["name"] = name
    if arch is not None:
        options["arch"] = read_text(Path(arch))
        parse_architecture(options["arch"], str(arch))
    if reference_kernels:
        options["kernels"] = "reference"
    check_name((DEFAULTS | options)["name"])
    return options


def with_options(module: Module, given: dict[str, str]) -> Module:
    """Passes that have run for one target run again for another."""
    stored = DEFAULTS | module.options
    if given.get("target", stored["target"]) != stored["target"]:
        stored.pop("arch", None)
    options = stored | given
    check_name(options["name"])
    if {**options, "name": ""} == {**DEFAULTS, **module.options, "name": ""}:
        return Module(module.graph, module.schedule, options, module.stage)
    return Module(module.graph, None, options, IMPORTED)


def backend_of(module: Module) -> Backend:
    options = module.options
    entry = find_target(options["target"])
    if "arch" in options:
        architecture = parse_architecture(options["arch"], "the architecture")
    else:
        architecture = load_architecture(entry.architecture)
    return entry.create(entry.name, architecture, options.get("kernels") == "reference")
