"""Loop nests over strided tensors, and the division of a run of elements into vectors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from alohac.backends.emit.code import ZERO, Code, Index, address
from alohac.ir.types import Ints


@dataclass(frozen=True)
class Dimension:
    size: int
    strides: Ints  # one for each tensor


def collapsed(shape: Ints, strides: Sequence[Ints]) -> list[Dimension]:
    """The fewest dimensions that visit the same elements in the same order; at least one."""
    dimensions: list[Dimension] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if dimensions and dimensions[-1].strides == tuple(step * size for step in steps):
            size *= dimensions.pop().size
        dimensions.append(Dimension(size, steps))
    return dimensions or [Dimension(1, (1,) * len(strides))]


@contextmanager
def nest(code: Code, dimensions: Sequence[Dimension], tensors: int, stem: str = "i") -> Iterator[list[Index]]:
    """Opens a shared loop for each dimension, and yields each tensor's index."""
    indices = [ZERO] * tensors
    with ExitStack() as loops:
        for depth, dimension in enumerate(dimensions):
            counter = loops.enter_context(code.shared_loop(f"{stem}{depth}", range(dimension.size), scoped=False))
            indices = [index + counter * step for index, step in zip(indices, dimension.strides, strict=True)]
        yield indices


@dataclass(frozen=True)
class Blocks:
    """Blocks of `width` elements, one at each of `starts`."""

    starts: range
    width: int

    def vectors(self, lanes: int) -> list[tuple[int, int]]:
        """The offset and the number of elements of each vector in a block."""
        return [(offset, min(lanes, self.width - offset)) for offset in range(0, self.width, lanes)]


def blocks_of(size: int, width: int) -> list[Blocks]:
    """The whole blocks, then the rest."""
    whole = size - size % width
    runs = [Blocks(range(0, whole, width), width), Blocks(range(whole, size, width), size - whole)]
    return [run for run in runs if run.starts]


def vector_counts(size: int, lanes: int) -> list[tuple[int, bool]]:
    """How many whole vectors a run has and how many partial ones, each with whether it is partial."""
    return [(len(run.starts), run.width < lanes) for run in blocks_of(size, lanes)]


def each_vector(
    code: Code, name: str, size: int, lanes: int, scoped: bool = False, shared: bool = False
) -> Iterator[tuple[Index, int]]:
    """Yields, inside its loop, the position and element count of the whole vectors and of the rest."""
    for run in blocks_of(size, lanes):
        with (code.shared_loop if shared else code.loop)(name, run.starts, scoped) as index:
            yield index, run.width


@dataclass(frozen=True)
class Stream:
    """Elements that a loop reads: from `start` in `base`, `stride` further with each step."""

    c_type: str
    base: str
    start: Index
    stride: int


def _round_size(count: int, unroll: int) -> int:
    return next((size for size in range(unroll, unroll // 2, -1) if not count % size), unroll)


def rounds_of(count: int, unroll: int) -> int:
    """Of the loop that `steps` writes."""
    return count // _round_size(count, unroll) if unroll else count


def steps(code: Code, count: int, streams: Sequence[Stream], unroll: int) -> Iterator[list[tuple[str, Index]]]:
    """Yields, inside the loop, a pointer and an index for each stream.

    With `unroll` 0 the loop is indexed, and the compiler arranges it. Otherwise it walks pinned pointers, and
    each round has up to `unroll` steps.
    """
    if not unroll:
        with code.loop("i", range(count)) as step:
            yield [(stream.base, stream.start + step * stream.stride) for stream in streams]
        return
    names = [f"{stream.base}_at" for stream in streams]
    with code.block():
        for name, stream in zip(names, streams, strict=True):
            code.line(f"const {stream.c_type} *{name} = {address(stream.base, stream.start)};")
        for run in blocks_of(count, _round_size(count, unroll)):
            with code.loop("i", run.starts, scoped=False):
                for number in range(run.width):
                    code.row([f"ALOHAC_PIN({name});" for name in names])
                    with code.block():
                        yield [(name, Index(offset=number * s.stride)) for name, s in zip(names, streams, strict=True)]
                if run.width < count:
                    code.row([f"{name} += {run.width * s.stride};" for name, s in zip(names, streams, strict=True)])
