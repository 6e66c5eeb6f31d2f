"""Samples, checked and converted one at a time as they are read."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from alohac.data.description import Description
from alohac.ir.errors import InputError
from alohac.ir.formats import Format
from alohac.ir.graph import Port
from alohac.ir.types import F32, Array, Ints, TensorType, computed_as, widened

_NUMBER = r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?"

Reader: TypeAlias = Callable[[Sequence[int]], Iterator[Array]]  # of the samples at ascending indices


@dataclass(frozen=True)
class Input:
    name: str
    type: TensorType
    format: Format | None = None  # into which real numbers are rounded, where the model itself takes floats
    is_state: bool = False  # then data may leave it out
    takes_nan: bool = False  # as a missing value

    @classmethod
    def of(cls, port: Port) -> "Input":
        return cls(port.name, port.value.type, port.format if port.converted else None)

    def converted(self, array: Array) -> Array:
        """A quantized input takes its own integers as they are, and any other type as real numbers."""
        dtype = self.type.dtype
        if array.dtype == dtype:
            return array
        if (array := widened(array)).dtype.kind not in "biuf":
            raise InputError(f"input {self.name!r} takes numbers, not {array.dtype}")
        if self.format:
            return self.format.quantize(array)
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(dtype)
        if computed_as(dtype).kind != "f" and (lost := array[widened(result) != array]).size:
            raise InputError(f"input {self.name!r} takes {dtype}, which cannot hold {lost.flat[0]}")
        return result

    def check_shape(self, shape: Ints, where: str) -> None:
        """Axes of size 1 may be left out or added."""
        given, wanted = (tuple(size for size in sizes if size != 1) for sizes in (shape, self.type.shape))
        if given == wanted:
            return
        hint = ""
        if len(given) == 3 and wanted in ((given[2], *given[:2]), (*given[1:], given[0])):
            orders = ("last", "first") if wanted == (given[2], *given[:2]) else ("first", "last")
            hint = "; they look channels-{}, but the model takes channels-{}, so transpose them".format(*orders)
        elif given == wanted[1:]:
            hint = "; the first axis must count the samples"
        shapes = f"{list(shape)}, but input {self.name!r} is {list(self.type.shape)}"
        raise InputError(f"{where}: the samples have the shape {shapes}{hint}")


def described_ports(manifest: Mapping[str, Any], side: str) -> list[Input]:
    """The `inputs` or the `outputs` of a manifest."""
    ports, states = [], {port.get("updates") for port in manifest["outputs"]}
    for port in manifest[side]:
        dtype = np.dtype(port["dtype"])
        number_format = Format.whole(dtype, port["scale"], port["zero_point"]) if port.get("converted") else None
        ports.append(
            Input(
                port["name"],
                TensorType(tuple(port["shape"]), dtype),
                number_format,
                port["name"] in states,
                manifest.get("takes_nan", False),
            )
        )
    return ports


def class_numbers(names: Sequence[str], description: Description, where: str) -> Array:
    """By the description's list, else as numbers if they all are, else in alphabetical order."""
    whole = {name: int(float(name)) for name in set(names) if re.fullmatch(_NUMBER, name) and float(name).is_integer()}
    if description.classes is None and whole:
        if others := set(names).difference(whole):
            raise InputError(
                f"{where}: the label {min(others)!r} is not a whole number like the rest; mend it, or list the classes"
            )
        return np.array([whole[name] for name in names])
    numbers = {name: number for number, name in enumerate(description.classes or sorted(set(names)))}
    if unknown := set(names).difference(numbers):
        raise InputError(f"{where}: the class {min(unknown)!r} is not in the description's classes")
    return np.array([numbers[name] for name in names])


@dataclass(frozen=True)
class Dataset:
    source: str
    inputs: Sequence[Input]
    readers: Sequence[Reader]
    count: int
    labels: Array | None
    description: Description

    def __post_init__(self) -> None:
        if not self.count:
            raise InputError(f"{self.source} holds no samples")
        if self.labels is not None and (not self.labels.ndim or len(self.labels) != self.count):
            raise InputError(f"{self.source} has {self.count} samples, but labels of shape {list(self.labels.shape)}")

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[Array]]:
        return self.select(range(self.count))

    def select(self, indices: Sequence[int]) -> Iterator[list[Array]]:
        for index, *arrays in zip(indices, *(read(indices) for read in self.readers), strict=True):
            try:
                sample = list(map(self._prepared, self.inputs, arrays))
            except InputError as error:
                raise InputError(f"{self.source}, sample {index}: {error}") from None
            yield sample

    def _prepared(self, port: Input, array: Array) -> Array:
        array = array.reshape(port.type.shape)
        if self.description.normalizes:
            mean, std = (self._per_channel(port, values) for values in (self.description.mean, self.description.std))
            array = (array.astype(F32) / np.float32(self.description.divide) - mean) / std
        result = np.asarray(port.converted(array))
        for values in (values for values in map(widened, (array, result)) if values.dtype.kind == "f"):
            if (faults := values[np.isinf(values) if port.takes_nan else ~np.isfinite(values)]).size:
                raise InputError(f"input {port.name!r} holds {'NaN' if np.isnan(faults[0]) else 'an infinite value'}")
        return result

    def _per_channel(self, port: Input, values: list[float]) -> Array:
        if len(values) == 1:
            return np.array(values[0], F32)
        shape = port.type.shape
        axes = {"chw": {len(shape) - 3}, "hwc": {len(shape) - 1}, None: set(range(len(shape)))}[self.description.layout]
        fitting = [axis for axis in axes if axis >= 0 and shape[axis] == len(values)]
        if len(fitting) != 1:
            problem = "several axes; set layout to chw or hwc" if fitting else "no axis"
            raise InputError(f"a mean or std of {len(values)} values fits, in {list(shape)}, {problem}")
        return np.array(values, F32).reshape(-1, *[1] * (len(shape) - 1 - fitting[0]))
