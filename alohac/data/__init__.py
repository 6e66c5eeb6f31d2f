"""The one reader of samples: arrays, CSV, folders of images or sounds, and descriptions of those."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy.typing as npt

from alohac.data import arrays, media, table
from alohac.data.dataset import Dataset, Input
from alohac.data.description import Description, load_description
from alohac.ir.errors import InputError

__all__ = ["DataSource", "Dataset", "Input", "load_data"]

DataSource: TypeAlias = str | os.PathLike[str] | Mapping[str, npt.ArrayLike] | npt.ArrayLike


def load_data(source: DataSource, inputs: Sequence[Input]) -> Dataset:
    """From a path, or from arrays in memory. Samples are read when they are used."""
    if not inputs:
        raise InputError("the model has no input to give samples to")
    if not isinstance(source, str | os.PathLike):
        return arrays.from_memory(source, inputs)
    path, description = Path(source), Description(path="")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        description = load_description(path)
        path = path.parent / description.path.replace("\\", "/")
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return arrays.from_archive(path, inputs, description)
    inputs = [port for port in inputs if not port.is_state] or inputs
    if len(inputs) > 1:
        raise InputError(f"the model has {len(inputs)} inputs, so its samples must be an .npz file, not {path}")
    if path.is_dir() or suffix in media.SUFFIXES:
        return media.from_files(path, inputs[0], description)
    if suffix == ".npy":
        return arrays.from_array_file(path, inputs[0], description)
    if suffix in (".csv", ".tsv", ".txt"):
        return table.from_table(path, inputs[0], description)
    raise InputError(f"{path} is not data: give an .npz, .npy, .csv or .yaml file, or a folder of images or WAV files")
