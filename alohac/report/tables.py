"""The summary, and the table of layers."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from alohac.backends.emit.manifest import Manifest
from alohac.passes.mapping.metrics import METRICS
from alohac.report.layers import Layer, Layers
from alohac.report.words import shortened, show_size, show_time

MAX_ROWS = 300
_MAX_TIP = 240
_ESTIMATES = {"latency": "latency_s", "rate": "rate_hz", "energy": "energy_j", "power": "power_w"}


class Cell(NamedTuple):
    text: str
    style: str = ""
    tip: str = ""
    link: str = ""
    remark: str = ""  # a second, smaller line
    share: float | None = None  # drawn as a bar


class Table(NamedTuple):
    headings: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def headings(*names: str) -> list[Cell]:
    """A name that starts with `>` heads a column of numbers."""
    return [Cell(name.lstrip(">"), "number" if name.startswith(">") else "") for name in names]


def headline_figures(manifest: Manifest) -> list[tuple[str, str, str]]:
    """Each with its name and a remark."""
    estimate = manifest["estimate"]
    return [
        *(
            (name, METRICS[name].show(estimate[key]), "estimated, a frame" if name == "energy" else "estimated")
            for name, key in _ESTIMATES.items()
        ),
        ("memory", show_size(estimate["memory_bytes"]), "RAM for tensors"),
        ("weights", show_size(manifest["weight_bytes"]), "code not included"),
        ("processors", f"{estimate['processors']}", "cores in use"),
    ]


def facts(manifest: Manifest, layers: Layers) -> list[tuple[str, str]]:
    rows = [("Work", f"{manifest['macs']:,} MACs in {len(layers.all):,} layers")]
    for side in ("inputs", "outputs"):
        ports = [f"{shortened(port['name'])}: {port['dtype']} {list(port['shape'])}" for port in manifest[side]]
        rows.append((side.capitalize(), "; ".join(ports[:8]) + (f"; and {len(ports) - 8:,} more" if ports[8:] else "")))
    sizes = [("arena", manifest["arena_bytes"]), *manifest["other_memory_bytes"].items()]
    sizes += manifest.get("static_memory_bytes", {}).items()
    sizes += [(section["memory"], section["bytes"]) for section in manifest["sections"]]
    rows.append(("Memories", "; ".join(f"{name}: {nbytes:,} bytes" for name, nbytes in sizes)))
    if report := manifest.get("quantization"):
        samples = f"{report['held_out']} held-out samples" if report["held_out"] else "the one calibration sample"
        loss = f"loss {report['loss']:.2g} ({report['metric']}) on {samples}; the budget is {report['max_loss']:g}"
        rows.append(("Quantization", f"{report['precision']}, {loss}"))
    return [*rows, ("Estimates", manifest["estimate"]["basis"])]


def _noise_cells(row: Manifest | None) -> list[Cell]:
    if row is None:
        return [Cell("")] * 4
    return [
        Cell(row.get("weights", "")),
        Cell(row["format"], remark="raised" * row["raised"]),
        Cell(f"{row['snr_db']:.1f}", "number"),
        Cell(f"{row['saturation']:.2%}", "number"),
    ]


def _layer_cells(layer: Layer, colour: str, latency: float, name_length: int) -> list[Cell]:
    reasons = "; ".join(dict.fromkeys(step["cpu_reason"] for step in layer.steps if "cpu_reason" in step))
    share = min(layer.time / latency, 1) if latency else 0
    return [
        Cell(str(layer.number), "number muted"),
        Cell(
            shortened(layer.name, name_length),
            "name",
            shortened(layer.name, _MAX_TIP) if len(layer.name) > name_length else "",
            remark=reasons and f"Stays on the CPU: {reasons}",
        ),
        Cell(layer.op, tip="kernels: " + ", ".join(dict.fromkeys(step["kernel"] for step in layer.steps))),
        Cell(layer.cores, f"key {colour}"),
        Cell(", ".join(dict.fromkeys(step["precision"] for step in layer.main_steps))),
        Cell(f"{layer.macs:,}" if layer.macs else "", "number"),
        Cell(show_time(layer.time), "number"),
        Cell(f"{share:.1%}", f"number {colour}", share=share),
    ]


def layer_table(manifest: Manifest, layers: Layers, latency: float) -> Table:
    noise = {row["name"]: row for row in manifest.get("quantization", {}).get("layers", ())}
    shown = sorted(heapq.nlargest(MAX_ROWS, layers.all, key=lambda layer: layer.time), key=lambda layer: layer.number)
    names = [">#", "Layer", "Operator", "Cores", "Precision", ">MACs", ">Est. time", ">Of latency"]
    names += ["Weights", "Result", ">SNR, dB", ">Saturated"] if noise else []
    rows = [
        _layer_cells(layer, layers.colours[layer.kind], latency, 24 if noise else 52)
        + (_noise_cells(noise.get(layer.name)) if noise else [])
        for layer in shown
    ]
    note = f"Only the slowest {MAX_ROWS} of {len(layers.all):,} layers are listed; manifest.json has every step."
    return Table(headings(*names), rows, note if len(shown) < len(layers.all) else "")
