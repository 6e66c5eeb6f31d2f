"""How threads divide a layer of Winograd's method, within the scratch that one thread would have."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from alohac.backends.kernels.tiling import matrix_tile
from alohac.backends.kernels.winograd_plan import SHARED_VECTORS, Plan
from alohac.ir.types import ceil_div


@dataclass(frozen=True)
class Division:
    """Threads have batches of their own, or blocks of channels. With neither, they share each phase of each block."""

    plan: Plan
    batch_shares: int = 1
    block_shares: int = 1

    def cycles(self) -> float:
        """Of all threads. A point that goes from one core to another costs about as much as its transform."""
        plan, shares = self.plan, self.batch_shares * self.block_shares
        if shares == 1:
            return plan.cycles + 3 * plan.transforming
        parts = ceil_div(plan.tiles, plan.batch) if self.batch_shares > 1 else ceil_div(plan.outputs, plan.block)
        return plan.cycles * ceil_div(parts, shares) * shares / parts + plan.transforming * (self.block_shares > 1)


def _divisions(plan: Plan, threads: int) -> Iterator[Division]:
    yield Division(plan)
    rounds = ceil_div(plan.tiles, plan.batch // threads * threads or 1)
    for batch in dict.fromkeys(ceil_div(plan.tiles, count * threads) for count in range(rounds, 2 * rounds + 1)):
        smaller = replace(plan, batch=batch, given_tile=plan.tile_for(batch))
        if not plan.trims and smaller.used_bytes * threads <= plan.scratch_bytes:
            yield Division(smaller, batch_shares=threads)
            break
    vectors = min(max(SHARED_VECTORS, plan.register_tile[1]) // threads, plan.register_tile[1])
    if vectors and not plan.is_in_place:
        tile = matrix_tile(plan.products.isa, plan.products, plan.batch, vectors * plan.products.lanes, plan.steps)
        narrower = replace(plan, given_tile=tile)
        if narrower.sums_offset + narrower.sums_bytes * threads <= plan.scratch_bytes:
            yield Division(narrower, block_shares=threads)


def divided(plan: Plan, threads: int) -> Division:
    return min(_divisions(plan, threads), key=Division.cycles) if threads > 1 else Division(plan)
