"""What a search has found: its front, and the files and the text that show it."""

import json
import math
from dataclasses import dataclass, field, replace
from typing import Any

from alohac import report
from alohac.backends.emit.project import NewProject
from alohac.build import Build
from alohac.folder import EDITABLE, digest
from alohac.ir.errors import ConstraintError
from alohac.ir.verify import verify
from alohac.passes.mapping.evaluation import Point
from alohac.passes.mapping.feasibility import infeasibility
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.pareto import thinned
from alohac.passes.mapping.search import Goal, Search
from alohac.stages import Compilation, emit, finish
from alohac.summary import table
from alohac.variants import Variant

FORMAT_VERSION = 1
USUAL_OBJECTIVES = ("latency", "energy", "memory")
_MOST_MAPPINGS = 30


@dataclass
class Exploration:
    goal: Goal
    searches: dict[Search, Variant] = field(default_factory=dict)
    baseline: list[Point] = field(default_factory=list)
    front: list[Point] = field(default_factory=list)
    _first: tuple[Point, Compilation, NewProject] | None = None

    @property
    def points(self) -> list[Point]:
        return [point for search in self.searches for point in search.points]

    def settle(self) -> None:
        """Finds the front, and makes sure that it compiles. Only a whole project shows its need of flash."""
        owners = {id(point): search for search in self.searches for point in search.points}
        emitted: set[object] = set()
        while True:
            if not (front := self.goal.front(self.points)):
                reasons = (why for search in self.searches for why in search.results.values() if isinstance(why, str))
                raise infeasibility(self.goal, self.points) if self.points else ConstraintError(next(reasons))
            self.front = [front[index] for index in thinned(self.goal.table(front), _MOST_MAPPINGS)]
            # A variant's points have the same weights. Their code differs, which matters under a flash limit.
            subjects = {
                id(point) if "flash_limit" in self.searches[owners[id(point)]].options else owners[id(point)]: point
                for point in reversed(self.front)
            }
            if not (unchecked := [subject for subject in subjects if subject not in emitted]):
                break
            for subject in unchecked:
                emitted.add(subject)
                search = owners[id(point := subjects[subject])]
                try:
                    point.figures.update(self._emit(point, search)[1].costs.figures)
                except ConstraintError as error:
                    search.results |= {k: str(error) for k, p in search.results.items() if subject in (search, id(p))}
        for workload, _ in (owners[id(point)].evaluator.compiled(point.mapping) for point in self.front):
            verify(workload.module, workload.target)
        if not (self._first and self._first[0] is self.front[0]):
            self._emit(self.front[0], owners[id(self.front[0])])

    def _emit(self, point: Point, search: Search) -> tuple[Compilation, NewProject]:
        project = emit(job := self.searches[search].compilation.with_options(mapping=point.mapping.text()))
        if point is self.front[0]:
            self._first = point, job, project
        return job, project

    @property
    def names(self) -> list[str]:
        return [f"{number:02}.yaml" for number in range(1, len(self.front) + 1)]

    def _shown(self, point: Point) -> list[str]:
        names = dict.fromkeys([*USUAL_OBJECTIVES, "rate", "power", *self.goal.objectives])
        return [name for name in (*names, "accuracy") if name in point.figures]

    def _mapping_file(self, point: Point) -> bytes:
        figures = ", ".join(f"{name} {METRICS[name].show(point.figures[name])}" for name in self._shown(point))
        heading = f"# Estimated: {figures}.\n"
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
        if gains := record["gains_over_one_fits_all"]:
            listed = ", ".join(f"{name} {gain:.1%}" for name, gain in gains.items())
            lines.append(f"Gains over the best of {len(self.baseline)} one-fits-all mappings: {listed}.")
        if (gap := record["exact_mapper_gap"]) is not None:
            lines.append(f"The exact mapper's optimality gap for latency, in its coarse model, is {gap:.1%}.")
        return "\n".join(lines)

    def build(self) -> Build:
        """The project of the first point, with every point's mapping."""
        assert self._first
        _, job, project = self._first
        files = {f"mappings/{name}": self._mapping_file(p) for name, p in zip(self.names, self.front, strict=True)}
        manifest = project.manifest | {EDITABLE: {name: digest(contents) for name, contents in files.items()}}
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
        return finish(job, replace(project, files=project.files | files, manifest=manifest), plotted)
