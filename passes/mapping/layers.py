"""The layers of a graph, the ways in which each can be split and placed, and the graph that a choice of those gives."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from alohac.ir.architecture import group_of
from alohac.ir.builder import Builder
from alohac.ir.copies import copies_of
from alohac.ir.errors import InputError
from alohac.ir.graph import Graph, Node, Pin, Value
from alohac.ir.op import Op
from alohac.ir.ops import Conv, Dense, FixedConv, Map, Movement, Pool, Reshape
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.schedule import ARENA, LATE
from alohac.ir.target import Kernel, Target
from alohac.ir.types import even_parts
from alohac.passes.binding import accepting, kernels_by_group, refuse_what_has_no_kernel
from alohac.passes.mapping.record import Choice
from alohac.passes.split import Split, along_axis, by_channels, by_kernels, by_rows, in_pipeline

SPLIT_FIELDS = ("kernels", "channels", "pipeline", "slices")
_MAX_NAME = 48
_CHANNEL_PARTS = (1, 2, 4)


def powers_of_two(most: int) -> list[int]:
    """And `most` itself."""
    return sorted({most, *(1 << power for power in range(most.bit_length()))})


def _in_slices(b: Builder, node: Node, count: int) -> Value | None:
    """Along the outermost axis, where the parts are views."""
    shape = node.output.shape
    if isinstance(node.op, Conv):
        return by_rows(b, node, count) if shape[0] == 1 else None
    axis = next((axis for axis, size in enumerate(shape) if size > 1), None)
    return None if axis is None else along_axis(b, node, axis, even_parts(shape[axis], count))


class _NestedSplits(Builder):
    """Gives each part that one split makes to the next split."""

    def __init__(self, node: Node, splits: Sequence[tuple[Split, int]]) -> None:
        super().__init__()
        self.label, self._kind, self._splits = node.label, type(node.op), splits

    def emit(self, op: Op, *inputs: Value, label: str | None = None) -> tuple[Value, ...]:
        if type(op) is not self._kind or not (splits := self._splits):
            return super().emit(op, *inputs, label=label)
        (split, count), *self._splits = splits
        whole = split(self, Node(op, inputs, self.label), count)
        results = (whole,) if whole else self.emit(op, *inputs)
        self._splits = splits
        return results


def may_be_view(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Movement) or op.background is not None:
        return False
    return all(copy.is_contiguous for copy in copies_of(node))


@dataclass(frozen=True)
class Plan:
    """The nodes that stand for a layer, on the layer's own operands. Views have no kernel."""

    nodes: Sequence[tuple[Node, Kernel | None]]
    results: Sequence[Value]


class Layers:
    """Each node of the fused graph is a layer. `chosen_cores` are those that the user named, if any."""

    def __init__(self, graph: Graph, target: Target, chosen_cores: Sequence[str] = ()) -> None:
        refuse_what_has_no_kernel(graph, target)
        self.graph, self.target = graph, target
        self.nodes = graph.nodes
        self.names = list(_unique_names(graph.nodes))
        self.cpu = group_of(target.architecture.cpu.name)
        self._kernels = kernels_by_group(target)
        self._shuns_cpu = bool(chosen_cores) and not any(map(target.architecture.cpu.is_named, chosen_cores))
        self._plans: dict[tuple[int, Choice], Plan | None] = {}
        self._values: dict[int, dict[str, dict[str, list[int]]]] = {}

    def values(self, layer: int) -> dict[str, dict[str, list[int]]]:
        """By each group of cores that can run the layer, the degrees that are worth trying for each split."""
        if layer not in self._values:
            node = self.nodes[layer]
            fitting = {} if may_be_view(node) else {g: accepting(own, node) for g, own in self._kernels.items()}
            groups = {group: self._degrees(node, twins) for group, twins in fitting.items() if twins}
            if self._shuns_cpu and len(groups) > 1:
                groups.pop(self.cpu, None)
            self._values[layer] = groups or {"": {}}
        return self._values[layer]

    def _degrees(self, node: Node, twins: list[Kernel]) -> dict[str, list[int]]:
        op, parts = node.op, powers_of_two(len(twins))
        if isinstance(op, FixedConv):
            stages = range(1, min(len(twins), node.inputs[1].shape[-1]) + 1)
            chains = [Node(replace(op, stages=count), node.inputs, "") for count in stages]
            longest = [n for n, c in enumerate(chains, 1) if len(twins[0].cores(c)) == n and not twins[0].refusal(c)]
            return {"kernels": parts, "channels": [n for n in _CHANNEL_PARTS if n <= len(twins)], "pipeline": longest}
        if isinstance(op, Dense) and len(node.rows) == 1:
            return {"kernels": parts}
        return {"slices": parts} if isinstance(op, Conv | Map | Pool) else {}

    def choices(self, layer: int, units: dict[str, int]) -> Iterator[Choice]:
        """Those whose parts can all run at once, and store no partial sums."""
        for group, degrees in self.values(layer).items():
            own = {field: values for field, values in degrees.items() if field != "channels"}
            for combination in itertools.product(*own.values()):
                fields = dict(zip(own, combination, strict=True))
                needed = fields.get("kernels", 1) * fields.get("pipeline", 1) * fields.get("slices", 1)
                if needed <= units.get(group, 1):
                    yield Choice.model_validate({"core": group, **fields})

    def plan(self, layer: int, choice: Choice) -> Plan | None:
        """None if the chosen cores cannot run it so."""
        key = layer, choice.model_copy(update={"memory": ""}) if choice.memory else choice
        if key not in self._plans:
            self._plans[key] = self._planned(layer, choice)
        return self._plans[key]

    def _planned(self, layer: int, choice: Choice) -> Plan | None:
        whole = self.nodes[layer]
        if may_be_view(whole):
            return Plan([(view := whole.with_inputs(whole.inputs, Pin(layer)), None)], view.outputs)
        if not (twins := accepting(self._kernels.get(choice.core, ()), whole)):
            return None
        splits: list[tuple[Split, int]] = [
            (partial(by_kernels, multiple=twins[0].parallel_outputs), choice.kernels),
            (by_channels, choice.channels),
            (in_pipeline, choice.pipeline),
            (_in_slices, choice.slices),
        ]
        b = _NestedSplits(whole, [(split, count) for split, count in splits if count > 1])
        results = b.emit(whole.op, *whole.inputs)
        nodes: list[tuple[Node, Kernel | None]] = []
        for node in b.nodes:
            groups = [choice.core] if type(node.op) is type(whole.op) else [choice.core, *self._kernels]
            kernel = next((own[0] for g in groups if (own := accepting(self._kernels[g], node))), None)
            if kernel is None:
                return None
            is_view = may_be_view(node)
            node.pin = Pin(layer) if is_view else Pin(layer, group_of(kernel.core), kernel.name)
            nodes.append((node, None if is_view else kernel))
        return Plan(nodes, results)

    def checked(self, layer: int, choice: Choice) -> Choice:
        """A choice that a user wrote, with its core filled in."""
        name, groups = self.names[layer], list(self.values(layer))
        choice = choice if choice.core else choice.model_copy(update={"core": groups[0]})
        if groups != [""] and not accepting(self._kernels.get(choice.core, ()), self.nodes[layer]):
            raise InputError(f"the mapping puts {name!r} on {choice.core!r}, but it runs only on {', '.join(groups)}")
        memories = {ARENA, *(name for bank in self.target.banks for name in (bank.name, group_of(bank.name)))}
        if choice.memory and choice.memory not in memories:
            raise InputError(
                f"the mapping puts {name!r} in {choice.memory!r}; there are: {', '.join(sorted(memories))}"
            )
        degrees = self.values(layer).get(choice.core, {})
        for field in (field for field in SPLIT_FIELDS if getattr(choice, field) > 1):
            if field not in degrees or (field == "pipeline" and choice.pipeline not in degrees[field]):
                raise InputError(
                    f"the mapping gives {name!r} {field}: {getattr(choice, field)}, which {choice.core} cannot do"
                )
        if not self.plan(layer, choice):
            raise InputError(f"the mapping splits {name!r} into parts that {choice.core} cannot run")
        return choice

    def mapped(self, choices: Sequence[Choice], overlap_from: int | None = None) -> Graph:
        """The layers from `overlap_from` on read copies of their operands, so that the next frame can start."""
        nodes, renamed, carried = list[Node](), dict[Value, Value](), dict[Value, Value]()
        for layer, (whole, choice) in enumerate(zip(self.nodes, choices, strict=True)):
            plan, late = self.plan(layer, choice), overlap_from is not None and layer >= overlap_from
            assert plan
            for value in whole.inputs if late else ():
                early = renamed.get(value, value)
                if not (value.is_constant or value in carried or (early.producer and early.producer.pin.late)):
                    nodes.append(Node(Reshape(value.shape), [early], whole.label, Pin(layer, self.cpu, memory=LATE)))
                    carried[value] = nodes[-1].output
            for part, _ in plan.nodes:
                pin = replace(part.pin, memory=choice.memory, late=late) if late or choice.memory else part.pin
                nodes.append(part.with_inputs([carried.get(x) or renamed.get(x, x) for x in part.inputs], pin))
                renamed.update(zip(part.outputs, nodes[-1].outputs, strict=True))
            renamed.update({old: renamed[new] for old, new in zip(whole.outputs, plan.results, strict=True)})
        outputs = tuple(replace(port, value=renamed.get(port.value, port.value)) for port in self.graph.outputs)
        return without_dead_nodes(Graph(self.graph.inputs, tuple(nodes), outputs))


def _unique_names(nodes: Sequence[Node]) -> Iterator[str]:
    """The end of the model's name for a layer with weights. Other steps add their operator, and repeats a number."""
    counts, taken = Counter[str](), set[str]()
    for node in nodes:
        label = "".join(filter(str.isprintable, node.label[-_MAX_NAME:]))
        name = stem = label if node.macs and label else f"{label}/{node.op.name}"
        while name in taken:
            counts[stem] += 1
            name = f"{stem} ({counts[stem] + 1})"
        taken.add(name)
        yield name
