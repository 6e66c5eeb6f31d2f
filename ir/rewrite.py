"""The one way passes change a graph: rebuild it in order, offering each node to a list of rules."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from alohac.ir.builder import Builder
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.op import Op

OpT = TypeVar("OpT", bound=Op)


class Rewriter(Builder):
    """A builder that knows how often each value is used, counting nodes that are still to come."""

    original: Node  # the current node as it stands in the graph that is being rewritten

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[Value] = Counter()

    def append(self, node: Node) -> None:
        super().append(node)
        self.uses.update(node.inputs)

    def release(self, node: Node) -> None:
        """Stop counting the uses of a replaced node, and of the nodes that only fed it."""
        dead = [node]
        while dead:
            for value in dead.pop().inputs:
                self.uses[value] -= 1
                if value.producer and not any(self.uses[result] for result in value.producer.outputs):
                    dead.append(value.producer)

    def sole_use(self, value: Value, kind: type[OpT]) -> tuple[Node, OpT] | None:
        """As `made_by`, if nothing but the current node reads `value`."""
        return made_by(value, kind) if self.uses[value] == 1 else None


def made_by(value: Value, kind: type[OpT]) -> tuple[Node, OpT] | None:
    """The producer of `value` and its operator, if that is a `kind`."""
    node = value.producer
    return (node, node.op) if node and isinstance(node.op, kind) else None


# A rule sees a node whose operands are already rewritten, and returns what replaces its results, or None.
Rule: TypeAlias = Callable[[Node, Rewriter], Value | Sequence[Value] | None]


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """One sweep, in time linear in the graph. The first rule that answers wins; dead nodes are dropped."""
    graph = without_dead_nodes(graph)
    old_uses = Counter(value for node in graph.nodes for value in node.inputs)
    old_uses.update(port.value for port in graph.outputs)
    rewriter = Rewriter()
    rewriter.uses.update({value: count for value, count in old_uses.items() if value.producer is None})
    renamed: dict[Value, Value] = {}
    for old in graph.nodes:
        inputs = tuple(renamed.get(value, value) for value in old.inputs)
        node = old if inputs == old.inputs else Node(old.op, inputs, old.label)
        rewriter.label, rewriter.original = node.label, old
        rewriter.uses.update({new: old_uses[was] for was, new in zip(old.outputs, node.outputs, strict=True)})
        answer = next((found for rule in rules if (found := rule(node, rewriter)) is not None), None)
        if answer is None:
            rewriter.nodes.append(node)
            renamed.update(zip(old.outputs, node.outputs, strict=True))
            continue
        for was, new in zip(old.outputs, [answer] if isinstance(answer, Value) else answer, strict=True):
            assert not old_uses[was] or new.type == was.type, f"{node.label}: {was.type} became {new.type}"
            renamed[was] = new
            rewriter.uses[new] += old_uses[was]
        rewriter.release(node)
    outputs = tuple(replace(port, value=renamed.get(port.value, port.value)) for port in graph.outputs)
    return without_dead_nodes(Graph(graph.inputs, tuple(rewriter.nodes), outputs))


def without_dead_nodes(graph: Graph) -> Graph:
    live = {port.value for port in graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.inputs)
    return replace(graph, nodes=tuple(reversed(kept)))
