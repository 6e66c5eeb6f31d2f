"""If, Loop and Scan. What is known when compiling is chosen or unrolled, and the rest becomes a `loop`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from alohac.ir.errors import IRError, require
from alohac.ir.expr import X, call, cast
from alohac.ir.graph import Graph, Node, Port, Value, constant
from alohac.ir.onnx_import.context import STRUCTURAL, Context, registers
from alohac.ir.onnx_import.indexing import where
from alohac.ir.onnx_import.lowering import Item, NotKnownError, OnnxNode, lower_as, normalized_axis
from alohac.ir.onnx_import.sequences import stacked
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Loop
from alohac.ir.ops.loop import MAX_STEPS, ROUND
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.types import BOOL, I32, I64

_ALWAYS_UNROLLED = 4  # rounds, whose layers can then be fused, quantized and offloaded
_SMALL_BRANCH = 4096  # elements and MACs, up to which computing a branch costs less than skipping it
_FOR_EVER = 2**63 - 1
_TRUE = constant(True)

# From a round's number and what is carried: whether to go on, the next carried items, and the entries to stack.
Round: TypeAlias = Callable[[Value, Sequence[Item]], tuple[Value, Sequence[Item], Sequence[Value]]]


def _tensors(items: Sequence[Item], problem: str) -> list[Value]:
    require(all(isinstance(item, Value) for item in items), problem)
    return [item for item in items if isinstance(item, Value)]


def _scalar(b: Context, item: Item, dtype: np.dtype[np.generic]) -> Value:
    if not (isinstance(item, Value) and item.type.size == 1 and item.dtype == dtype):
        raise IRError(f"a condition or a trip count must be one {dtype}")
    return b.reshape(item, ())


def _emit_loop(
    b: Context, limit: int, operands: list[Value], taken: list[Value], nodes: list[Node], given: list[Value]
) -> tuple[Value, ...]:
    """`nodes` compute `given` from `taken`, which stand for `operands`, and from whatever else they read."""
    outputs = tuple(Port(f"result{number}", value) for number, value in enumerate(given))
    live = without_dead_nodes(Graph((), tuple(nodes), outputs)).nodes
    own = {*taken, *(value for node in live for value in node.outputs)}
    read = dict.fromkeys([*(value for node in live for value in node.inputs), *given])
    captured = [value for value in read if value not in own and not value.is_constant]
    renamed = {value: Value(value.type) for value in taken + captured}
    inputs, copies = tuple(Port(f"operand{number}", value) for number, value in enumerate(renamed.values())), []
    for node in live:
        copies.append(node.with_inputs([renamed.get(value, value) for value in node.inputs]))
        renamed.update(zip(node.outputs, copies[-1].outputs, strict=True))
    body = Graph(inputs, tuple(copies), tuple(Port(port.name, renamed.get(port.value, port.value)) for port in outputs))
    b.append(loop := Node(Loop(limit, len(taken) - 1, body), operands + captured, b.label))
    return loop.outputs


@dataclass
class _Branch:
    nodes: list[Node]
    results: list[Value]

    @classmethod
    def of(cls, b: Context, graph: object) -> "_Branch":
        with b.recording(nodes := list[Node]()):
            items = b.subgraph(graph, [])  # type: ignore[arg-type]
        return cls(nodes, _tensors(items, "its branches give sequences"))

    def taken_if(self, b: Context, condition: Value) -> list[Value]:
        if sum(node.macs + sum(y.type.size for y in node.outputs) for node in self.nodes) <= _SMALL_BRANCH and not any(
            isinstance(node.op, Loop) for node in self.nodes
        ):
            b.nodes += self.nodes
            return self.results
        trips = b.map(cast(X, I64), condition)
        _, *stacks = _emit_loop(b, 1, [trips], [Value(ROUND)], self.nodes, [_TRUE, *self.results])
        return [b.reshape(stack, stack.shape[1:]) for stack in stacks]


def _make_alike(b: Context, branches: Sequence[_Branch], index: int) -> list[int]:
    """Gives one result the same shape in both branches, and appends the counts of the axes in which it differs."""
    pair = [branch.results[index] for branch in branches]
    require(len({(y.dtype, y.type.rank) for y in pair}) == 1, f"its branches give {pair[0].type} and {pair[1].type}")
    shape = tuple(map(max, pair[0].shape, pair[1].shape))
    axes = [a for a in range(len(shape)) if any(y.shape[a] != shape[a] or a in b.lengths(y) for y in pair)]
    for branch, y in zip(branches, pair, strict=True):
        with b.recording(branch.nodes):
            branch.results[index] = b.padded(b.with_lengths(y, {}), shape)
        branch.results += [b.lengths(y).get(axis, constant(y.shape[axis], I32)) for axis in axes]
    return axes


@registers(STRUCTURAL, "If")
def _if(node: OnnxNode, b: Context) -> Sequence[Item]:
    condition, graphs = _scalar(b, node[0], BOOL), [node.get("then_branch"), node.get("else_branch")]
    if condition.is_constant:
        return b.subgraph(graphs[not condition.array], [])
    try:
        branches = [_Branch.of(b, graph) for graph in graphs]
        require(len(branches[0].results) == len(branches[1].results), "its branches give different numbers of results")
        varying = [_make_alike(b, branches, index) for index in range(len(branches[0].results))]
    except IRError as error:
        raise NotKnownError(f"{error}, and the branch is chosen at run time", condition) from None
    pairs = zip(
        branches[0].taken_if(b, condition), branches[1].taken_if(b, b.map(call("not", X), condition)), strict=True
    )
    chosen = [where(b, condition, *pair) for pair in pairs]
    counts = iter(chosen[len(varying) :])
    return [b.with_lengths(y, {axis: next(counts) for axis in axes}) for y, axes in zip(chosen, varying, strict=False)]


def _unrolled(b: Context, trips: Value, carried: Sequence[Item], one_round: Round, most: int) -> list[Item] | None:
    """None if the rounds are more than `most`, or depend on the data."""
    nodes, entries, goes_on = list[Node](), list[Sequence[Value]](), _TRUE
    with b.recording(nodes):
        while (
            trips.is_constant and goes_on.is_constant and goes_on.array and len(entries) < min(most, int(trips.array))
        ):
            goes_on, carried, own = one_round(constant(len(entries), I64), carried)
            entries.append(own)
    if not (entries and (len(entries) == trips.array or (goes_on.is_constant and not goes_on.array))):
        return None
    b.nodes += nodes
    return [*carried, *(stacked(b, parts, 0) for parts in zip(*entries, strict=True))]


def _rolled(b: Context, trips: Value, carried: Sequence[Item], one_round: Round) -> list[Item]:
    starts = _tensors(carried, "it carries a sequence")
    taken = [Value(ROUND), *(Value(value.type) for value in starts)]
    with b.recording(nodes := list[Node]()):
        goes_on, items, entries = one_round(taken[0], taken[1:])
    ends = _tensors(items, "it carries a sequence")
    for start, end in zip(starts, ends, strict=True):
        require(start.type == end.type, f"it carries {start.type} into a round, and {end.type} out of it")
    require(not any(map(b.lengths, [*starts, *ends, *entries])), "what it carries or stacks varies in length")
    never_stops = goes_on.is_constant and bool(goes_on.array)
    most = int(interval[1]) if (interval := b.interval(trips)) else _FOR_EVER
    is_bound = most <= MAX_STEPS // (1 + len(nodes)) or (never_stops and trips.is_constant)
    rounds, *results = _emit_loop(
        b, max(1, most) if is_bound else b.max_rounds, [trips, *starts], taken, nodes, [goes_on, *ends, *entries]
    )
    stacks = results[len(starts) :]
    if trips.is_constant and (never_stops or most <= 0):
        return [*results[: len(starts)], *(b.take(stack, 0, 0, max(0, most)) for stack in stacks)]
    count = b.map(cast(X, I32), rounds)
    return [*results[: len(starts)], *(b.with_lengths(stack, {0: count}) for stack in stacks)]


def _repeat(b: Context, trips: Value, carried: Sequence[Item], one_round: Round) -> list[Item]:
    """A body whose shapes change from round to round, or depend on its number, can only be unrolled."""
    is_long = trips.is_constant and _ALWAYS_UNROLLED < trips.array < _FOR_EVER
    if not is_long and (results := _unrolled(b, trips, carried, one_round, _ALWAYS_UNROLLED)) is not None:
        return results
    try:
        return _rolled(b, trips, carried, one_round)
    except IRError as error:
        if not trips.is_constant:
            raise NotKnownError(f"{error}, and the number of rounds is computed at run time", trips) from None
        is_endless = MAX_STEPS < trips.array < _FOR_EVER
        if is_endless or (results := _unrolled(b, trips, carried, one_round, _FOR_EVER)) is None:
            raise
        return results


@registers(STRUCTURAL, "Loop")
def _loop(node: OnnxNode, b: Context) -> list[Item]:
    trips, condition = _scalar(b, node.optional(0) or constant(_FOR_EVER, I64), I64), node.optional(1)
    if condition:
        interval, trips = b.interval(trips), where(b, _scalar(b, condition, BOOL), trips, constant(0, I64))
        if interval:
            b.bound(trips, max(0, int(interval[1])))

    def one_round(number: Value, carried: Sequence[Item]) -> tuple[Value, Sequence[Item], Sequence[Value]]:
        goes_on, *items = b.subgraph(node.get("body"), [number, _TRUE, *carried])
        require(len(items) >= len(carried), "its body gives too few results")
        entries = _tensors(items[len(carried) :], "it stacks sequences")
        return _scalar(b, goes_on, BOOL), items[: len(carried)], entries

    return _repeat(b, trips, node.items[2:], one_round)


def _reversed(b: Context, x: Value, backwards: object) -> Value:
    return pick(b, x, 0, np.arange(x.shape[0])[::-1]) if backwards else x


def _scan_once(node: OnnxNode, b: Context, inputs: Sequence[Value]) -> list[Value]:
    count = node.get("num_scan_inputs")
    require(isinstance(count, int) and 1 <= count <= len(inputs), "num_scan_inputs is out of range")
    states, axes = inputs[:-count], node.get("scan_input_axes") or [0] * count
    directions = node.get("scan_input_directions") or node.get("directions") or [0] * count
    scanned = [
        _reversed(b, b.move_axis(x, normalized_axis(axis, x.type.rank), 0), backwards)
        for x, axis, backwards in zip(inputs[-count:], axes, directions, strict=True)
    ]
    require(len({x.shape[0] for x in scanned}) == 1, "its scanned inputs have different lengths")
    length = b.lengths(scanned[0]).get(0)

    def one_round(number: Value, carried: Sequence[Item]) -> tuple[Value, Sequence[Item], Sequence[Value]]:
        slices = [lower_as(node, b, "Gather", b.without(x, 0), number, axis=0) for x in scanned]
        items = _tensors(b.subgraph(node.get("body"), [*carried, *slices]), "its body gives sequences")
        require(len(items) >= len(carried), "its body gives too few results")
        return _TRUE, items[: len(carried)], items[len(carried) :]

    trips = b.map(cast(X, I64), length) if length else constant(scanned[0].shape[0], I64)
    results = _tensors(_repeat(b, trips, states, one_round), "its body gives sequences")
    stacks = results[len(states) :]
    axes, directions = (node.get(f"scan_output_{name}") or [0] * len(stacks) for name in ("axes", "directions"))
    return results[: len(states)] + [
        b.move_axis(_reversed(b, y, backwards), 0, normalized_axis(axis, y.type.rank))
        for y, axis, backwards in zip(stacks, axes, directions, strict=True)
    ]


@registers(STRUCTURAL, "Scan")
def _scan(node: OnnxNode, b: Context) -> Sequence[Item]:
    if node.opset >= 9:
        return _scan_once(node, b, node.present)
    require(node.optional(0) is None, "sequence_lens is not supported; export the model with opset 9 or later")

    def one_sequence(number: Value, carried: Sequence[Item]) -> tuple[Value, Sequence[Item], Sequence[Value]]:
        return _TRUE, [], _scan_once(node, b, [lower_as(node, b, "Gather", x, number, axis=0) for x in node.present])

    return _repeat(b, constant(node[1].shape[0], I64), [], one_sequence)  # opset 8 has a batch axis
