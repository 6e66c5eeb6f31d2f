"""Searches a model's design space, for `explore` and for a compile with a scenario."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from alohac.build import Build
from alohac.exploration import USUAL_OBJECTIVES, Exploration
from alohac.extras import needing_extra
from alohac.ir.errors import InputError
from alohac.journal import Journal
from alohac.passes.mapping import search as searches
from alohac.passes.mapping.evaluation import Point
from alohac.passes.mapping.feasibility import infeasibility
from alohac.passes.mapping.record import Mapping
from alohac.passes.mapping.search import Goal, Search
from alohac.passes.mapping.space import DIMENSIONS
from alohac.progress import progress_bars
from alohac.request import Request, make_request
from alohac.sources import ModelSource
from alohac.stages import emit, finish, lower
from alohac.variants import Variant, shared_figures, variants_of

_PLAIN_ALGORITHMS = {
    "annealing": searches.annealing,
    "greedy": searches.greedy,
    "one-fits-all": searches.one_fits_all,
    "exhaustive": searches.exhaustive,
}
ALGORITHMS = ("nsga2", *_PLAIN_ALGORITHMS)
MAX_BUDGET = 100_000
_BASELINE_SHARE = 0.15  # of the budget, for one-fits-all points to compare with
# An evaluation's time goes with the layers, so by default a larger model gets fewer.
_LAYER_EVALUATIONS, _USUAL_BUDGETS = 16_000, range(24, 601)
_COMPILE_SHARE = 0.25  # of that, for a compile with a scenario


def _goal(request: Request, usual: Sequence[str]) -> Goal:
    scenario = request.scenario
    return Goal(scenario.objectives or usual, scenario.constraints) if scenario else Goal(usual)


def _usual_budget(variants: Sequence[Variant]) -> int:
    layers = max(len(variant.evaluator.space.layers.nodes) for variant in variants)
    return min(max(_LAYER_EVALUATIONS // max(layers, 1), _USUAL_BUDGETS[0]), _USUAL_BUDGETS[-1])


def build_for_scenario(request: Request) -> Build:
    """A short search that needs no extra. With a mapping, only the check of the constraints."""
    goal = _goal(request, ["latency"])
    if "mapping" in request.options:
        facts = shared_figures(request, goal, (job := lower(request)).module.graph)
        point = Point(Mapping.parse(request.options["mapping"]), (project := emit(job)).costs.figures | facts)
        if goal.shortfall(point.figures):
            raise infeasibility(goal, [point])
        return finish(job, project)
    exploration, variants = Exploration(goal), variants_of(request, goal, DIMENSIONS)
    budget = round(_usual_budget(variants) * _COMPILE_SHARE)
    with progress_bars(wanted=True) as progress:
        for variant in variants:
            search = Search(variant.evaluator, goal, 0, progress("searching", budget))
            search.run(searches.greedy, budget)
            exploration.searches[search] = variant
    exploration.settle()
    return exploration.build()


def _algorithm(name: str) -> Callable[[Search], None]:
    if name not in ALGORITHMS:
        raise InputError(f"--algorithm takes {', '.join(ALGORITHMS)}, not {name!r}")
    if name in _PLAIN_ALGORITHMS:
        return _PLAIN_ALGORITHMS[name]
    with needing_extra("explore"):
        from alohac.passes.mapping.genetic import nsga2
    return nsga2


def explore(
    model: ModelSource,
    *,
    algorithm: str = "nsga2",
    budget: int | None = None,
    seed: int = 0,
    vary: str | Sequence[str] = DIMENSIONS,
    cache: str | Path | None = None,
    **options: Any,
) -> Exploration:
    """`options` are those of `alohac.compile`. The file `cache` keeps every evaluation for the next run."""
    strategy, request = _algorithm(algorithm), make_request(model, **options)
    if "mapping" in request.options:
        raise InputError("explore finds mappings, so it takes none")
    if budget is not None and not 1 <= budget <= MAX_BUDGET:
        raise InputError(f"--budget takes from 1 to {MAX_BUDGET:,} evaluations, not {budget}")
    dimensions = [name.strip().lower() for name in (vary.split(",") if isinstance(vary, str) else vary)]
    for name in dimensions:
        if name.rpartition(".")[2] not in DIMENSIONS:
            raise InputError(f"--vary takes {', '.join(DIMENSIONS)}, not {name!r}")
    exploration = Exploration(goal := _goal(request, USUAL_OBJECTIVES))
    variants = variants_of(request, goal, dimensions)
    size = sum(variant.evaluator.space.size for variant in variants)
    if algorithm == "exhaustive" and size > MAX_BUDGET:
        raise InputError(
            f"the space has about 10^{math.log10(size):.0f} points, and --algorithm exhaustive takes {MAX_BUDGET:,}; "
            "name fewer dimensions with --vary"
        )
    each = budget and math.ceil(budget / len(variants))
    with progress_bars(wanted=True) as progress:
        for variant in variants:
            own = each or (variant.evaluator.space.size if algorithm == "exhaustive" else _usual_budget(variants))
            if cache is not None:
                variant.evaluator.cache = Journal(Path(cache), variant.fingerprint())
            search = Search(variant.evaluator, goal, seed, progress("exploring", own))
            exploration.searches[search] = variant
            if algorithm not in ("one-fits-all", "exhaustive") and search.space.splits:
                search.run(searches.one_fits_all, round(own * _BASELINE_SHARE))
                exploration.baseline += search.points
            search.run(strategy, own)
    exploration.settle()
    return exploration
