"""NumPy arrays as samples. Files are streamed, and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
from numpy.lib import format as npy

from alohac.data.dataset import Dataset, Input
from alohac.data.description import Description
from alohac.ir.errors import InputError
from alohac.ir.types import Array, Ints

Opener: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]


class _Samples(Protocol):
    @property
    def shape(self) -> Ints: ...

    def whole(self) -> Array: ...

    def read(self, indices: Sequence[int]) -> Iterator[Array]: ...


class _InMemory:
    def __init__(self, values: Any) -> None:
        self._array = np.asarray(values)
        self.shape = self._array.shape

    def whole(self) -> Array:
        return self._array

    def read(self, indices: Sequence[int]) -> Iterator[Array]:
        return (self._array[index, ...] for index in indices)


@contextmanager
def _readable(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{where} is not readable as NumPy arrays of numbers: {error}") from None


class _OnDisk:
    def __init__(self, where: str, opener: Opener) -> None:
        self._where = where
        self._open = opener
        with _readable(where), opener() as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._column_major, self._dtype = read_header(file)
            self._start = file.tell()
        if self._dtype.hasobject:
            raise InputError(f"{where} holds Python objects; save one array of numbers instead")

    def whole(self) -> Array:
        with _readable(self._where), self._open() as file:
            return npy.read_array(file, allow_pickle=False)

    def read(self, indices: Sequence[int]) -> Iterator[Array]:
        if self._column_major:
            yield from _InMemory(self.whole()).read(indices)
            return
        nbytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        with _readable(self._where), self._open() as file:
            for index in indices:
                while (gap := self._start + index * nbytes - file.tell()) and file.read(min(gap, 2**16)):
                    pass  # a compressed file's own seek would read megabytes at a time
                yield np.frombuffer(file.read(nbytes), self._dtype).reshape(self.shape[1:])


def _dataset(
    where: str, stored: Mapping[str, Callable[[], _Samples]], inputs: Sequence[Input], description: Description
) -> Dataset:
    columns = []
    if not any(port.is_state and port.name in stored for port in inputs):
        inputs = [port for port in inputs if not port.is_state] or inputs
    for port in inputs:
        lone = ["x", *stored] if len(stored) == 1 else ["x"]
        name = next((name for name in [port.name, *lone * (len(inputs) == 1)] if name in stored), None)
        if name is None:
            raise InputError(
                f"{where} has no array for the input {port.name!r}; it holds: {', '.join(stored) or 'nothing'}"
            )
        columns.append(column := stored[name]())
        if not column.shape:
            raise InputError(f"{where}: the first axis of {name!r} must count the samples")
        if column.shape[0]:
            port.check_shape(column.shape[1:], where)
    counts = {port.name: column.shape[0] for port, column in zip(inputs, columns, strict=True)}
    if len(set(counts.values())) > 1:
        raise InputError(f"{where}: the inputs have different numbers of samples: {counts}")
    labels = stored["y"]().whole() if "y" in stored and "y" not in counts and len(stored) > 1 else None
    return Dataset(where, inputs, [column.read for column in columns], columns[0].shape[0], labels, description)


def from_memory(values: Any, inputs: Sequence[Input]) -> Dataset:
    named = values if isinstance(values, Mapping) else {"x": values}
    stored = {name: partial(_InMemory, array) for name, array in named.items()}
    with _readable("the data"):
        return _dataset("the data", stored, inputs, Description(path=""))


def load_array(path: Path) -> Array:
    return _OnDisk(str(path), lambda: path.open("rb")).whole()


def from_array_file(path: Path, port: Input, description: Description) -> Dataset:
    return _dataset(str(path), {"x": partial(_OnDisk, str(path), lambda: path.open("rb"))}, [port], description)


def from_archive(path: Path, inputs: Sequence[Input], description: Description) -> Dataset:
    @contextmanager
    def member(name: str) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(name) as file:
            yield file

    with _readable(str(path)), zipfile.ZipFile(path) as archive:
        stored = {
            name.removesuffix(".npy"): partial(_OnDisk, str(path), partial(member, name)) for name in archive.namelist()
        }
    return _dataset(str(path), stored, inputs, description)
