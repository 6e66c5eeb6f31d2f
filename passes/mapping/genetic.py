"""The default search: the exact mapper's seeds, NSGA-II, and at last the neighbours of its front."""

from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.config import Config
from pymoo.core.mutation import Mutation
from pymoo.core.problem import ElementwiseProblem
from pymoo.core.termination import NoTermination
from pymoo.operators.crossover.ux import UniformCrossover

from alohac.ir.errors import ConstraintError
from alohac.passes.mapping.exact import corrected, solve
from alohac.passes.mapping.search import Search, greedy
from alohac.passes.mapping.simulate import simulate

_DEADLINES = (1.15, 1.5)  # times the least makespan
_EFFORT = 0.5
_GENETIC_SHARE = 0.6  # of the budget
_POPULATION = range(8, 41)

Config.warnings["not_compiled"] = False


class _Costs(ElementwiseProblem):  # type: ignore[misc]
    def __init__(self, search: Search) -> None:
        super().__init__(n_var=len(search.space.genes), n_obj=len(search.goal.objectives), n_ieq_constr=1, vtype=int)
        self._search = search

    def _evaluate(self, genome: Any, out: dict[str, Any]) -> None:
        shortfall, costs = self._search(tuple(map(int, genome)))
        out["G"], out["F"] = shortfall, np.log(costs)


class _Mutation(Mutation):  # type: ignore[misc]
    def __init__(self, search: Search) -> None:
        super().__init__()
        self._search = search

    def _do(self, _: Any, genomes: Any, **__: Any) -> Any:
        return np.array([self._search.mutated(tuple(map(int, genome))) for genome in genomes])


def exact_seeds(search: Search) -> None:
    """The fastest mapping, again with the costs that simulating it shows, and the thriftiest within deadlines."""
    space = search.space
    problem = space.problem(chip := space.whole_chip)
    search(space.remapped(chip, 0))
    if not (fastest := solve(problem, effort=_EFFORT)):
        return
    search.gap = fastest.gap
    search(genome := space.with_picks(chip, fastest.picks))
    try:
        simulated = simulate(*search.evaluator.compiled(space.mapping(genome)))
    except ConstraintError:
        return
    problem = corrected(problem, fastest.picks, simulated.timeline)
    fastest = solve(problem, effort=_EFFORT) or fastest
    for solution in (fastest, *(solve(problem, fastest.makespan * slack, _EFFORT) for slack in _DEADLINES)):
        if solution:
            search(space.with_picks(chip, solution.picks))


def _evolve(search: Search) -> None:
    size = min(max(search.budget // 6, _POPULATION[0]), _POPULATION[-1])
    first = np.array(list(dict.fromkeys([*search.best(), *search.seeds(size)])))
    algorithm = NSGA2(size, first, crossover=UniformCrossover(prob=0.5), mutation=_Mutation(search))
    algorithm.mating.n_max_iterations = 5
    algorithm.setup(_Costs(search), termination=NoTermination(), seed=search.random.randrange(2**32))
    while algorithm.has_next():
        algorithm.next()


def nsga2(search: Search) -> None:
    budget = search.budget
    search.run(exact_seeds, budget)
    if search.space.genes:
        search.run(_evolve, round(budget * _GENETIC_SHARE))
    search.run(greedy, budget)
    if search.space.genes:
        search.run(_evolve, budget)  # if the front had no neighbours left
