"""The schedule level: the graph's nodes as ordered steps on cores, over buffers in named memories."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from alohac.ir.graph import Node, Value

ARENA = "arena"  # the memory that the caller provides
LATE = "late"  # pins a result to the part of the arena that the next frame leaves alone
STATE = "state"  # pins the copy that updates a state after every other step
_LEAST_SHARED_CYCLES = 24_000  # below which waking a thread, and handing it the operands, costs more than it saves
_CYCLES_PER_RESULT = 8  # for a vector of them, apart from products


@dataclass(eq=False)
class Buffer:
    """Storage that is allocated as one piece. `offset` is None until memory is planned."""

    nbytes: int
    memory: str = ARENA
    offset: int | None = None
    ring: int = 0  # if set, it holds only so many rows of its image: row r lies at r % ring


@dataclass(frozen=True)
class Place:
    """Where a value lies in its buffer. Views of one another share a buffer."""

    buffer: Buffer
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Run:
    """Computes `rows` of a node with a kernel. An asynchronous run is only complete at its `Wait`."""

    node: Node
    kernel: str
    core: str
    rows: range
    scratch: Buffer | None = None
    asynchronous: bool = False

    @property
    def is_partial(self) -> bool:
        return self.rows != self.node.rows

    @property
    def share(self) -> float:
        """Of the node's rows."""
        return len(self.rows) / len(self.node.rows)

    @property
    def work(self) -> float:
        return max(self.node.macs, self.node.output.type.size) * self.share

    def is_worth_threads(self, vector_bytes: int, part: float = 1) -> bool:
        """Whether such a part of it takes long enough, at a vector of products a cycle."""
        node = self.node
        products = node.macs * node.inputs[0].dtype.itemsize if node.macs else 0
        results = node.output.type.size * _CYCLES_PER_RESULT * 4
        return (products + results) / vector_bytes * self.share * part >= _LEAST_SHARED_CYCLES


@dataclass(frozen=True, eq=False)
class Wait:
    run: Run


@dataclass(frozen=True)
class Schedule:
    """A node without a run is a view: its result is already in place."""

    steps: tuple[Run | Wait, ...]
    places: dict[Value, Place] = field(default_factory=dict)

    @property
    def runs(self) -> list[Run]:
        return [step for step in self.steps if isinstance(step, Run)]

    @property
    def nodes(self) -> dict[Node, Run]:
        """Those that run, with the first run of each."""
        first: dict[Node, Run] = {}
        for run in self.runs:
            first.setdefault(run.node, run)
        return first

    @property
    def buffers(self) -> list[Buffer]:
        scratch = [run.scratch for run in self.runs if run.scratch]
        return list(dict.fromkeys([place.buffer for place in self.places.values()] + scratch))

    @property
    def late_buffers(self) -> set[Buffer]:
        return {buffer for run in self.runs if run.node.pin.late for buffer in self.touched_by(run)}

    @property
    def is_planned(self) -> bool:
        return all(buffer.offset is not None for buffer in self.buffers)

    def memory_sizes(self) -> dict[str, int]:
        sizes = {ARENA: 0}
        for buffer in self.buffers:
            sizes[buffer.memory] = max(sizes.get(buffer.memory, 0), (buffer.offset or 0) + buffer.nbytes)
        return sizes

    def touched_by(self, run: Run) -> Iterator[Buffer]:
        for value in (*run.node.inputs, *run.node.outputs):
            if value in self.places:
                yield self.places[value].buffer
        if run.scratch:
            yield run.scratch
