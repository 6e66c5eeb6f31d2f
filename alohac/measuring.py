"""Measures a saved project's time, or under QEMU its instructions, and its memory."""

from pathlib import Path
from typing import Any

from alohac import folder, toolchain
from alohac.summary import printable, table

# Under QEMU, a platform's emulator would be counted as if it were the model.
_NATIVELY = "CROSS=0"


def _figures(project: Path, program: str, nanoseconds: float) -> dict[str, int]:
    (project / "duration").write_bytes(int(nanoseconds).to_bytes(8, "little"))
    lines = toolchain.start(project, f"count-{program}", _NATIVELY).splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def measure_project(project: Path, seconds: float) -> dict[str, Any]:
    """Latencies are the fastest of all rounds, with inputs and outputs in the arena."""
    manifest = folder.read_manifest(project)
    counted = "cross" in manifest  # and so the same in every round
    duration = 0 if counted else seconds * 1e9
    with toolchain.built_copy(project, "obj/runner", "obj/tracer", _NATIVELY) as copy:
        whole, traced = _figures(copy, "runner", duration), _figures(copy, "tracer", duration / 2)
        flash_bytes, static_bytes = toolchain.footprint(manifest, copy)

    def time(ticks: int) -> dict[str, float]:
        return {"instructions": ticks} if counted else {"latency_us": ticks / 1000}

    stack_bytes, others = whole.pop("stack_bytes"), sum(manifest["other_memory_bytes"].values())
    return {
        "target": manifest["target"],
        "method": "emulated" if counted or manifest["emulated"] else "measured",
        **time(whole.pop("total")),
        "ram_bytes": manifest["arena_bytes"] + others + stack_bytes + static_bytes,
        "arena_bytes": manifest["arena_bytes"],
        "stack_bytes": stack_bytes,
        "flash_bytes": flash_bytes,
        "weight_bytes": manifest["weight_bytes"],
        "counters": {name: count for name, count in whole.items() if not name.startswith("step")},
        "steps": [
            {key: step[key] for key in ("name", "op", "core", "macs")} | time(traced[f"step{number}"])
            for number, step in enumerate(manifest["steps"])
        ],
    }


def _cost_cells(step: dict[str, Any]) -> tuple[str, str]:
    macs = step["macs"]
    if "instructions" in step:
        return f"{step['instructions']:,}", f"{step['instructions'] / macs:.2f}" if macs else ""
    return f"{step['latency_us']:,.2f}", f"{macs / max(step['latency_us'], 1e-3) / 1e3:.1f}" if macs else ""


def describe(figures: dict[str, Any]) -> str:
    rows = [
        (number, step["op"], step["core"], *_cost_cells(step), printable(step["name"]))
        for number, step in enumerate(figures["steps"])
    ]
    if "instructions" in figures:
        units, total = (">instructions", ">per MAC"), "work     {instructions:,} instructions, counted under QEMU"
    elif figures["method"] == "emulated":
        units, total = (">us", ">GMAC/s"), "latency  {latency_us:,.2f} us, of the emulator here, not of the board"
    else:
        units, total = (">us", ">GMAC/s"), "latency  {latency_us:,.2f} us, measured on this machine"
    totals = (
        total,
        "RAM      {ram_bytes:,} bytes (arena {arena_bytes:,}, stack {stack_bytes:,})",
        "flash    {flash_bytes:,} bytes (weights {weight_bytes:,})",
    )
    return "\n".join(
        [
            table(("step", "op", "core", *units, "name"), rows),
            "",
            *(line.format_map(figures) for line in totals),
            *(f"{name.replace('_', ' ')}: {count:,} (emulated)" for name, count in figures["counters"].items()),
        ]
    )
