"""Names and figures as the page spells them."""

from collections import Counter
from collections.abc import Iterable

from alohac.ir.architecture import group_of
from alohac.passes.mapping.metrics import METRICS

show_time = METRICS["latency"].show
show_size = METRICS["memory"].show


def shortened(name: str, length: int = 44) -> str:
    """The end of a name, which is where exporters put what tells layers apart."""
    shown = name if len(name) <= length else f"…{name[1 - length :]}"
    return shown if shown.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in shown)


def core_order(core: str) -> tuple[str, int, str]:
    """Puts dsp2 before dsp10."""
    return group_of(core), len(core), core


def counted_cores(cores: Iterable[str]) -> str:
    """Such as `4 x ca, dsp0`."""
    ordered = sorted(set(cores), key=core_order)
    counts, names = Counter(map(group_of, ordered)), {group_of(core): core for core in ordered}
    times = "\N{MULTIPLICATION SIGN}"
    return ", ".join(f"{count} {times} {kind}" if count > 1 else names[kind] for kind, count in counts.items())
