"""The exact mapper and scheduler: the coarse model as a constraint program."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from ortools.sat.python import cp_model

from alohac.passes.mapping.coarse import Option, Problem
from alohac.passes.mapping.quick import quick_picks
from alohac.passes.mapping.timeline import Timeline

_TICKS = 1_000_000  # in the quick mapper's makespan, and steps in its energy


@dataclass(frozen=True)
class Solution:
    picks: dict[int, Option]
    starts: dict[int, float]
    makespan: float
    gap: float  # the most by which the objective may exceed its optimum, as a share; 0 is a proof


def _worth_trying(options: list[Option], counts_energy: bool) -> list[Option]:
    def costs(option: Option) -> tuple[float, float, float]:
        return option.seconds, option.joules * counts_energy, option.units

    kept: list[Option] = []
    for option in sorted(options, key=costs):
        rivals = (costs(other) for other in kept if other.group == option.group)
        if not any(all(theirs <= own for theirs, own in zip(rival, costs(option), strict=True)) for rival in rivals):
            kept.append(option)
    return kept


def solve(problem: Problem, deadline: float | None = None, effort: float = 2) -> Solution | None:
    """The least makespan or, within a `deadline`, the least energy. `effort` is in CP-SAT's deterministic seconds."""
    quick = quick_picks(problem)
    tick = (problem.makespan(quick) or 1) / _TICKS
    step = (sum(option.joules for option in quick.values()) + problem.idle_watts * tick * _TICKS or 1) / _TICKS
    horizon = math.ceil((deadline or _TICKS * tick) / tick) + 2 * len(quick)  # each layer's rounding
    model, energy = cp_model.CpModel(), []
    makespan = model.new_int_var(0, horizon, "")
    starts, ends = ({layer: model.new_int_var(0, horizon, "") for layer in quick} for _ in range(2))
    chosen: dict[int, list[tuple[Option, cp_model.IntVar]]] = {}
    in_group: dict[int, dict[str, cp_model.IntVar]] = {}
    loads = defaultdict[str, list[tuple[cp_model.IntervalVar, int]]](list)
    for layer, options in problem.options.items():
        own = chosen[layer] = [(o, model.new_bool_var("")) for o in _worth_trying(list(options), bool(deadline))]
        model.add_exactly_one(flag for _, flag in own)
        hinted = min((pair for pair in own if pair[0].group == quick[layer].group), key=lambda pair: pair[0].seconds)
        for _, flag in own:
            model.add_hint(flag, flag is hinted[1])
        model.add(ends[layer] == starts[layer] + sum(round(o.seconds / tick) * flag for o, flag in own))
        model.add(makespan >= ends[layer])
        for option, flag in own:
            interval = model.new_optional_fixed_size_interval_var(starts[layer], round(option.seconds / tick), flag, "")
            loads[option.group].append((interval, option.units))
            energy.append(round(option.joules / step) * flag)
        in_group[layer] = {option.group: model.new_bool_var("") for option, _ in own}
        for group, is_there in in_group[layer].items():
            model.add(is_there == sum(flag for option, flag in own if option.group == group))
        for source in problem.sources[layer]:
            model.add(starts[layer] >= ends[source])
            for group, was_there in in_group[source].items():
                leaves = [was_there, *([~in_group[layer][group]] if group in in_group[layer] else [])]
                later = starts[layer] >= ends[source] + round(problem.handover[group] / tick)
                model.add(later).only_enforce_if(leaves)
    for group, intervals in loads.items():
        model.add_cumulative([interval for interval, _ in intervals], [n for _, n in intervals], problem.units[group])
    model.minimize(sum(energy) + problem.idle_watts * tick / step * makespan if deadline else makespan)

    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.max_deterministic_time = 1, effort
    solver.parameters.linearization_level = 2
    if (status := solver.solve(model)) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None
    return Solution(
        {layer: next(option for option, flag in own if solver.value(flag)) for layer, own in chosen.items()},
        {layer: solver.value(start) * tick for layer, start in starts.items()},
        solver.value(makespan) * tick,
        0 if status == cp_model.OPTIMAL else solver.objective_value / max(solver.best_objective_bound, 1) - 1,
    )


def corrected(problem: Problem, picks: dict[int, Option], simulated: Timeline) -> Problem:
    """Scales each layer's times, on the group that ran it, by what the simulator saw there."""
    spans = defaultdict(list)
    for span in simulated.spans:
        spans[span.run.node.pin.layer].append(span)
    options = dict(problem.options)
    for layer, pick in picks.items():
        seen, reached = 0.0, 0.0
        for span in sorted(spans[layer], key=lambda span: span.start):
            seen, reached = seen + max(0, span.end - max(span.start, reached)), max(reached, span.end)
        factor = seen / pick.seconds if seen and pick.seconds else 1
        options[layer] = [
            replace(o, seconds=o.seconds * factor) if o.group == pick.group else o for o in options[layer]
        ]
    return replace(problem, options=options)
