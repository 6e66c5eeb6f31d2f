"""Progress bars, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from alohac.passes.quantize.guard import Progress


@contextmanager
def progress_bars(wanted: bool) -> Iterator[Progress]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda title, total: lambda: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(console=Console(stderr=True), transient=True) as bars:

        def start(title: str, total: int) -> Callable[[], None]:
            for finished in bars.task_ids:
                bars.remove_task(finished)
            return partial(bars.advance, bars.add_task(title, total=total))

        yield start
