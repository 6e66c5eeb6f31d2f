"""The quick mapper: dynamic programming over the coarse model, in time linear in the graph."""

from collections import Counter

from alohac.passes.mapping.coarse import Option, Problem


def quick_picks(problem: Problem, thrift: float = 0) -> dict[int, Option]:
    """With `thrift` 0 it seeks the least time, and with 1 the least energy. It is exact for a chain of layers."""
    own = problem.options.values()
    least_seconds = sum(min(option.seconds for option in options) for options in own) or 1
    least_joules = sum(min(option.joules for option in options) for options in own) + problem.idle_watts * least_seconds
    per_joule = thrift / (least_joules or 1)
    per_second = (1 - thrift) / least_seconds + per_joule * problem.idle_watts

    def cost(option: Option) -> float:
        return per_second * option.seconds + per_joule * option.joules

    # What a layer and all before it cost, by the group that runs it. Readers share what their source costs.
    readers = Counter(source for sources in problem.sources.values() for source in sources)
    totals: dict[int, dict[str, tuple[float, Option]]] = {}

    def reaching(source: int, reader: str) -> float:
        return min(
            total / readers[source] + per_second * problem.delay(group, reader)
            for group, (total, _) in totals[source].items()
        )

    for layer, options in problem.options.items():
        cheapest = {option.group: option for option in sorted(options, key=cost)[::-1]}
        totals[layer] = {
            group: (cost(option) + sum(reaching(source, group) for source in problem.sources[layer]), option)
            for group, option in cheapest.items()
        }
    picks: dict[int, Option] = {}
    wanted: dict[int, list[str]] = {layer: [] for layer in totals}
    for layer in reversed(totals):
        handed = {
            group: total + per_second * sum(problem.delay(group, reader) for reader in set(wanted[layer]))
            for group, (total, _) in totals[layer].items()
        }
        picks[layer] = totals[layer][group := min(handed, key=handed.__getitem__)][1]
        for source in problem.sources[layer]:
            wanted[source].append(group)
    return dict(reversed(picks.items()))
