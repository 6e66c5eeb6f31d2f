"""Constant tables: C arrays while they are small, and parts of one embedded file when they are large."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.syntax import C_TYPES, number
from alohac.ir.types import F32, Array, round_up

# C compilers read about a megabyte of initialisers a second.
MAX_SOURCE_BYTES = 2 * 2**20
_ALWAYS_SOURCE_BYTES = 256


@dataclass(frozen=True)
class Table:
    symbol: str
    data: Array  # flat
    note: str

    @property
    def declaration(self) -> str:
        return f"const {C_TYPES[self.data.dtype]} {self.symbol}[{self.data.size}]"


class ConstantPool:
    """Tables with equal contents are stored once."""

    def __init__(self, prefix: str, alignment: int, max_source_bytes: int = MAX_SOURCE_BYTES) -> None:
        self._prefix = prefix
        self._alignment = alignment
        self._max_source_bytes = max_source_bytes
        self._tables: dict[tuple[str, bytes], Table] = {}

    def add(self, stem: str, array: Array, note: str) -> str:
        flat = np.ascontiguousarray(array).reshape(-1)
        key = flat.dtype.str, hashlib.sha256(flat.data).digest()
        if key not in self._tables:
            self._tables[key] = Table(f"{self._prefix}_{stem}_{len(self._tables) + 1}", flat, note)
        return self._tables[key].symbol

    @property
    def tables(self) -> list[Table]:
        return list(self._tables.values())

    @property
    def nbytes(self) -> int:
        return sum(table.data.nbytes for table in self.tables)

    def definitions(self, file_macro: str) -> tuple[str, bytes]:
        """C that defines every table, and the contents of the file that `file_macro` must name, if any."""
        embeds = self.nbytes > self._max_source_bytes
        lines: list[str] = []
        parts: list[bytes | memoryview] = []
        offset = 0
        for table in self.tables:
            lines += ["", f"/* {table.note} */"]
            if embeds and table.data.nbytes > _ALWAYS_SOURCE_BYTES:
                lines.append(f"ALOHAC_EMBED({table.symbol}, {file_macro}, {offset}, {table.data.nbytes});")
                padded = round_up(table.data.nbytes, 8)
                parts += [table.data.data, bytes(padded - table.data.nbytes)]
                offset += padded
            else:
                aligned = f"ALOHAC_ALIGNED({max(self._alignment, table.data.itemsize)})"
                lines += [f"{aligned} {table.declaration} = {{", *_initialisers(table.data), "};"]
        return "\n".join(lines), b"".join(parts)


def _initialisers(data: Array) -> Iterator[str]:
    values = data.tolist()
    if data.dtype == F32 and math.isfinite(data.sum(dtype=np.float64)):
        texts = [f"{value:.8e}f" if value else "0" for value in values]  # nine digits pin a float down
    elif data.dtype.kind in "iu" and data.itemsize < 4:
        texts = list(map(str, values))
    else:
        texts = [number(value, data.dtype) for value in values]
    per_line = 112 // (max(map(len, texts)) + 2)
    for start in range(0, len(texts), per_line):
        yield f"    {', '.join(texts[start : start + per_line])},"
