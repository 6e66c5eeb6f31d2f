"""Plain text for the terminal: tables, and the summary of a compile."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from alohac.backends.emit.manifest import Manifest
from alohac.ir.architecture import group_of
from alohac.passes.mapping.metrics import METRICS

_MAX_NAME = 48
_MAX_LISTED = 8


def printable(name: str) -> str:
    """A name from a model, short and without control characters."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name[-_MAX_NAME:])
    return shown if len(name) <= _MAX_NAME else f"...{shown}"


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A heading that starts with `>` aligns its column to the right."""
    cells = [[heading.lstrip(">") for heading in headings], *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [
        f"{'>' if heading.startswith('>') else '<'}{width}" for heading, width in zip(headings, widths, strict=True)
    ]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)


def summarize(manifest: Manifest) -> str:
    steps, macs = manifest["steps"], manifest["macs"]
    others = "".join(f" + {size:,} of {name}" for name, size in manifest["other_memory_bytes"].items())
    lines = [
        f"target   {manifest['target']} ({manifest['instruction_set']} kernels)",
        f"RAM      {manifest['arena_bytes']:,} bytes of arena, inputs and outputs included{others}",
        f"flash    {manifest['weight_bytes']:,} bytes of weights, plus code",
        f"MACs     {macs:,} in {len(steps)} steps",
    ]
    lines[3:3] = [f"section  {s['section']}: {s['bytes']:,} bytes of {s['memory']}" for s in manifest["sections"]]
    lines[3:3] = [
        f"static   {size:,} bytes of {name}" for name, size in manifest.get("static_memory_bytes", {}).items()
    ]
    estimate = manifest["estimate"]
    latency, energy = METRICS["latency"].show(estimate["latency_s"]), METRICS["energy"].show(estimate["energy_j"])
    lines[-1:-1] = [f"estimate {latency} and {energy} a frame, from the architecture file"]
    lines += _core_lines(steps, macs)
    lines += _reason_lines(steps)
    report = manifest.get("quantization")
    converts = any(step["op"] == "reduce" and step["float"] for step in steps)
    if (
        scales_at_run_time := converts
        and not report
        and any(step["accelerated"] and step["precision"] == "int16" for step in steps)
    ):
        lines.append("  with --calibrate DATA, tensors stay 16-bit between layers, and the CPU does not rescale them")
    if report or (manifest["integer_macs"] and not scales_at_run_time):
        lines += _integer_lines(manifest)
    return "\n".join([*_layer_table(report), *lines] if report and report["layers"] else lines)


def _core_lines(steps: Sequence[Manifest], macs: int) -> Iterator[str]:
    """Numbered cores of one kind share a line."""
    groups = defaultdict(list)
    for step in steps:
        groups[group_of(step["core"]), step["precision"]].append(step)
    for (kind, precision), own in groups.items():
        cores = {step["core"] for step in own}
        where = f"{len(cores)} x {kind}" if len(cores) > 1 else cores.pop()
        share = f", {sum(step['macs'] for step in own) / macs:.1%} of the MACs" if macs else ""
        yield f"  {printable(where)}: {len(own)} step(s) in {precision}{share}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED]) + (f", and {len(names) - _MAX_LISTED} more" if names[_MAX_LISTED:] else "")


def _reason_lines(steps: Sequence[Manifest]) -> Iterator[str]:
    layers = defaultdict(list)
    for step in (step for step in steps if "cpu_reason" in step):
        layers[step["cpu_reason"]].append(repr(printable(step["name"])))
    for reason, names in layers.items():
        yield f"  {len(names)} layer(s) stay on the CPU: {reason}\n    {_listed(names)}"


def _integer_lines(manifest: Manifest) -> Iterator[str]:
    weights = Counter[int]()
    for step in manifest["steps"]:
        weights[step.get("weight_bits", 0)] += step.get("weights", 0)
    if total := weights.total():
        yield "weights  " + ", ".join(
            f"{count / total:.1%} {bits}-bit" for bits, count in sorted(weights.items()) if count
        )
    floats = [f"{step['op']} {printable(step['name'])!r}" for step in manifest["steps"] if step["float"]]
    if floats:
        yield f"in float {_listed(floats)}"
    for side in ("input", "output"):
        for port in manifest[f"{side}s"]:
            if "scale" in port:
                meaning = f"real = (q {-port['zero_point']:+}) * {port['scale']}"
                yield f"{side:<9}{printable(port['name'])!r} is {port['dtype']}: {meaning}"
    if report := manifest.get("quantization"):
        samples = f"{report['held_out']} held-out samples" if report["held_out"] else "the one calibration sample"
        yield f"loss     {report['loss']:.2g} ({report['metric']}) on {samples}; the budget is {report['max_loss']:g}"
        if chosen := report["chosen_outputs"]:
            yield f"         judged before the choice of {_listed([repr(printable(name)) for name in chosen])}"
        if report["all_float"]:
            yield "         the whole model stays in float: nothing in it could be rounded within the budget"


def _layer_table(report: Manifest) -> list[str]:
    rows = [
        (
            layer["op"],
            layer.get("weights", ""),
            layer["format"],
            f"{layer['snr_db']:.1f}",
            f"{layer['saturation']:.2%}",
            "raised" * layer["raised"],
            printable(layer["name"]),
        )
        for layer in report["layers"]
    ]
    return [table(("op", "weights", "result", ">SNR, dB", ">saturated", "", "name"), rows), ""]
