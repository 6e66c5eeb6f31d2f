"""The synchronous dataflow view of a schedule, for tools such as DARTS, SDF3 and Sesame."""

from typing import Any

from alohac.ir.graph import Node, Value
from alohac.passes.mapping.machine import Machine
from alohac.passes.mapping.workload import Workload

FORMAT_VERSION = 1


def dataflow(workload: Workload, machine: Machine) -> dict[str, Any]:
    """An actor fires once a frame, or once a row if it is run in rows. A token is an element."""
    graph, runs = workload.module.graph, dict[Node, list[float]]()
    for run, task in workload.tasks.items():
        runs.setdefault(run.node, []).append(task.cycles / machine.processors[run.core].speed)
    cores = {run.node: list(task.cores) for run, task in workload.tasks.items()}
    actors: list[dict[str, Any]] = []
    channels: list[dict[str, Any]] = []
    makers: dict[Value, int] = {}

    def actor(name: str, op: str, on: list[str], seconds: list[float]) -> int:
        fields = {"cores": on, "repetitions": len(seconds), "firing_time_s": sum(seconds) / len(seconds)}
        actors.append({"id": len(actors), "name": name, "op": op, **fields})
        return len(actors) - 1

    def connect(value: Value, reader: int) -> None:
        """Rates must be whole and balance, so a token is a share of the tensor where the firings do not divide it."""
        writes, reads = (actors[end]["repetitions"] for end in (makers[value], reader))
        tokens = value.type.size if value.type.size % writes == value.type.size % reads == 0 else writes * reads
        rates = {"production": tokens // writes, "consumption": tokens // reads}
        ends = {"source": makers[value], "destination": reader}
        channels.append({**ends, **rates, "token_bytes": value.type.nbytes / tokens, "type": str(value.type)})

    for port in graph.inputs:
        makers[port.value] = actor(port.name, "input", [], [0])
    for node in graph.nodes:
        number = actor(node.label, node.op.name, cores.get(node, []), runs.get(node, [0]))
        for value in (value for value in node.inputs if not value.is_constant):
            connect(value, number)
        makers |= dict.fromkeys(node.outputs, number)
    for port in graph.outputs:
        connect(port.value, actor(port.name, "output", [], [0]))
    return {"format": FORMAT_VERSION, "actors": actors, "channels": channels}
