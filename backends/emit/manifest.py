"""The facts about a compiled model that `manifest.json` gives."""

from typing import Any, TypeAlias

from alohac.backends.backend import Backend
from alohac.backends.emit.program import Program
from alohac.ir.errors import ConstraintError
from alohac.ir.graph import Node, Port
from alohac.ir.schedule import ARENA, Run

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"

Manifest: TypeAlias = dict[str, Any]


def precision(node: Node) -> str:
    """The float type that a step touches, if any, or else the type of its data."""
    floats = [value for value in (*node.inputs, *node.outputs) if value.dtype.kind == "f"]
    return (floats or node.inputs)[0].dtype.name


def _port(port: Port, program: Program) -> dict[str, Any]:
    offset = program.unit.module.scheduled.places[port.value].buffer.offset
    return {
        "name": port.name,
        "dtype": port.value.dtype.name,
        "shape": port.value.shape,
        "arena_offset": offset,
    }


def _step(run: Run, backend: Backend) -> dict[str, Any]:
    node, reason = run.node, backend.why_on_cpu(run.node)
    return {
        "name": node.label,
        "op": node.op.name,
        "kernel": run.kernel,
        "core": run.core,
        "accelerated": any(c.name == run.core and c.kind == "accelerator" for c in backend.architecture.cores),
        "precision": precision(node),
        "macs": node.macs * len(run.rows) // len(node.rows),
        "shape": node.output.shape,
        **({"cpu_reason": reason} if reason else {}),
    }


def make_manifest(program: Program, backend: Backend) -> Manifest:
    unit = program.unit
    graph, schedule = unit.module.graph, unit.module.scheduled
    memories = {name: size + unit.staged_bytes[name] for name, size in schedule.memory_sizes().items()}
    return {
        "format": FORMAT_VERSION,
        "generator": "alohac",
        "name": unit.name,
        "target": backend.name,
        "instruction_set": backend.isa.name,
        "emulated": bool(program.platform.emulator),
        "inputs": [_port(port, program) for port in graph.inputs],
        "outputs": [_port(port, program) for port in graph.outputs],
        "arena_bytes": memories.pop(ARENA),
        "arena_align": backend.alignment,
        "other_memory_bytes": memories,
        "weight_bytes": unit.constants.nbytes,
        "macs": graph.macs,
        "steps": [_step(run, backend) for run in schedule.runs],
    }


def check_limits(manifest: Manifest, backend: Backend) -> None:
    architecture = backend.architecture
    needs = [
        ("the arena needs", manifest["arena_bytes"], "global_memory_size", architecture.global_memory_size),
        ("the weights need", manifest["weight_bytes"], "kernel_memory_size", architecture.kernel_memory_size),
    ]
    for name, nbytes in manifest["other_memory_bytes"].items():
        if memory := architecture.memory(name):
            needs.append(("the accelerator's data needs", nbytes, f"memory {name}", memory.size))
    for what, nbytes, field, limit in needs:
        if limit is not None and nbytes > limit:
            raise ConstraintError(f"{what} {nbytes:,} bytes, but {field} of {architecture.name!r} is {limit:,}")
