"""Which nodes of a graph are needed, and in what order."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

import onnx

from alohac.ir.errors import InputError


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}.union(*(inner.output for inner in graph.node))
        names |= {info.name for info in graph.output}.union(*map(names_read, graph.node)) - own
    return names - {""}


def needed_in_order(
    nodes: Sequence[onnx.NodeProto], results: Sequence[str], given: Container[str], outer: Container[str] = ()
) -> list[onnx.NodeProto]:
    """The nodes that `results` depend on, in the file's order as far as dependencies allow."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name and name not in given}
    readers: dict[int, list[int]] = defaultdict(list)
    waiting: dict[int, int] = {}

    def producers(names: Iterable[str]) -> set[int]:
        if missing := [name for name in names if not (name in producer or name in given or name in outer)]:
            raise InputError(f"nothing in the model produces the tensor {min(missing)!r}")
        return {producer[name] for name in names if name in producer}

    if "" in results:
        raise InputError("an output of the model has no name")
    stack = list(producers(results))
    while stack:
        if (index := stack.pop()) not in waiting:
            sources = producers(names_read(nodes[index]))
            waiting[index] = len(sources)
            for source in sources:
                readers[source].append(index)
            stack += sources
    ready, order = sorted(index for index, count in waiting.items() if not count), []
    while ready:
        order.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(waiting):
        stuck = nodes[min(index for index, count in waiting.items() if count)]
        raise InputError(f"the graph has a cycle, which the tensor {stuck.output[0]!r} depends on")
    return order
