"""Finds the waits that a queue's order makes needless."""

from collections import Counter

from alohac.ir.schedule import Run, Schedule
from alohac.ir.target import Target


def implied_waits(schedule: Schedule, target: Target) -> tuple[set[int], dict[int, Run]]:
    """A queue runs in order, so a wait that is followed only by its own jobs can be put off.

    Returns the times of those waits, and the job that must be waited for after all before the step at a time.
    """
    implied, caught_up = set[int](), dict[int, Run]()
    put_off: list[Run] = []
    queued = Counter[str]()
    steps = schedule.steps
    for time, step in enumerate(steps):
        run = step if isinstance(step, Run) else step.run
        depth = target.named_kernels[run.core, run.kernel].queue_depth
        if put_off and (run.core != put_off[-1].core or not depth or queued[run.core] + len(put_off) >= depth):
            caught_up[time] = put_off[-1]
            put_off = []
        queued[run.core] += run.asynchronous if step is run else -1
        if step is not run:
            later = next((steps[t] for t in range(time, len(steps)) if isinstance(steps[t], Run)), None)
            goes_on = depth > 1 and isinstance(later, Run) and later.core == run.core and later.asynchronous
            implied.update([time] * goes_on)
            put_off = [*put_off, run] if goes_on else []
    return implied, caught_up
