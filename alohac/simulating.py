"""Simulates a saved project's schedule on its chip."""

from collections import Counter
from pathlib import Path
from typing import Any

from alohac import folder
from alohac.extras import needing_extra
from alohac.ir.text.parser import load_module
from alohac.passes.mapping.estimate import figures
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.workload import Workload
from alohac.settings import backend_of
from alohac.summary import printable, table

_SHOWN_LAYERS = 10


def simulate_project(project: Path) -> dict[str, Any]:
    with needing_extra("explore"):
        from alohac.passes.mapping.simulate import simulate
    manifest = folder.read_manifest(project)
    module = load_module(project / folder.SOURCE / folder.FINAL_IR)
    workload = Workload(module, backend := backend_of(module))
    simulation = simulate(workload, machine := Machine(backend.architecture))
    return {
        "target": manifest["target"],
        "method": "simulated",
        "basis": backend.estimate_basis,
        "figures": figures(workload, machine, simulation.timeline),
        "cycles": {core: round(cycles) for core, cycles in simulation.cycles.items()},
        "utilisation": simulation.utilisation,
        "contention_s": simulation.contention,
        "critical_path": [
            {"name": span.run.node.label, "core": span.run.core, "start_s": span.start, "end_s": span.end}
            for span in simulation.critical_path
        ],
    }


def describe(result: dict[str, Any]) -> str:
    seconds, on_path = METRICS["latency"].show, Counter[str]()
    for step in result["critical_path"]:
        on_path[step["name"]] += step["end_s"] - step["start_s"]
    parts = [
        (
            printable(name),
            f"{share:.1%}",
            f"{result['cycles'][name]:,}" if name in result["cycles"] else "",
            seconds(result["contention_s"][name]) if name in result["contention_s"] else "",
        )
        for name, share in result["utilisation"].items()
    ]
    path = [(seconds(time), printable(name)) for name, time in on_path.most_common(_SHOWN_LAYERS)]
    return "\n\n".join(
        [
            table(("part", ">busy", ">cycles", ">queued for"), parts),
            table((">on the critical path", "layer"), path),
            "\n".join(f"{name:<11}{METRICS[name].show(value)}" for name, value in result["figures"].items()),
            f"All of this is simulated. {result['basis']}",
        ]
    )
