"""Plain text for the terminal: tables, and the summary of a compile."""

from collections import Counter
from collections.abc import Sequence

from alohac.backends.emit.manifest import Manifest

_MAX_NAME = 60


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
    counts, work = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for step in steps:
        counts[step["core"], step["precision"]] += 1
        work[step["core"], step["precision"]] += step["macs"]
    for (core, precision), count in counts.items():
        share = f", {work[core, precision] / macs:.1%} of the MACs" if macs else ""
        lines.append(f"  {printable(core)}: {count} step(s) in {precision}{share}")
    reasons = Counter(step["cpu_reason"] for step in steps if "cpu_reason" in step)
    lines += [f"  {count} layer(s) stay on the CPU: {reason}" for reason, count in reasons.items()]
    return "\n".join(lines)
