"""Searches of a design space. Each asks a `Search` for costs until its budget is spent."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np

from alohac.passes.mapping.evaluation import Evaluator, Figures, Point
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.pareto import Costs, undominated
from alohac.passes.mapping.scenario import Constraint
from alohac.passes.mapping.space import Genome, OneFitsAll

THRIFTS = (0.0, 0.5, 1.0)
_MOST_REPEATS = 300  # in a row, after which a search has nothing new to try
_SAMPLES_PER_POINT = 20  # because many stand for the same mapping
_MOVES = 4  # between two looks at which points are best
_UNCOMPILABLE = 1e9  # as a shortfall
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.3, 0.003


@dataclass(frozen=True)
class Goal:
    objectives: Sequence[str]
    constraints: Sequence[Constraint] = ()

    def names(self, metric: str) -> bool:
        return metric in (*self.objectives, *(constraint.metric for constraint in self.constraints))

    def costs(self, figures: Figures) -> list[float]:
        """All positive, and better if smaller."""
        values = ((max(figures[name], 1e-30), METRICS[name].higher_is_better) for name in self.objectives)
        return [1 / value if is_reversed else value for value, is_reversed in values]

    def shortfall(self, figures: Figures) -> float:
        return sum(constraint.shortfall(figures[constraint.metric]) for constraint in self.constraints)

    def table(self, points: Iterable[Point]) -> Costs:
        return np.array([self.costs(point.figures) for point in points]).reshape(-1, len(self.objectives))

    def front(self, points: Iterable[Point]) -> list[Point]:
        """The feasible points that no other beats, the best in the first objective first."""
        feasible = [point for point in points if not self.shortfall(point.figures)]
        feasible.sort(key=lambda point: [point.figures[name] for name in ("latency", "energy", "memory", "processors")])
        return [feasible[index] for index in undominated(self.table(feasible))]


class _SpentError(Exception):
    pass


class Search:
    """The budget counts distinct mappings."""

    def __init__(self, evaluator: Evaluator, goal: Goal, seed: int, advance: Callable[[], None] = lambda: None) -> None:
        self.evaluator, self.space, self.goal, self.random = evaluator, evaluator.space, goal, Random(seed)
        self.results: dict[str, Point | str] = {}
        self.gap: float | None = None  # of the exact mapper, if it ran
        self.front: list[Point] = []
        self.budget = 0
        self._advance, self._repeats = advance, 0
        self._keys: dict[Genome, str] = {}
        self._genomes: dict[int, Genome] = {}  # by the identity of their points

    @property
    def points(self) -> list[Point]:
        return [result for result in self.results.values() if isinstance(result, Point)]

    def run(self, algorithm: Callable[["Search"], None], budget: int) -> None:
        """Until so many mappings, with those of earlier runs, have been evaluated."""
        self.budget, self._repeats = budget, 0
        with contextlib.suppress(_SpentError):
            algorithm(self)

    def __call__(self, genome: Genome, may_repeat: bool = False) -> tuple[float, list[float]]:
        """How far it is from being feasible, and its costs."""
        if genome not in self._keys:
            self._keys[genome] = self.evaluator.key(self.space.mapping(genome))
        key = self._keys[genome]
        self._repeats = self._repeats + 1 if key in self.results and not may_repeat else 0
        if len(self.results) >= self.budget or self._repeats > _MOST_REPEATS:
            raise _SpentError
        if key not in self.results:
            self.results[key] = self.evaluator(self.space.mapping(genome), key)
            self._genomes[id(self.results[key])] = genome
            self._advance()
            if isinstance(new := self.results[key], Point):
                self.front = self.goal.front([*self.front, new])
        if isinstance(point := self.results[key], str):
            return _UNCOMPILABLE, [_UNCOMPILABLE] * len(self.goal.objectives)
        return self.goal.shortfall(point.figures), self.goal.costs(point.figures)

    def best(self) -> list[Genome]:
        """The front so far, or else the points that are nearest to being feasible."""
        points = self.front or sorted(self.points, key=lambda p: self.goal.shortfall(p.figures))[:4]
        return [self._genomes[id(point)] for point in points] or [self.space.whole_chip]

    def mutated(self, genome: Genome) -> Genome:
        """Other hardware mostly calls for other splits, so the quick mapper follows such a change."""
        space, random = self.space, self.random
        if not space.genes:
            return genome
        in_hardware = space.hardware_genes == len(space.genes) or (space.hardware_genes and random.random() < 0.5)
        at = (
            random.randrange(space.hardware_genes)
            if in_hardware
            else random.randrange(space.hardware_genes, len(genome))
        )
        other = random.choice([index for index in range(len(space.genes[at].values)) if index != genome[at]])
        genome = (*genome[:at], other, *genome[at + 1 :])
        return space.remapped(genome, random.random()) if in_hardware and random.random() < 0.6 else genome

    def seeds(self, count: int) -> list[Genome]:
        """The quick mapper's, on the whole chip, with each overlap of frames, and on random chips."""
        space = self.space
        whole = [space.remapped(space.whole_chip, thrift) for thrift in THRIFTS]
        whole += [near for at, near in space.neighbours(whole[0]) if space.genes[at].dimension == "overlap"]
        whole += space.with_few_cores() if self.goal.names("processors") else ()
        others = [space.remapped(space.random_chip(self.random), self.random.random()) for _ in range(count)]
        return list(dict.fromkeys([*whole, *others]))[: max(count, len(whole))]


def exhaustive(search: Search) -> None:
    for genome in search.space.everything():
        search(genome, may_repeat=True)


def one_fits_all(search: Search) -> None:
    """The neighbours of its best points come first, and then the rest at random, so a small budget still does well."""
    expand, random = OneFitsAll(search.space), search.random
    tried: dict[Genome, Genome] = {}  # by their expansions
    waiting = [expand.widest]
    while waiting:
        for point in waiting:
            tried[expand(point)] = point
            search(expand(point), may_repeat=True)
        near = [
            (*point[:at], other, *point[at + 1 :])
            for point in (tried[genome] for genome in search.best() if genome in tried)
            for at, index in enumerate(point)
            for other in (index - 1, index + 1)
            if 0 <= other < expand.sizes[at]
        ]
        untried = [point for point in near if expand(point) not in tried]
        waiting = random.sample(untried, min(len(untried), _MOVES))
    size = math.prod(expand.sizes)
    for number in random.sample(range(size), min(size, _SAMPLES_PER_POINT * search.budget)):
        search(expand(np.array(np.unravel_index(number, [1, *expand.sizes])[1:]).tolist()), may_repeat=True)


def greedy(search: Search) -> None:
    """From the seeds, it tries the neighbours of the best points so far: other splits, clocks, chips, then layers."""
    space, random, tried = search.space, search.random, set[Genome]()
    for genome in search.seeds(search.budget // 8 if not search.results else 0):
        search(genome)

    def moves(genome: Genome) -> Iterator[Genome]:
        near = list(space.neighbours(genome))
        random.shuffle(near)
        yield from (space.remapped(genome, thrift) for thrift in THRIFTS)
        yield from (other for at, other in near if space.genes[at].dimension == "frequency")
        for chip in (other for at, other in near if at < space.hardware_genes):
            yield from (space.remapped(chip, random.choice(THRIFTS)), chip)
        yield from (other for _, other in near)

    pending: dict[Genome, Iterator[Genome]] = {}
    while True:
        count = len(tried)
        for genome in random.sample(best := search.best(), len(best)):
            own = pending.setdefault(genome, moves(genome))
            for other in islice((other for other in own if other not in tried), _MOVES):
                tried.add(other)
                search(other, may_repeat=True)
        if len(tried) == count:
            return


def annealing(search: Search) -> None:
    """After Smith et al.: a point's energy is the share of the front that dominates it."""
    for genome in search.seeds(search.budget // 8):
        search(genome)

    def energy(result: tuple[float, list[float]], front: Costs) -> float:
        return result[0] + float((front < result[1]).all(axis=1).sum()) / max(len(front), 1)

    while True:
        current, front = search.random.choice(search.best()), search.goal.table(search.front)
        result = search(current)
        for _ in range(10):
            spent = len(search.results) / search.budget
            temperature = _FIRST_TEMPERATURE * (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** spent
            rise = energy(other := search(proposed := search.mutated(current)), front) - energy(result, front)
            if rise <= 0 or search.random.random() < math.exp(-rise / temperature):
                current, result = proposed, other
