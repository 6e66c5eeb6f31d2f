"""Explores a model's design space, and turns the best points into mapping files."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from alohac import report
from alohac.backends.emit.project import NewProject
from alohac.build import Build
from alohac.extras import needing_extra
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.verify import verify
from alohac.journal import Journal
from alohac.passes.mapping import search as searches
from alohac.passes.mapping.evaluation import Point
from alohac.passes.mapping.feasibility import infeasibility
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.pareto import thinned
from alohac.passes.mapping.record import Mapping
from alohac.passes.mapping.search import Goal, Search
from alohac.passes.mapping.space import DIMENSIONS
from alohac.progress import progress_bars
from alohac.request import Request, make_request
from alohac.sources import ModelSource
from alohac.stages import Compilation, emit, finish, lower
from alohac.summary import table
from alohac.variants import Variant, shared_figures, variants_of

FORMAT_VERSION = 1
ALGORITHMS = ("nsga2", "annealing", "greedy", "one-fits-all", "exhaustive")
MAX_BUDGET = 100_000
_OBJECTIVES = ("latency", "energy", "memory")
_MOST_MAPPINGS = 30
_BASELINE_SHARE = 0.15  # of the budget, for one-fits-all points to compare with
# An evaluation's time goes with the layers, so by default a larger model gets fewer.
_LAYER_EVALUATIONS, _USUAL_BUDGETS = 16_000, range(24, 601)
_COMPILE_SHARE = 0.25  # of that, for a compile with a scenario


@dataclass
class Exploration:
    goal: Goal
    searches: dict[Search, Variant] = field(default_factory=dict)
    baseline: list[Point] = field(default_factory=list)
    front: list[Point] = field(default_factory=list)
    projects: dict[int, tuple[Compilation, NewProject]] = field(default_factory=dict)  # by their points' identity

    @property
    def points(self) -> list[Point]:
        return [point for search in self.searches for point in search.points]

    def settle(self) -> None:
        """Finds the front. Its points are verified, and the first of each variant is compiled in full."""
        owners = {id(point): search for search in self.searches for point in search.points}
        reasons = [result for search in self.searches for result in search.results.values() if isinstance(result, str)]
        front = self.goal.front(self.points)
        if not front:
            raise infeasibility(self.goal, self.points) if self.points else ConstraintError(reasons[0])
        self.front = [front[index] for index in thinned(self.goal.table(front), _MOST_MAPPINGS)]
        for search in dict.fromkeys(owners[id(point)] for point in self.front):
            first, *others = (point for point in self.front if owners[id(point)] is search)
            job = self.searches[search].compilation.with_options(mapping=first.mapping.text())
            try:
                self.projects[id(first)] = self.projects.get(id(first)) or (job, emit(job))
            except ConstraintError as error:  # its weights are too large, whatever the mapping
                search.results = dict.fromkeys(search.results, str(error))
                return self.settle()
            for workload, _ in (search.evaluator.compiled(point.mapping) for point in others):
                verify(workload.module, workload.target)
        return None

    @property
    def names(self) -> list[str]:
        return [f"{number:02}.yaml" for number in range(1, len(self.front) + 1)]

    def _shown(self, point: Point) -> list[str]:
        names = dict.fromkeys([*_OBJECTIVES, "rate", "power", *self.goal.objectives])
        return [name for name in (*names, "accuracy") if name in point.figures]

    def _mapping_file(self, point: Point) -> bytes:
        figures = ", ".join(f"{name} {METRICS[name].show(point.figures[name])}" for name in self._shown(point))
        heading = f"# Estimated: {figures}.\n# Exploring again replaces this file, so edit a copy.\n"
        return (heading + point.mapping.text()).encode()

    def record(self) -> dict[str, Any]:
        gaps = [search.gap for search in self.searches if search.gap is not None]
        return {
            "format": FORMAT_VERSION,
            "method": "estimated",
            "objectives": list(self.goal.objectives),
            "evaluated": sum(len(search.results) for search in self.searches),
            "log10_space": round(math.log10(sum(search.space.size for search in self.searches)), 2),
            "exact_mapper_gap": max(gaps, default=None),
            "points": [{"mapping": f"mappings/{n}", **p.figures} for n, p in zip(self.names, self.front, strict=True)],
            "gains_over_one_fits_all": self.gains(),
        }

    def gains(self) -> dict[str, float]:
        """By which the best point in each objective is better than the best one-fits-all point."""
        if not (baseline := self.goal.front(self.baseline)):
            return {}
        ratios = self.goal.table(self.front).min(axis=0) / self.goal.table(baseline).min(axis=0)
        return dict(zip(self.goal.objectives, (1 - ratios).tolist(), strict=True))

    def summary(self) -> str:
        shown, record = list(dict.fromkeys(self._shown(self.front[0]))), self.record()
        rows = [
            (name, *(METRICS[metric].show(point.figures[metric]) for metric in shown), point.mapping.describe())
            for name, point in zip(self.names, self.front, strict=True)
        ]
        lines = [
            table(("mapping", *(f">{metric}" for metric in shown), ""), rows),
            "",
            f"Estimates, of {record['evaluated']:,} mappings among about 10^{record['log10_space']:.0f}.",
        ]
        if gains := self.gains():
            listed = ", ".join(f"{name} {gain:.1%}" for name, gain in gains.items())
            lines.append(f"Gains over the best of {len(self.baseline)} one-fits-all mappings: {listed}.")
        if (gap := record["exact_mapper_gap"]) is not None:
            lines.append(f"The exact mapper's optimality gap for latency, in its coarse model, is {gap:.1%}.")
        return "\n".join(lines)

    def build(self) -> Build:
        """The project of the first point, with every point's mapping."""
        job, project = self.projects[id(self.front[0])]
        files = {f"mappings/{name}": self._mapping_file(p) for name, p in zip(self.names, self.front, strict=True)}
        files["pareto.json"] = (json.dumps(self.record(), indent=1) + "\n").encode()
        plotted = [
            report.Point(name, point.figures, point.mapping.describe(), "pareto")
            for name, point in zip(self.names, self.front, strict=True)
        ]
        kinds = set(map(id, self.goal.front(self.baseline)))
        plotted += [
            report.Point("", p.figures, p.mapping.describe(), "one-fits-all" if id(p) in kinds else "evaluated")
            for p in self.points
        ]
        return finish(job, replace(project, files=project.files | files), plotted)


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


def _algorithm(name: str) -> Any:
    if name not in ALGORITHMS:
        raise InputError(f"--algorithm takes {', '.join(ALGORITHMS)}, not {name!r}")
    if name != "nsga2":
        return getattr(searches, name.replace("-", "_"))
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
    exploration = Exploration(goal := _goal(request, _OBJECTIVES))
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
            if algorithm in ALGORITHMS[:3] and search.space.splits:
                search.run(searches.one_fits_all, round(own * _BASELINE_SHARE))
                exploration.baseline += search.points
            search.run(strategy, own)
    exploration.settle()
    return exploration
