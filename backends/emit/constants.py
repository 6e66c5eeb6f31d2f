"""Constant tables: C arrays while they are small, parts of an embedded file when they are large, or a separate blob."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.syntax import C_TYPES, number
from alohac.ir.architecture.model import Memory
from alohac.ir.errors import ConstraintError
from alohac.ir.types import F32, Array, code_type, round_up

# C compilers read about a megabyte of initialisers a second.
MAX_SOURCE_BYTES = 2 * 2**20
_ALWAYS_SOURCE_BYTES = 256
_ID_BYTES = 16


@dataclass(eq=False)
class Table:
    symbol: str
    data: Array  # flat
    note: str
    is_built_in: bool  # kernels name it themselves, so it cannot go into a blob
    reads: int = 0  # of each element, in one inference
    section: str | None = None

    @property
    def c_type(self) -> str:
        return C_TYPES[self.data.dtype]

    @property
    def declaration(self) -> str:
        return f"const {self.c_type} {self.symbol}[{self.data.size}]"


@dataclass(frozen=True)
class Blob:
    """It starts with a hash of the rest, which tells it from another model's."""

    contents: bytes
    offsets: dict[Table, int]

    @property
    def id(self) -> bytes:
        return self.contents[:_ID_BYTES]


def _joined(tables: Sequence[Table], start: int, alignment: int) -> tuple[bytes, dict[Table, int]]:
    parts: list[bytes | memoryview] = []
    offsets, end = {}, start
    for table in tables:
        offsets[table] = round_up(end, alignment)
        parts += [bytes(offsets[table] - end), table.data.data]
        end = offsets[table] + table.data.nbytes
    return b"".join(parts), offsets


class ConstantPool:
    """Tables with equal contents are stored once."""

    def __init__(self, prefix: str, alignment: int, max_source_bytes: int = MAX_SOURCE_BYTES) -> None:
        self._prefix = prefix
        self._alignment = alignment
        self._max_source_bytes = max_source_bytes
        self._tables: dict[tuple[str, bytes, bool], Table] = {}
        self.blob: Blob | None = None

    def add(self, stem: str, array: Array, note: str, reads: int = 1, is_built_in: bool = False) -> str:
        flat = np.ascontiguousarray(array if array.size else np.zeros(1, array.dtype)).reshape(
            -1
        )  # C has no empty array
        flat = flat.view(code_type(flat.dtype))
        key = flat.dtype.str, hashlib.sha256(flat.data).digest(), is_built_in
        if key not in self._tables:
            self._tables[key] = Table(f"{self._prefix}_{stem}_{len(self._tables) + 1}", flat, note, is_built_in)
        self._tables[key].reads += reads
        return self._tables[key].symbol

    @property
    def tables(self) -> list[Table]:
        return list(self._tables.values())

    @property
    def linked(self) -> list[Table]:
        return [table for table in self.tables if not (self.blob and table in self.blob.offsets)]

    @property
    def nbytes(self) -> int:
        return sum(table.data.nbytes for table in self.tables)

    def move_to_blob(self) -> None:
        contents, offsets = _joined(
            [table for table in self.tables if not table.is_built_in], _ID_BYTES, self._alignment
        )
        self.blob = Blob(hashlib.sha256(contents).digest()[:_ID_BYTES] + contents, offsets)

    def spread_over(self, memories: Sequence[Memory]) -> dict[str, int]:
        """The most read tables go to the first memory that has room. Returns the bytes in each."""
        used = dict.fromkeys((memory.name for memory in memories), 0)
        for table in sorted(self.linked, key=lambda table: -table.reads) if memories else ():
            nbytes = round_up(table.data.nbytes, self._alignment)
            memory = next((memory for memory in memories if used[memory.name] + nbytes <= memory.size), None)
            if memory is None:
                raise ConstraintError(f"no read-only memory has room for the {nbytes:,} bytes of {table.note}")
            table.section = memory.section
            used[memory.name] += nbytes
        return used

    def definitions(self, file_macro: str) -> tuple[str, bytes]:
        """C that defines the linked tables, and the contents of the file that `file_macro` must name, if any."""
        embeds = sum(table.data.nbytes for table in self.linked) > self._max_source_bytes and not self.blob
        contents, offsets = _joined([t for t in self.linked if embeds and t.data.nbytes > _ALWAYS_SOURCE_BYTES], 0, 8)
        lines: list[str] = []
        for table in self.linked:
            lines += ["", f"/* {table.note} */"]
            if table in offsets:
                section = table.section or f".rodata.{table.symbol}"
                where = f'"{section}", {file_macro}, {offsets[table]}'
                lines.append(f"ALOHAC_EMBED({table.symbol}, {where}, {table.data.nbytes});")
            else:
                attributes = f"ALOHAC_ALIGNED({max(self._alignment, table.data.itemsize)})"
                attributes += f' ALOHAC_SECTION("{table.section}")' if table.section else ""
                lines += [f"{attributes} {table.declaration} = {{", *_initialisers(table.data), "};"]
        return "\n".join(lines), contents


def _initialisers(data: Array) -> Iterator[str]:
    values = data.tolist()
    if data.dtype == F32 and np.isfinite(data).all():
        texts = [f"{value:.8e}f" if value else "0" for value in values]  # nine digits pin a float down
    elif data.dtype.kind in "iu" and data.itemsize < 4:
        texts = list(map(str, values))
    else:
        texts = [number(value, data.dtype) for value in values]
    per_line = 112 // (max(map(len, texts)) + 2)
    for start in range(0, len(texts), per_line):
        yield f"    {', '.join(texts[start : start + per_line])},"
