"""Samples for a model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from alohac.ir.errors import InputError
from alohac.ir.text.weights import load_arrays
from alohac.ir.types import Array, TensorType
from alohac.native import cast_input


@dataclass(frozen=True)
class Dataset:
    inputs: dict[str, TensorType]
    arrays: Sequence[Array]
    labels: Array | None = None

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __iter__(self) -> Iterator[list[Array]]:
        for index in range(len(self)):
            yield [
                cast_input(array[index, ...], tensor.dtype, f"input {name!r}").reshape(tensor.shape)
                for (name, tensor), array in zip(self.inputs.items(), self.arrays, strict=True)
            ]


def load_data(path: Path, inputs: dict[str, TensorType]) -> Dataset:
    stored = load_arrays(path)
    arrays = []
    for name, tensor in inputs.items():
        array = stored.get(name, stored.get("x") if len(inputs) == 1 else None)
        if array is None:
            raise InputError(f"{path} has no array for the input {name!r}; it holds {', '.join(stored)}")
        if tensor.shape not in (array.shape[1:], (1, *array.shape[1:])) or not array.size:
            raise InputError(f"{path}: samples of {name!r} must be {list(tensor.shape)}, not {list(array.shape[1:])}")
        arrays.append(array)
    return Dataset(inputs, arrays, None if "y" in inputs else stored.get("y"))
