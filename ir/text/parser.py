"""Text to module."""

import dataclasses
import json
import typing
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from lark import Token, Tree, UnexpectedInput

from alohac import grammar
from alohac.ir.documents import read_text
from alohac.ir.errors import InputError, IRError, require
from alohac.ir.expr import Call, Expr, Literal, Lookup, Operand
from alohac.ir.formats import Format
from alohac.ir.graph import MAX_DEPTH, Graph, Node, Pin, Port, Value, constant
from alohac.ir.module import IMPORTED, Module
from alohac.ir.op import OPERATORS, Op
from alohac.ir.schedule import Buffer, Place, Run, Schedule, Wait
from alohac.ir.text import FORMAT_VERSION, PORT_ATTRIBUTES
from alohac.ir.text.weights import WeightStore
from alohac.ir.types import DTYPES, DType, Ints, TensorType, computed_as
from alohac.ir.verify import verify

MAX_NESTING = 100


def load_module(path: Path) -> Module:
    return parse_module(read_text(path), WeightStore.load(path.parent), str(path))


def parse_module(text: str, weights: WeightStore, source: str = "<text>") -> Module:
    try:
        tree = grammar.parser("air").parse(text)
    except UnexpectedInput as error:
        found = error.get_context(text).rstrip()
        raise InputError(f"{source}:{error.line}:{error.column}: this is not valid IR text\n{found}") from None
    version, header, graph, schedule = typing.cast(list[Any], tree.children)
    if version != str(FORMAT_VERSION):
        raise InputError(f"{source} is IR format {version}; this alohac reads format {FORMAT_VERSION}")
    reader = _Reader(weights, source)
    with reader.at(header):
        options = _checked(dict[str, str], _attributes(header), "the header")
    stage = options.pop("stage", IMPORTED)
    module = Module(reader.graph(graph), schedule and reader.schedule(schedule), options, stage)
    try:
        verify(module)
    except IRError as error:
        raise IRError(f"{source}: {error}") from None
    return module


@cache
def _adapter(hint: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(hint)


def _checked(hint: Any, value: object, what: str) -> Any:
    if hint is Expr:
        return _expression(value)
    if hint is Graph:
        require(isinstance(value, Graph), f"{what} must be a graph")
        return value
    try:
        return _adapter(hint).validate_python(value, strict=True)
    except pydantic.ValidationError as error:
        raise IRError(f"{what}: {error.errors()[0]['msg'].lower()}") from None


def _expression(value: object) -> Expr:
    if isinstance(value, int | float):
        return Literal(value)
    if not isinstance(value, Expr):
        raise IRError(f"{value!r} is not an expression")
    return value


def _dtype(name: str) -> DType:
    require(name in DTYPES, f"{name} is not a type; the types are {', '.join(DTYPES)}")
    return DTYPES[name]


def _item(item: Any, depth: int = 0) -> Any:
    require(depth <= MAX_NESTING, f"lists and expressions nest at most {MAX_NESTING} deep")
    if isinstance(item, Token):
        match item.type:
            case "NUMBER":
                return int(item) if item.lstrip("-").isdigit() else float(item)
            case "OPERAND":
                return Operand(int(item[1:]))
            case "BUFFER":
                return str(item)
        return json.loads(item)
    first, *rest = item.children or [None]
    match item.data:
        case "graph":
            return item  # for the reader of its node
        case "typed_number":
            return Literal(_item(first), _dtype(rest[0]))
        case "call" if first == "lookup":
            index, *table = (_item(argument, depth + 1) for argument in rest)
            return Lookup(_expression(index), *_checked(tuple[int, Ints], tuple(table), "a lookup"))
        case "call":
            return Call(str(first), tuple(_expression(_item(argument, depth + 1)) for argument in rest))
    return tuple(_item(child, depth + 1) for child in item.children)


def _attributes(tree: Any) -> dict[str, Any]:
    return {str(pair.children[0]): _item(pair.children[1]) for pair in tree.children} if tree else {}


@cache
def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _record(kind: type, given: dict[str, Any]) -> Any:
    """An instance of the dataclass `kind`."""
    hints = _hints(kind)
    for name in given:
        require(name in hints, f"there is no attribute {name}; there are: {', '.join(hints)}")
    for field in dataclasses.fields(kind):
        require(field.name in given or field.default is not dataclasses.MISSING, f"{field.name} is missing")
    return kind(**{name: _checked(hints[name], value, name) for name, value in given.items()})


def _port(value: Value, name: Token, attributes: Any) -> Port:
    given = _attributes(attributes)
    own = {key: _checked(_hints(Port)[key], given.pop(key), key) for key in PORT_ATTRIBUTES if key in given}
    port = Port(_item(name), value, _record(Format, given) if given else None, **own)
    require(port.format is None or port.format.dtype == value.dtype, f"the format does not fit {value.type}")
    return port


@dataclasses.dataclass
class _BufferAttributes:
    bytes: int
    memory: str
    offset: int | None = None
    ring: int = 0


@dataclasses.dataclass
class _RunAttributes:
    kernel: str
    core: str
    rows: tuple[int, int]
    scratch: str | None = None
    asynchronous: bool = False


class _Reader:
    def __init__(self, weights: WeightStore, source: str, depth: int = 0) -> None:
        self._depth = depth
        self._weights = weights
        self._source = source
        self._values: dict[str, Value] = {}

    @contextmanager
    def at(self, statement: Tree[Token]) -> Iterator[None]:
        """Gives errors the statement's line."""
        try:
            yield
        except (InputError, ValueError, OverflowError) as error:
            token = next(statement.scan_values(lambda child: isinstance(child, Token)), None)
            raise IRError(f"{self._source}:{getattr(token, 'line', 1)}: {error}") from None

    def _type(self, typed: Any) -> TensorType:
        _, dtype, shape = typed.children
        return TensorType(_checked(Ints, _item(shape), "a shape"), _dtype(dtype))

    def _define(self, typed: Any, value: Value) -> Value:
        name = typed.children[0]
        require(name not in self._values, f"{name} is defined twice")
        require(self._type(typed) == value.type, f"{name} is {value.type}, not {self._type(typed)}")
        self._values[name] = value
        return value

    def _use(self, name: str) -> Value:
        require(name in self._values, f"{name} is not defined")
        return self._values[name]

    def _constant(self, typed: Any, contents: Any) -> Value:
        tensor = self._type(typed)
        if isinstance(contents, Token):
            return constant(self._weights.get(contents[1:], tensor))
        elements = _checked(tuple[bool | int | float, ...], _item(contents), "a constant")
        return constant(np.array(elements, computed_as(tensor.dtype)).astype(tensor.dtype).reshape(tensor.shape))

    def _nested(self, item: object) -> object:
        """A graph inside an attribute has names of its own."""
        if not isinstance(item, Tree):
            return item
        require(self._depth < MAX_DEPTH, f"graphs nest at most {MAX_DEPTH} deep")
        return _Reader(self._weights, self._source, self._depth + 1).graph(item)

    def _node(self, results: Any, name: str, operands: Any, attributes: Any, label: Token, pin: Any) -> Node:
        require(name in OPERATORS, f"there is no operator {name}; there are: {', '.join(sorted(OPERATORS))}")
        op: Op = _record(OPERATORS[name], {key: self._nested(item) for key, item in _attributes(attributes).items()})
        node = Node(
            op, [self._use(operand) for operand in operands.children], _item(label), _record(Pin, _attributes(pin))
        )
        require(len(node.outputs) == len(results.children), f"{name} has {len(node.outputs)} result(s)")
        for typed, value in zip(results.children, node.outputs, strict=True):
            self._define(typed, value)
        return node

    def graph(self, tree: Any) -> Graph:
        inputs, nodes, outputs = [], [], []
        for statement in tree.children:
            parts = statement.children
            with self.at(statement):
                match statement.data:
                    case "input":
                        inputs.append(_port(self._define(parts[0], Value(self._type(parts[0]))), *parts[1:]))
                    case "output":
                        outputs.append(_port(self._use(parts[0]), *parts[1:]))
                    case "constant":
                        self._define(parts[0], self._constant(*parts))
                    case _:
                        nodes.append(self._node(*parts))
        return Graph(tuple(inputs), tuple(nodes), tuple(outputs))

    def _producer(self, name: str) -> Node:
        node = self._use(name).producer
        if node is None:
            raise IRError(f"{name} is not the result of a node")
        return node

    def schedule(self, tree: Any) -> Schedule:
        buffers: dict[str, Buffer] = {}
        places: dict[Value, Place] = {}
        steps: list[Run | Wait] = []
        running: dict[Node, deque[Run]] = defaultdict(deque)
        for statement in tree.children:
            name, *parts = statement.children
            with self.at(statement):
                if statement.data == "buffer":
                    where = _record(_BufferAttributes, _attributes(parts[0]))
                    require(name not in buffers, f"{name} is defined twice")
                    buffers[name] = buffer = Buffer(where.bytes, where.memory, where.offset, where.ring)
                    for value, offset in (placed.children for placed in parts[1:]):
                        places[self._use(value)] = Place(buffer, int(offset))
                elif statement.data == "run":
                    how, node = _record(_RunAttributes, _attributes(parts[0])), self._producer(name)
                    require(how.scratch is None or how.scratch in buffers, f"{how.scratch} is not defined")
                    run = Run(
                        node,
                        how.kernel,
                        how.core,
                        range(*how.rows),
                        buffers.get(how.scratch),
                        how.asynchronous,
                    )
                    steps.append(run)
                    running[node].extend([run] * run.asynchronous)
                else:
                    require(running[self._producer(name)], f"{name} is not running")
                    steps.append(Wait(running[self._producer(name)].popleft()))
        return Schedule(tuple(steps), places)
