"""What kernels write into: the functions, tables and runtime files of one model."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from alohac.backends.emit.code import Code, Index
from alohac.backends.emit.constants import ConstantPool
from alohac.backends.emit.syntax import C_TYPES, identifier_part, quoted
from alohac.ir.errors import InputError
from alohac.ir.graph import Port, Value
from alohac.ir.module import Module
from alohac.ir.schedule import ARENA, Buffer, Place, Run
from alohac.ir.types import Array, DType, round_up


@dataclass(frozen=True)
class Definition:
    name: str
    result: str
    parameters: str
    body: str
    comment: str = ""

    @property
    def prototype(self) -> str:
        return f"{self.result} {self.name}({self.parameters})"


def parameter_names(kind: str, ports: tuple[Port, ...]) -> list[str]:
    """`input` if there is one, else `input_` and what C allows of each name."""
    if len(ports) == 1:
        return [kind]
    parts = [identifier_part(port.name).removeprefix(f"{kind}_") for port in ports]
    usable = all(parts) and len(set(parts)) == len(parts)
    return [f"{kind}_{part if usable else index}" for index, part in enumerate(parts)]


class Unit:
    def __init__(self, name: str, module: Module, alignment: int, threads: int = 1) -> None:
        self.name = name
        self.alignment = alignment
        self.threads = threads
        self.module = module
        self.constants = ConstantPool(name, alignment)
        self.headers: dict[str, None] = {}  # of the runtime, which the kernels include
        self.instantiations: dict[str, None] = {}  # of the macros in those headers that define functions
        self.probes: dict[tuple[str, str], None] = {}  # for what the kernels use beyond their instruction set
        # By memory, the tables that `model_init` copies there, with their offsets and sizes.
        self.staged: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
        self.staged_bytes: Counter[str] = Counter()
        self.collected: dict[str, list[Any]] = defaultdict(list)  # what a target's kernels leave for its `platform`
        jobs = [run for run in module.scheduled.runs if run.asynchronous]
        self.job_numbers = {run: number for number, run in enumerate(jobs)}
        self._kernels: dict[tuple[str, str], Definition] = {}
        self._helpers: dict[tuple[str, str], Definition] = {}
        self._counts: Counter[str] = Counter()
        graph, places = module.graph, module.scheduled.places
        names = parameter_names("input", graph.inputs) + parameter_names("output", graph.outputs)
        self.ports = dict(zip(names, graph.inputs + graph.outputs, strict=True))
        self._port_of = {places[port.value].buffer: (name, port.value) for name, port in self.ports.items()}
        self._arena = Buffer(0, ARENA, 0)

    def nested(self, body: Module, pointers: Sequence[str], scratch: Buffer) -> "Unit":
        """For a loop's body, with its inputs and outputs at `pointers`. It adds to the same functions and tables."""
        inner, ports = copy.copy(self), body.graph.inputs + body.graph.outputs
        inner.module, inner.threads, inner._arena = body, 1, self._located(Place(scratch))
        inner._port_of = {
            body.scheduled.places[port.value].buffer: (pointer, port.value)
            for pointer, port in zip(pointers, ports, strict=True)
        }
        return inner

    def _located(self, place: Place) -> Buffer:
        assert place.buffer.offset is not None
        base = self._arena if place.buffer.memory == ARENA else Buffer(0, place.buffer.memory)
        return Buffer(0, base.memory, (base.offset or 0) + place.buffer.offset + place.offset)

    def is_port(self, buffer: Buffer) -> bool:
        return buffer in self._port_of

    @property
    def kernels(self) -> list[Definition]:
        return list(self._kernels.values())

    @property
    def helpers(self) -> list[Definition]:
        return list(self._helpers.values())

    def table(self, stem: str, array: Array, note: str, reads: int = 1) -> str:
        """Where kernels find a constant."""
        return self.constants.add(stem, array, note, reads)

    def pointer(self, value: Value, offset: int = 0) -> str:
        """Where `model_run` finds the element `offset` of a value."""
        if value.is_constant:
            return _advanced(self.table("constant", value.array, f"{value.type} constant"), offset)
        place = self.module.scheduled.places[value]
        if place.buffer.ring:
            offset %= place.buffer.nbytes // value.dtype.itemsize
        if place.buffer not in self._port_of:
            return self.in_memory(Place(place.buffer, place.offset + offset * value.dtype.itemsize), value.dtype)
        name, whole = self._port_of[place.buffer]
        assert whole.dtype == value.dtype
        return _advanced(name, place.offset // value.dtype.itemsize + offset)

    def pointers(self, values: Sequence[Value]) -> list[str]:
        return list(map(self.pointer, values))

    def in_memory(self, place: Place, dtype: DType) -> str:
        memory = (located := self._located(place)).memory
        if not re.fullmatch(r"[A-Za-z]\w*", memory, re.ASCII):
            raise InputError(f"{memory!r} is not the name of a memory")
        base = memory if memory == ARENA else f"{memory}_memory"
        return f"AT({C_TYPES[dtype]}, {base}, {located.offset})"

    def stage(self, memory: str, array: Array, note: str) -> int:
        """Has `model_init` copy a table to an accelerator's memory, and returns its offset among those."""
        symbol = self.constants.add("weights", array, note)
        if symbol not in self.staged[memory]:
            self.staged[memory][symbol] = self.staged_bytes[memory], array.nbytes
            self.staged_bytes[memory] += round_up(array.nbytes, self.alignment)
        return self.staged[memory][symbol][0]

    def staging(self, memory: str, statement: str) -> list[str]:
        """For `model_init`: `statement` with the `{offset}`, `{table}` and `{bytes}` of each staged table."""
        tables = self.staged[memory].items()
        return [statement.format(offset=offset, table=table, bytes=nbytes) for table, (offset, nbytes) in tables]

    def define_kernel(self, stem: str, parameters: str, body: str, comment: str) -> str:
        """Layers whose code is the same share one function."""
        return self._define(self._kernels, f"{self.name}_{stem}", "void", parameters, body, comment)

    def define_helper(self, stem: str, result: str, parameters: str, body: str) -> str:
        return self._define(self._helpers, stem, result, parameters, body, "")

    def _define(
        self,
        known: dict[tuple[str, str], Definition],
        stem: str,
        result: str,
        parameters: str,
        body: str,
        comment: str,
    ) -> str:
        key = result + parameters, body
        if key not in known:
            self._counts[stem] += 1
            known[key] = Definition(f"{stem}_{self._counts[stem]}", result, parameters, body, comment)
        return known[key].name


def _advanced(pointer: str, elements: int) -> str:
    return f"{pointer} + {elements}" if elements else pointer


class Function(Code):
    """The function that performs one run. Declaring a parameter also says what the call passes for it."""

    def __init__(self, unit: Unit, run: Run) -> None:
        super().__init__()
        self.unit = unit
        self.run = run
        self.node = run.node
        self._parameters: dict[str, tuple[str, str]] = {}
        self.threads = unit.threads if unit.threads > 1 and run.is_worth_threads(unit.alignment) else 1
        self._has_idle_threads = self.threads > 1 and not run.scratch

    @contextmanager
    def sharing_scratch(self, part: float = 1) -> Iterator[None]:
        """Promises that the rounds of the shared loops inside write different scratch. Each is a `part` of the run."""
        before = self._has_idle_threads
        if self.run.scratch:
            self._has_idle_threads = self.threads > 1 and self.run.is_worth_threads(self.unit.alignment, part)
        yield
        self._has_idle_threads = before

    @contextmanager
    def shared_loop(
        self, name: str, values: range, scoped: bool = True, bounds: tuple[str, str] | None = None
    ) -> Iterator[Index]:
        """The outermost one goes to the threads."""
        shares = self._has_idle_threads and len(values) > 1
        if shares:
            self.line(f"ALOHAC_PARALLEL({self.unit.threads})")
            self._has_idle_threads = False
        with super().shared_loop(name, values, scoped, bounds) as index:
            yield index
        self._has_idle_threads |= shares

    def _parameter(self, c_type: str, name: str, argument: str) -> str:
        declared = self._parameters.setdefault(name, (c_type, argument))
        assert declared == (c_type, argument), f"{name} is taken"
        return name

    def reads(self, name: str, value: Value, offset: int = 0) -> str:
        return self._parameter(f"const {C_TYPES[value.dtype]} *", name, self.unit.pointer(value, offset))

    def writes(self, name: str, value: Value, offset: int = 0) -> str:
        return self._parameter(f"{C_TYPES[value.dtype]} *", name, self.unit.pointer(value, offset))

    def first_of_run(self, value: Value) -> int:
        """The first element that the run's rows have, in a tensor with as many rows as the node."""
        return value.type.size // len(self.node.rows) * self.run.rows.start

    def is_aligned(self, value: Value, elements: int) -> bool:
        """Whether it is known to start at a multiple of so many elements, which the caller's tensors are not."""
        place = self.unit.module.scheduled.places.get(value)
        if not place or place.buffer.memory == ARENA or self.unit.is_port(place.buffer):
            return False
        return not place.offset % (elements * value.dtype.itemsize)

    def ring(self, value: Value) -> int:
        place = self.unit.module.scheduled.places.get(value)
        return place.buffer.ring if place else 0

    def table(self, name: str, array: Array) -> str:
        reads = (
            max(1, self.node.macs // self.node.inputs[1].type.size * len(self.run.rows) // len(self.node.rows))
            if self.node.macs
            else 1
        )
        table = self.unit.table(name, array, f"{name} of {quoted(self.node.label)}", reads)
        return self._parameter(f"const {C_TYPES[array.dtype]} *", name, table)

    def scratch(self, name: str, dtype: DType, offset: int = 0) -> str:
        assert isinstance(self.run.scratch, Buffer)
        return self._parameter(f"{C_TYPES[dtype]} *", name, self.unit.in_memory(Place(self.run.scratch, offset), dtype))

    def integer(self, name: str, value: int) -> str:
        return self._parameter("int ", name, str(value))

    def include(self, header: str) -> None:
        self.unit.headers[header] = None

    def define(self, stem: str, comment: str) -> tuple[str, list[str]]:
        """Defines the function, without the parameters that its body does not use. Returns its name and arguments."""
        body = "\n".join(self.lines)
        words = set(re.findall(r"\w+", body))
        used = {name: entry for name, entry in self._parameters.items() if name in words}
        parameters = ", ".join(c_type + name for name, (c_type, _) in used.items())
        return self.unit.define_kernel(stem, parameters, body, comment), [argument for _, argument in used.values()]
