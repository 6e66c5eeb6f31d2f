"""The options of a compile that the IR records, so that a dump can be resumed and a project verified."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from alohac.backends.backend import Backend, KernelStyle
from alohac.backends.emit.project import check_name
from alohac.backends.kernels.tuning import TuningFile
from alohac.backends.registry import find_target
from alohac.ir.architecture import Architecture, load_architecture, parse_architecture
from alohac.ir.documents import parse_document, read_text
from alohac.ir.errors import InputError
from alohac.ir.module import IMPORTED, Module
from alohac.ir.types import is_narrow
from alohac.passes.mapping.record import Mapping
from alohac.passes.pipeline import EARLY_STAGES
from alohac.passes.quantize.scheme import SCHEMES

DEFAULTS = {"target": "c", "name": "model", "io": "model"}
MAX_THREADS = 256


def _one_of(flag: str, value: str, choices: Collection[str]) -> str:
    if value.lower() not in choices:
        raise InputError(f"--{flag} takes {', '.join(choices)}, not {value!r}")
    return value.lower()


def _size(flag: str, size: int | str) -> int:
    """As in a chip's data sheet or a linker script, K and KB mean 1024 bytes."""
    match = re.fullmatch(r"([1-9][0-9]{0,9}) ?(?:([km])i?)?b?", str(size).lower())
    if not match:
        raise InputError(f"--{flag} takes a size such as 32768, 32K or 1M, not {size!r}")
    return int(match[1]) << {None: 0, "k": 10, "m": 20}[match[2]]


def _thread_count(threads: int | str) -> int:
    if not (str(threads).isdecimal() and 1 <= int(threads) <= MAX_THREADS):
        raise InputError(f"--threads takes from 1 to {MAX_THREADS}, not {threads}")
    return int(threads)


def architecture_path(arch: str | Path, target: str | None) -> Path:
    """A preset of the target, or else a file."""
    presets = find_target(target or DEFAULTS["target"]).presets
    path = presets.get(str(arch).lower(), Path(arch))
    if presets and not path.exists():
        raise InputError(f"--arch {str(arch)!r} is no file, and the presets of {target} are {', '.join(presets)}")
    return path


def given_options(
    *,
    target: str | None = None,
    name: str | None = None,
    arch: str | Path | None = None,
    cores: str | Sequence[str] | None = None,
    precision: str | None = None,
    io: str | None = None,
    optimize: str | None = None,
    threads: int | None = None,
    tuning: str | Path | None = None,
    ram_limit: int | str | None = None,
    flash_limit: int | str | None = None,
    weights_blob: bool = False,
    reference_kernels: bool = False,
) -> dict[str, str]:
    """Those that the user gave, checked before any slow work starts."""
    options = {}
    if target is not None:
        options["target"] = find_target(target).name
    if name is not None:
        options["name"] = name
    if arch is not None:
        options["arch"] = read_text(architecture_path(arch, target))
        parse_architecture(options["arch"], str(arch))
    if cores is not None:
        options["cores"] = ",".join(name.strip() for name in (cores.split(",") if isinstance(cores, str) else cores))
    if precision is not None:
        options["precision"] = _one_of("precision", precision, ["float32", *SCHEMES])
    if io is not None:
        options["io"] = _one_of("io", io, ["model", "quantized"])
    if optimize is not None:
        options["optimize"] = _one_of("optimize", optimize, ["speed", "ram", "flash"])
    if threads is not None:
        options["threads"] = str(_thread_count(threads))
    if tuning is not None:
        options["tuning"] = read_text(Path(tuning))
        parse_document(TuningFile, options["tuning"], str(tuning))
    if ram_limit is not None:
        options["ram_limit"] = str(_size("ram-limit", ram_limit))
    if flash_limit is not None:
        options["flash_limit"] = str(_size("flash-limit", flash_limit))
    if weights_blob:
        options["weights"] = "blob"
    if reference_kernels:
        options["kernels"] = "reference"
    check_name((DEFAULTS | options)["name"])
    return options


def with_options(module: Module, given: dict[str, str], restart: bool = False) -> Module:
    """Passes that have run for one target run again for another."""
    stored = DEFAULTS | module.options
    if given.get("target", stored["target"]) != stored["target"]:
        stored = {key: value for key, value in stored.items() if key not in ("arch", "cores", "mapping", "tuning")}
    options = stored | given
    check_name(options["name"])
    changed = [f"--{key}" for key in ("precision", "io") if options.get(key) != stored.get(key)] + [
        "--calibrate"
    ] * restart
    if (
        changed
        and module.stage not in EARLY_STAGES
        and any(is_narrow(node.output.dtype) for node in module.graph.nodes)
    ):
        raise InputError(
            f"this IR is quantized already, so {changed[0]} comes too late; use a dump from before `quantize`"
        )
    if not restart and {**options, "name": ""} == {**DEFAULTS, **module.options, "name": ""}:
        return Module(module.graph, module.schedule, options, module.stage)
    return Module(module.graph, None, options, IMPORTED)


def _architecture(options: dict[str, str]) -> Architecture:
    architecture = load_architecture(find_target(options["target"]).architecture)
    if "arch" in options:
        architecture = parse_architecture(options["arch"], "the architecture", architecture)
    return architecture.with_cores(options["cores"].split(",")) if "cores" in options else architecture


def backend_of(module: Module, mapping: Mapping | None = None, chip: Architecture | None = None) -> Backend:
    """A search gives its own `mapping`, and the `chip` that it has read already."""
    options = module.options
    entry, mapping = find_target(options["target"]), mapping or Mapping.parse(options.get("mapping", "{}"))
    architecture = mapping.applied_to(chip or _architecture(options))
    styles: dict[str | None, KernelStyle] = {"reference": "reference", "compact": "compact", "flash": "compact"}
    backend = entry.create(
        entry.name, architecture, styles.get(options.get("kernels", options.get("optimize")), "fast")
    )
    backend.pending_outputs = 0 if mapping.overlap_from is None else len(module.graph.outputs)
    if "threads" in options:
        backend.use_threads(_thread_count(options["threads"]))
    if "tuning" in options:
        backend.use_tuning(
            parse_document(TuningFile, options["tuning"], "the tuning").for_instruction_set(backend.isa.name)
        )
    backend.takes_blob = options.get("weights") == "blob"
    return backend


def calibrated_precision(backend: Backend, given: str | None, has_data: bool, max_loss: float | None) -> str | None:
    """The precision to quantize to, or None if nothing is to be calibrated."""
    if not has_data:
        if given in SCHEMES or max_loss is not None:
            flag = f"--precision {given}" if given in SCHEMES else "--max-loss"
            raise InputError(f"{flag} needs samples: add --calibrate DATA (a quantized model needs neither)")
        return None
    if given == "float32":
        raise InputError("--calibrate quantizes, so it does not go with --precision float32")
    if given and given not in backend.schemes:
        raise InputError(f"the target {backend.name} takes --precision {', '.join(backend.schemes)}, not {given}")
    if max_loss is not None and not 1e-30 <= max_loss <= 1e30:
        raise InputError(f"--max-loss must be from 1e-30 to 1e30, not {max_loss}")
    return given or next(iter(backend.schemes))
