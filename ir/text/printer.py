"""Module to text."""

import dataclasses
import json
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping

from alohac.ir.graph import Graph, Node, Pin, Port, Value
from alohac.ir.module import Module
from alohac.ir.op import Op
from alohac.ir.ops import Loop
from alohac.ir.schedule import Buffer, Run, Schedule
from alohac.ir.text import FORMAT_VERSION, PORT_ATTRIBUTES
from alohac.ir.text.weights import WeightStore
from alohac.ir.types import widened

MAX_INLINE_ELEMENTS = 8


def print_module(module: Module, weights: WeightStore) -> str:
    """Large constants go into `weights`."""
    printer = _Printer(weights)
    lines = [f"alohac-ir {FORMAT_VERSION} {_attributes({'stage': module.stage, **module.options})}", ""]
    lines += [printer.block(module.graph)]
    if module.schedule is not None:
        lines += ["", "schedule {", *(f"  {line}" for line in printer.schedule(module.schedule)), "}"]
    return "\n".join(lines) + "\n"


def print_attributes(op: Op | Pin, body: str = "...") -> str:
    """The attributes that differ from their defaults."""
    fields = sorted(dataclasses.fields(op), key=lambda field: field.kw_only is True)
    changed = {f.name: getattr(op, f.name) for f in fields if getattr(op, f.name) != f.default}
    changed |= {name: _Bare(body) for name, value in changed.items() if isinstance(value, Graph)}
    return _attributes(changed) if changed else ""


def _port(port: Port) -> str:
    fields = dataclasses.asdict(port.format) if port.format else {}
    fields |= {name: getattr(port, name) for name in PORT_ATTRIBUTES if getattr(port, name)}
    return json.dumps(port.name) + (f" {_attributes(fields)}" if fields else "")


def _attributes(items: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{name}={_item(value)}" for name, value in items.items()) + "}"


def _item(value: object) -> str:
    if isinstance(value, str | bool):
        return json.dumps(value)
    if isinstance(value, tuple):
        return f"[{','.join(map(_item, value))}]"
    return str(value)


@dataclasses.dataclass(frozen=True)
class _Bare:
    text: str

    def __str__(self) -> str:
        return self.text


class _Printer:
    def __init__(self, weights: WeightStore) -> None:
        self._weights = weights
        self._names: dict[Value, str] = {}
        self._counts: Counter[str] = Counter()

    def _define(self, value: Value, stem: str) -> str:
        self._counts[stem] += 1
        self._names[value] = f"%{stem}{self._counts[stem]}"
        return f"{self._names[value]}: {value.type}"

    def _constants(self, values: tuple[Value, ...]) -> Iterator[str]:
        for value in values:
            if value.is_constant and value not in self._names:
                if value.type.size > MAX_INLINE_ELEMENTS:
                    contents = f"@{self._weights.add(value)}"
                else:
                    contents = f"[{', '.join(str(element).lower() for element in widened(value.array).flat)}]"
                yield f"const {self._define(value, 'c')} = {contents}"

    def _node(self, node: Node) -> str:
        operands = ", ".join(self._names[value] for value in node.inputs)
        results = ", ".join(self._define(value, node.op.name) for value in node.outputs)
        call = f"{results} = {node.op.name}({operands})"
        body = _Printer(self._weights).block(node.op.body) if isinstance(node.op, Loop) else ""
        parts = (call, print_attributes(node.op, body), json.dumps(node.label), print_attributes(node.pin))
        return " ".join(filter(None, parts))

    def block(self, graph: Graph) -> str:
        return "graph {\n" + textwrap.indent("\n".join(self._statements(graph)), "  ") + "\n}"

    def _statements(self, graph: Graph) -> Iterator[str]:
        for port in graph.inputs:
            yield f"input {self._define(port.value, 'input')} {_port(port)}"
        for node in graph.nodes:
            yield from self._constants(node.inputs)
            yield self._node(node)
        for port in graph.outputs:
            yield from self._constants((port.value,))
            yield f"output {self._names[port.value]} {_port(port)}"

    def schedule(self, schedule: Schedule) -> Iterator[str]:
        contents: dict[Buffer, list[str]] = {}
        for value, name in self._names.items():
            if place := schedule.places.get(value):
                contents.setdefault(place.buffer, []).append(f" {name} + {place.offset}")
        contents.update({run.scratch: [] for run in schedule.runs if run.scratch})
        names = {buffer: f"&b{number}" for number, buffer in enumerate(contents, 1)}
        for buffer, values in contents.items():
            where: dict[str, object] = {"bytes": buffer.nbytes, "memory": buffer.memory}
            if buffer.offset is not None:
                where["offset"] = buffer.offset
            if buffer.ring:
                where["ring"] = buffer.ring
            yield f"buffer {names[buffer]} {_attributes(where)}{''.join(values)}"
        for step in schedule.steps:
            if not isinstance(step, Run):
                yield f"wait {self._names[step.run.node.output]}"
                continue
            how: dict[str, object] = {"kernel": step.kernel, "core": step.core}
            how["rows"] = (step.rows.start, step.rows.stop)
            if step.scratch:
                how["scratch"] = _Bare(names[step.scratch])
            if step.asynchronous:
                how["asynchronous"] = True
            yield f"run {self._names[step.node.output]} {_attributes(how)}"
