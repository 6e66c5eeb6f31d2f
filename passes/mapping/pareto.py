"""Pareto sets of points whose coordinates are all to be small."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

Costs: TypeAlias = npt.NDArray[np.float64]  # [point, objective]

_NEGLIGIBLE = 0.005


def undominated(costs: Costs) -> list[int]:
    """In lexicographic order. Of equal points, the first."""
    kept: list[int] = []
    for index in np.lexsort(costs.T[::-1]).tolist():
        if not (costs[kept] <= costs[index]).all(axis=1).any():
            kept.append(index)
    return kept


def adrs(reference: Costs, found: Costs) -> float:
    """The average distance from the reference set: by how much, at worst, the nearest found point is worse."""
    worse = (found[None] / reference[:, None] - 1).max(axis=2)
    return float(np.maximum(worse.min(axis=1), 0).mean())


def thinned(costs: Costs, most: int) -> list[int]:
    """The best in each objective, and then always the one that those kept stand in for worst."""
    kept = list(dict.fromkeys(np.argmin(costs, axis=0).tolist()))
    worse = (costs[None] / costs[:, None] - 1).max(axis=2)
    while len(kept) < most and (gaps := worse[:, kept].min(axis=1)).max() > _NEGLIGIBLE:
        kept.append(int(gaps.argmax()))
    return sorted(kept)
