"""The facts about a compiled model that `manifest.json` gives."""

from collections import Counter
from typing import Any, TypeAlias

from alohac.backends.backend import Backend
from alohac.backends.emit.program import Program
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.expr import Call, Literal, Operand
from alohac.ir.graph import Node, Port
from alohac.ir.ops import Gather, Linear, Loop, Map, Movement, Recurrent
from alohac.ir.schedule import ARENA, Run
from alohac.ir.types import MAX_TENSOR_BYTES, computed_as, is_narrow, narrowed
from alohac.passes.mapping.estimate import Estimate

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"

Manifest: TypeAlias = dict[str, Any]

_ESTIMATES = {
    "latency_s": "latency",
    "rate_hz": "rate",
    "energy_j": "energy",
    "power_w": "power",
    "processors": "processors",
    "memory_bytes": "memory",
}


def precision(node: Node) -> str:
    """The type that a step multiplies in; for other steps, any float that they touch, or else that of their data."""
    if isinstance(node.op, Loop) and node.op.body.nodes:
        return precision(max(node.op.body.nodes, key=lambda inner: (inner.macs, inner.output.type.size)))
    values = node.inputs[:2] if node.macs else (*node.inputs, *node.outputs)
    floats = [dtype for value in values if (dtype := computed_as(value.dtype)).kind == "f"]
    widest = max((value.dtype for value in (values if node.macs else values[:1])), key=lambda dtype: dtype.itemsize)
    return floats[0].name if floats else widest.name.removeprefix("u")


def computes_in_float(node: Node) -> bool:
    """Whether a step does more with floats than to move them, or to convert between them and integers."""
    op, operands = node.op, node.inputs[2:] if isinstance(node.op, Linear) else node.inputs
    if isinstance(op, Loop):
        return any(map(computes_in_float, op.body.nodes))
    if not isinstance(op, Map | Linear) or (node.macs and node.inputs[0].dtype.kind == "f"):
        return not isinstance(op, Movement | Gather) and node.output.dtype.kind == "f"

    def converts(term: Call) -> bool:
        last = term.arguments[-1]
        is_fixed = isinstance(last, Literal) or (isinstance(last, Operand) and operands[last.index].is_constant)
        return term.function in ("f32", "round") or (is_fixed and term.function in ("add", "mul", "div", "min", "max"))

    expr, dtypes = op.expr if isinstance(op, Map) else op.then, [value.dtype for value in operands]
    if all(value.dtype.kind == "f" for value in (*operands, node.output)):
        return True
    return not all(converts(term) for term in expr.walk() if isinstance(term, Call) and term.infer(dtypes).kind == "f")


def _weights(node: Node, stored_bits: int | None) -> dict[str, int]:
    if isinstance(node.op, Loop) or not (node.macs and node.inputs[1].is_constant):
        return {}
    weights = node.inputs[1].array
    most = narrowed(weights[..., node.inputs[0].shape[-1] :]) if isinstance(node.op, Recurrent) else weights
    is_four_bit = isinstance(node.op, Linear) and node.op.four_bit and node.inputs[0].dtype.itemsize == 1
    return {"weights": weights.size, "weight_bits": stored_bits or (4 if is_four_bit else 8 * most.itemsize)}


def _port(port: Port, program: Program) -> dict[str, Any]:
    offset = program.unit.module.scheduled.places[port.value].buffer.offset
    quantization = (
        {"scale": port.format.scale, "zero_point": port.format.zero_point, "converted": port.converted}
        if port.format
        else {}
    )
    return {
        "name": port.name,
        "dtype": port.value.dtype.name,
        "shape": port.value.shape,
        **quantization,
        **({"updates": port.updates} if port.updates else {}),
        **({"counts": port.counts, "axis": port.axis} if port.counts else {}),
        "arena_offset": offset,
    }


def _step(run: Run, backend: Backend) -> dict[str, Any]:
    node, reason = run.node, backend.why_on_cpu(run) if run.node.macs else None
    return {
        "name": node.label,
        "op": node.op.name,
        "kernel": run.kernel,
        "core": run.core,
        "accelerated": backend.is_accelerated(run),
        "precision": precision(node),
        "macs": node.macs,
        "shape": node.output.shape,
        "float": computes_in_float(node),
        **_weights(node, backend.kernel(run).weight_bits(node)),
        **({"cpu_reason": reason} if reason else {}),
    }


def make_manifest(program: Program, backend: Backend, costs: Estimate) -> Manifest:
    unit = program.unit
    graph, schedule = unit.module.graph, unit.module.scheduled
    tools = None if backend.builds_natively else backend.toolchain
    static = dict(program.platform.memory_bytes)
    used = Counter(schedule.memory_sizes()) + unit.staged_bytes
    memories = {name: size for name, size in used.items() if name not in program.section_bytes | static}
    return {
        "format": FORMAT_VERSION,
        "generator": "alohac",
        "name": unit.name,
        "target": backend.name,
        "instruction_set": backend.isa.name,
        **({"cross": {"prefix": tools.prefix, "packages": tools.packages}} if tools else {}),
        "emulated": bool(program.platform.emulator),
        "inputs": [_port(port, program) for port in graph.inputs],
        "outputs": [_port(port, program) for port in graph.outputs],
        **({"takes_nan": True} if graph.tests_for_nan else {}),
        "arena_bytes": memories.pop(ARENA, 0),
        "arena_align": backend.alignment,
        "other_memory_bytes": memories,
        **({"static_memory_bytes": static} if static else {}),
        "sections": [
            {"memory": memory.name, "section": memory.section, "read_only": memory.read_only, "bytes": nbytes}
            for memory in backend.architecture.memories
            if (nbytes := program.section_bytes.get(memory.name))
        ],
        "blob_bytes": len(unit.constants.blob.contents) if unit.constants.blob else 0,
        "weight_bytes": unit.constants.nbytes,
        "macs": graph.macs,
        "integer_macs": sum(node.macs for node in graph.nodes if is_narrow(node.inputs[0].dtype)),
        "estimate": {key: costs.figures[name] for key, name in _ESTIMATES.items()} | {"basis": backend.estimate_basis},
        "steps": [_step(run, backend) for run in schedule.nodes.values()],
    }


def check_limits(manifest: Manifest, backend: Backend) -> None:
    architecture = backend.architecture
    if (arena := manifest["arena_bytes"]) > MAX_TENSOR_BYTES:
        raise InputError(f"the model needs an arena of {arena:,} bytes; the limit is 2 GiB")
    needs = [
        ("the arena needs", manifest["arena_bytes"], "global_memory_size", architecture.global_memory_size),
        ("the weights need", manifest["weight_bytes"], "kernel_memory_size", architecture.kernel_memory_size),
    ]
    for name, nbytes in manifest["other_memory_bytes"].items():
        if memory := architecture.memory(name):
            needs.append(("the accelerator's data needs", nbytes, f"memory {name}", memory.size))
    for what, nbytes, field, limit in needs:
        if limit is not None and nbytes > limit:
            raise ConstraintError(
                f"{what} {nbytes:,} bytes, {nbytes - limit:,} too many: {field} of {architecture.name!r} is {limit:,}"
            )
