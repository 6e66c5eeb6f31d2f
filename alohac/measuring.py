"""Measures a saved project's time and memory."""

from pathlib import Path
from typing import Any

from alohac import folder, toolchain
from alohac.summary import printable, table


def _figures(program: Path, seconds: float) -> dict[str, float]:
    lines = toolchain.execute(program, "bench", str(seconds)).splitlines()
    return {name: float(value) for name, value in map(str.split, lines)}


def measure_project(project: Path, seconds: float) -> dict[str, Any]:
    """Latencies are the fastest of all rounds, with inputs and outputs in the arena."""
    manifest = folder.read_manifest(project)
    with toolchain.built_copy(project, "obj/runner", "obj/tracer") as copy:
        whole, traced = _figures(copy / "obj/runner", seconds), _figures(copy / "obj/tracer", seconds / 2)
        own_objects = [copy / f"obj/{manifest['name']}{part}.o" for part in ("", "_kernels", "_weights")]
        flash_bytes, static_bytes = toolchain.section_sizes(own_objects)
    stack_bytes = int(whole.pop("stack_bytes"))
    return {
        "target": manifest["target"],
        "method": "emulated" if manifest["emulated"] else "measured",
        "latency_us": whole.pop("latency_us"),
        "ram_bytes": manifest["arena_bytes"]
        + sum(manifest["other_memory_bytes"].values())
        + stack_bytes
        + static_bytes,
        "arena_bytes": manifest["arena_bytes"],
        "stack_bytes": stack_bytes,
        "flash_bytes": flash_bytes,
        "weight_bytes": manifest["weight_bytes"],
        "counters": {name: int(count) for name, count in whole.items() if not name.startswith("step")},
        "steps": [
            {key: step[key] for key in ("name", "op", "core", "macs")} | {"latency_us": traced[f"step{number}"]}
            for number, step in enumerate(manifest["steps"])
        ],
    }


def describe(figures: dict[str, Any]) -> str:
    rows = [
        (
            number,
            step["op"],
            step["core"],
            f"{step['latency_us']:,.2f}",
            f"{step['macs'] / max(step['latency_us'], 1e-3) / 1e3:.1f}" if step["macs"] else "",
            printable(step["name"]),
        )
        for number, step in enumerate(figures["steps"])
    ]
    how = "measured on this machine"
    if figures["method"] == "emulated":
        how = "of the emulator on this machine, not of the board"
    return "\n".join(
        [
            table(("step", "op", "core", ">us", ">GMAC/s", "name"), rows),
            "",
            f"latency  {figures['latency_us']:,.2f} us, {how}",
            "RAM      {ram_bytes:,} bytes (arena {arena_bytes:,}, stack {stack_bytes:,})".format_map(figures),
            "flash    {flash_bytes:,} bytes (weights {weight_bytes:,})".format_map(figures),
            *(f"{name.replace('_', ' ')}: {count:,} (emulated)" for name, count in figures["counters"].items()),
        ]
    )
