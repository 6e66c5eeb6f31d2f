"""Renders the files of a C project."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from alohac import runtime_c
from alohac.backends.backend import Backend
from alohac.backends.emit.constants import ConstantPool
from alohac.backends.emit.golden import make_golden
from alohac.backends.emit.manifest import Manifest, check_limits, make_manifest
from alohac.backends.emit.program import Program, emit_program
from alohac.backends.emit.rendering import templates
from alohac.backends.emit.syntax import C_TYPES, float_conversion, number, quoted
from alohac.ir.errors import InputError
from alohac.ir.graph import Port
from alohac.ir.module import Module
from alohac.ir.storage import STORAGE
from alohac.ir.types import F32, DType, computed_as, is_narrow_float
from alohac.passes.mapping.estimate import Estimate, overlap
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.workload import Workload

MAX_PORTS = 120  # C guarantees 127 parameters
MAX_MACS = 10**12  # because a compile interprets the model for the self-test
_STEPS_PER_FUNCTION = 200  # beyond which compilers slow down more than in proportion
_MAX_GOLDEN_SOURCE_BYTES = 256 * 1024

# NAME.h would hide one of these, because the project's folder is searched first.
_SYSTEM_HEADERS = """alloca assert complex cpuid ctype endian errno features fenv float harness immintrin inttypes
limits locale malloc math memory newlib setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings time
unistd wchar"""


@dataclass(frozen=True)
class Project:
    files: dict[str, bytes]  # by path in the folder; without the manifest
    manifest: Manifest


@dataclass(frozen=True)
class NewProject(Project):
    costs: Estimate


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError(f"--name {name!r} must be a letter, then up to 39 letters, digits or underscores")
    if name.lower() in ("c", "m", "gcc", *_SYSTEM_HEADERS.split()) or runtime_c.exists(f"{name.lower()}.h"):
        raise InputError(f"--name {name!r} is taken by a C header or library; choose another")


def _decoding(dtype: DType, tolerance: float) -> str:
    """How the self-test reads `{0}` as a number, unless it is a plain float or must match exactly."""
    return (
        float_conversion(dtype, "decode")
        if is_narrow_float(dtype)
        else "(float){0}" * (tolerance > 0 and dtype.kind != "f")
    )


def _note(port: Port, update: str, outputs: Mapping[str, str]) -> str:
    if update:
        return f"A state. {update} may be the same pointer; at its OFFSET it starts at zero, and stays between runs."
    if port.counts:
        return f"The length of {outputs[port.counts]} along axis {port.axis}. Entries past it are zero."
    return f"Each element is the code of a {port.value.dtype}, in its low bits." if port.value.dtype in STORAGE else ""


def _ports(program: Program, pool: ConstantPool) -> list[dict[str, Any]]:
    unit, graph = program.unit, program.unit.module.graph
    golden = make_golden(graph)
    tolerances = [0.0] * len(graph.inputs) + golden.tolerances
    ports, names = [], {port.name: name for name, port in unit.ports.items() if port in graph.outputs}
    states = {name: new for name, port in unit.ports.items() for old, new in graph.states if port is old}
    for (name, port), array, tolerance in zip(
        unit.ports.items(), golden.inputs + golden.outputs, tolerances, strict=True
    ):
        value = port.value
        c_type = C_TYPES[value.dtype]
        ports.append(
            {
                "name": name,
                "label": quoted(port.name),
                "type": value.type,
                "format": port.format,
                "scale": port.format and number(port.format.scale, F32),
                "c_type": c_type,
                "parameter": f"{'const ' * name.startswith('input')}{c_type} *{name}",
                "offset": unit.module.scheduled.places[value].buffer.offset,
                "golden": pool.add(name, array, f"the golden {name}"),
                "tolerance": tolerance,
                "kind": computed_as(value.dtype).kind,
                "decoding": _decoding(value.dtype, tolerance),
                "is_state": name in states,
                "note": _note(port, names[states[name].name] if name in states else "", names),
            }
        )
    return ports


def _parts(program: Program, costs: Estimate) -> list[dict[str, Any]]:
    """The functions that hold the steps. Where frames overlap, the last frame's late steps run between two stages."""
    steps, runs = program.steps, program.unit.module.scheduled.runs
    late = sum(run.node.pin.late for run in runs)
    borders = 0, overlap(costs.workload, costs.timeline)[0], len(steps) - late, len(steps)
    parts = [
        {"stage": stage, "steps": steps[first : min(first + _STEPS_PER_FUNCTION, end)]}
        for stage, (start, end) in zip(("start", "rest", "late"), pairwise(borders), strict=True)
        for first in range(start, end, _STEPS_PER_FUNCTION)
    ]
    return parts or [{"stage": "rest", "steps": []}]


def make_project(name: str, module: Module, backend: Backend) -> NewProject:
    graph = module.graph
    if len(graph.inputs) + len(graph.outputs) > MAX_PORTS:
        raise InputError(f"the model has more than {MAX_PORTS} inputs and outputs, which a C function cannot take")
    if graph.macs > MAX_MACS:
        raise InputError(f"one inference has {graph.macs:,} MACs; the limit is {MAX_MACS:,}")
    program = emit_program(name, module, backend)
    unit, platform = program.unit, program.platform
    manifest = make_manifest(
        program, backend, costs := Estimate(Workload(module, backend), Machine(backend.architecture))
    )
    check_limits(manifest, backend)

    golden = ConstantPool("golden", 8, _MAX_GOLDEN_SOURCE_BYTES)
    ports = _ports(program, golden)
    weights, weights_file = unit.constants.definitions(f"{name.upper()}_WEIGHTS_FILE")
    blob = unit.constants.blob
    golden_tables, golden_file = golden.definitions("GOLDEN_FILE")
    sources = [path.removeprefix("runtime/") for path in platform.emulator if path not in platform.files]
    sources += ["narrow_floats.h"] * any(port["decoding"] for port in ports)
    runtime = runtime_c.with_includes(["alohac.h", *unit.headers, *platform.headers, *platform.runtime, *sources])
    parts = _parts(program, costs)
    context = {
        "name": name,
        "NAME": name.upper(),
        "manifest": manifest,
        "unit": unit,
        "platform": platform,
        "isa": backend.isa,
        "toolchain": backend.toolchain,
        "openmp": backend.links_openmp,
        "builds_natively": backend.builds_natively,
        "ports": ports,
        "outputs": ports[len(graph.inputs) :],
        "parameters": ", ".join(["void *arena", *(port["parameter"] for port in ports)]),
        "parts": parts,
        "frames": backend.frames_offset if backend.pending_outputs else None,
        "weights": weights,
        "blob": blob,
        "blob_pointer": backend.state_bytes,
        "embeds_weights": bool(weights_file),
        "golden": golden,
        "golden_tables": golden_tables,
        "embeds_golden": bool(golden_file),
    }
    texts = {f"runtime/{file}": text for file, text in runtime.items()} | dict(platform.files)
    system = backend.toolchain.test_files if backend.toolchain else ["hosted.c"]
    texts |= {f"test/{file}": runtime_c.read(file) for file in ("harness.h", "selftest.c", "runner.c", *system)}
    environment = templates(Path(__file__).with_name("templates"))
    for template in environment.list_templates():
        path = re.sub("^model", name, template.removesuffix(".j2")).replace("ports.c", "test/ports.c")
        texts[path] = environment.get_template(template).render(context)
    files = {path: text.encode() for path, text in texts.items()}
    files |= {
        path: data
        for path, data in (
            (f"{name}_weights.bin", blob.contents if blob else weights_file),
            ("test/golden.bin", golden_file),
        )
        if data
    }
    return NewProject(files, manifest, costs)
