"""CSV files as samples: one to a row, flattened in row-major order."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from alohac.data.dataset import Dataset, Input, class_numbers
from alohac.data.description import Description
from alohac.ir.errors import InputError
from alohac.ir.types import Array

_SEPARATORS = "\t;|, "
_LABEL_NAMES = ("label", "labels", "class", "target")
_INDEX_NAMES = ("", "id", "index", "unnamed: 0")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,][0-9]{3})+")
_MAX_LEADING_ROWS = 30


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not empty or a comment, which a spreadsheet's #N/A is not."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not re.match(r"#(\s|#|$)", cells[0]):
                    yield reader.line_num, cells
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: {error}") from None


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _numbers_in(cells: Sequence[str]) -> int:
    count = 0
    for cell in cells:
        try:
            _number(cell)
        except ValueError:
            continue
        count += 1
    return count


def _separator(path: Path) -> str:
    """The first that divides the rows into numbers. A comma comes late, because it may be a decimal mark."""
    for separator in _SEPARATORS:
        try:
            rows = list(itertools.islice(_rows(path, separator), _MAX_LEADING_ROWS))
        except InputError:
            continue  # a long row exceeds the limit of one cell when its separator is another
        if any(len(cells) > 1 and _numbers_in(cells) for _, cells in rows[len(rows) // 2 :]):
            return separator
    return ","


def _counts_up(cells: Sequence[str]) -> bool:
    """As the names that pandas gives to unnamed columns do."""
    digits = [cell for cell in cells if _numbers_in([cell])]
    return len(digits) > 2 and digits in ([str(n + start) for n in range(len(digits))] for start in (0, 1))


class _Table:
    def __init__(self, path: Path, port: Input, description: Description) -> None:
        self._path = path
        self._separator = _separator(path)
        self._grouping = {".": ",", ",": ".", None: ""}[description.decimal_mark]
        self._first_line, self._width, header = self._find_start(description.header, port.type.size)
        names = [name.lower() for name in header]
        self.label = self._label_column(description.label_column, names, port.type.size)
        self._columns = [column for column in range(self._width) if column != self.label]
        if len(self._columns) > port.type.size and names:
            self._columns = [column for column in self._columns if names[column] not in _INDEX_NAMES]
        if self._width and len(self._columns) != port.type.size:
            advice = "; if one is the label, name it `label` or give label_column in a description"
            sizes = (
                f"{len(self._columns)} values, but input {port.name!r}, {list(port.type.shape)}, takes {port.type.size}"
            )
            raise InputError(f"{path}: a row has {sizes}{advice * (len(self._columns) == port.type.size + 1)}")

    def _find_start(self, has_header: bool | None, size: int) -> tuple[int, int, list[str]]:
        """The line and the width of the first row of data, and the header above it, if any."""
        above: list[str] = []
        for line, cells in itertools.islice(_rows(self._path, self._separator), _MAX_LEADING_ROWS):
            numbers = _numbers_in(cells)
            is_data = numbers == len(cells) or (
                2 * numbers >= min(size, len(cells)) and (numbers > 1 or len(cells) >= size)
            )
            if is_data and len(above) != len(cells) and has_header is not False:
                if has_header or (numbers < len(cells) and _counts_up(cells)):
                    is_data = False
                elif _counts_up(cells):
                    raise InputError(
                        f"{self._path}:{line} could be a header or a sample; set `header` in a description"
                    )
            if is_data:
                return line, len(cells), above if len(above) == len(cells) else []
            above = above if len(above) == len(cells) > 1 else cells  # a row of units may follow the names
        return 2**62, 0, []

    def _label_column(self, given: int | str | None, names: list[str], size: int) -> int | None:
        if given is None:
            # Beside an x, a y is an axis.
            named = [
                names.index(name)
                for name in (*_LABEL_NAMES, *["y"] * ("x" not in names and self._width > size))
                if name in names
            ]
            return named[0] if named else None
        if isinstance(given, int) and given <= self._width:
            return given - 1
        if str(given).lower() not in names:
            raise InputError(f"{self._path} has no column {given!r}")
        return names.index(str(given).lower())

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in _rows(self._path, self._separator):
            if line >= self._first_line:
                if len(cells) != self._width:
                    raise InputError(
                        f"{self._path}:{line} has {len(cells)} cells, but line {self._first_line} has {self._width}"
                    )
                yield line, cells

    def survey(self) -> list[str]:
        """Each row's label, or nothing for each; and a check that no point or comma could group thousands."""
        labels: list[str] = []
        marked: dict[str, tuple[int, str]] = {}
        has_whole = has_fraction = False
        for line, cells in self.rows():
            for cell in () if self._grouping else (cells[column] for column in self._columns):
                mark = "," if "," in cell else "." if "." in cell else ""
                if mark and mark not in marked:
                    marked[mark] = line, cell
                has_whole |= not mark
                has_fraction = has_fraction or bool(mark and not _GROUPED.fullmatch(cell))
            labels.append("" if self.label is None else cells[self.label])
        suspect = marked.get(",") or (marked.get(".") if self._separator == ";" else None)
        if suspect and (len(marked) > 1 or self._separator == "," or (has_whole and not has_fraction)):
            advice = "remove the grouping, or set decimal_mark in a description"
            raise InputError(f"{self._path}:{suspect[0]}: {suspect[1]!r} could be a fraction or thousands; {advice}")
        return labels

    def read(self, indices: Sequence[int]) -> Iterator[Array]:
        wanted = set(indices)
        for index, (line, cells) in enumerate(self.rows()):
            if index in wanted:
                try:
                    yield np.array([_number(cells[column].replace(self._grouping, "")) for column in self._columns])
                except ValueError:
                    column = next(column for column in self._columns if not _numbers_in([cells[column]]))
                    raise InputError(
                        f"{self._path}:{line}: column {column + 1}, {cells[column]!r}, is not a number"
                    ) from None


def from_table(path: Path, port: Input, description: Description) -> Dataset:
    table = _Table(path, port, description)
    names = table.survey()
    labels = None if table.label is None else class_numbers(names, description, str(path))
    return Dataset(str(path), [port], [table.read], len(names), labels, description)
