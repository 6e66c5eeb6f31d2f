"""Says why no point meets a scenario."""

from collections.abc import Sequence

from alohac.ir.errors import ConstraintError
from alohac.passes.mapping.evaluation import Point
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.search import Goal


def infeasibility(goal: Goal, points: Sequence[Point]) -> ConstraintError:
    """The binding constraint is the one that the nearest point misses by most."""
    nearest = min(points, key=lambda point: goal.shortfall(point.figures))
    binding = max(goal.constraints, key=lambda constraint: constraint.shortfall(nearest.figures[constraint.metric]))
    metric = METRICS[binding.metric]
    best = (max if metric.higher_is_better else min)(point.figures[metric.name] for point in points)
    names = dict.fromkeys(["latency", "energy", "memory", *(constraint.metric for constraint in goal.constraints)])
    figures = ", ".join(f"{name} {METRICS[name].show(nearest.figures[name])}" for name in names)
    lines = [
        f"none of the {len(points)} mapping(s) tried meets the scenario; binding is line {binding.line}: {binding}",
        f"the nearest has, by estimate, {figures} ({nearest.mapping.describe()})",
    ]
    if best != nearest.figures[metric.name]:
        lines.append(f"without the other constraints, {metric.name} reaches {metric.show(best)}")
    return ConstraintError("\n  ".join(lines))
