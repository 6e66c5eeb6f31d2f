"""Runs a saved project on samples."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from alohac import folder, toolchain
from alohac.data import load_data
from alohac.data.dataset import described_ports
from alohac.ir.types import Array, TensorType, widened


def run_samples(
    project: Path,
    program: str,
    samples: Iterable[Sequence[Array]],
    results: Sequence[TensorType],
    keeps_states: bool = False,
) -> Iterator[list[Array]]:
    """What the runner, or the tracer, writes for each sample."""
    samples_path, results_path, count = project / "samples", project / "results", 0
    with samples_path.open("wb") as file:
        for sample in samples:
            file.write(b"".join([bytes([keeps_states]), *(array.tobytes() for array in sample)]))
            count += 1
    toolchain.start(project, f"start-{program}")
    with results_path.open("rb") as file:
        for _ in range(count):
            yield [np.frombuffer(file.read(tensor.nbytes), tensor.dtype).reshape(tensor.shape) for tensor in results]


def run_project(project: Path, data: Path, output: Path) -> dict[str, Array]:
    """Saves each output under its name, as [samples, *shape]."""
    manifest = folder.read_manifest(project)
    samples = load_data(data, described_ports(manifest, "inputs"))
    folder.check_result_path("-o", output, ".npz", [Path(samples.source)])
    names, types = zip(*((port.name, port.type) for port in described_ports(manifest, "outputs")), strict=True)
    with toolchain.built_copy(project, "obj/runner") as copy:
        results = list(run_samples(copy, "runner", samples, types, len(samples.inputs) < len(manifest["inputs"])))
    stacked = {
        name: _storable(np.stack(arrays)) for name, arrays in zip(names, zip(*results, strict=True), strict=True)
    }
    _save_arrays(stacked, output)
    return stacked


def _storable(array: Array) -> Array:
    """Of the types that are only stored, NumPy's files know float16 alone."""
    return array if array.dtype == np.float16 else widened(array)


def _save_arrays(arrays: dict[str, Array], path: Path) -> None:
    """As `numpy.savez`, which cannot take the names `file` and `allow_pickle`."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    folder.write_atomically(path, contents.getvalue())
