"""The side file of IR text: arrays under a hash of their contents, shared by every `.air` in a folder."""

import hashlib
import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.graph import Value
from alohac.ir.types import Array, TensorType, code_type

FILE_NAME = "air-weights.npz"


class WeightStore:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._keys: dict[Value, str] = {}

    def add(self, value: Value) -> str:
        if value not in self._keys:
            flat = np.ascontiguousarray(value.array).reshape(-1).view(code_type(value.dtype))
            digest = hashlib.sha256(flat.dtype.str.encode())
            digest.update(flat.data)
            self._keys[value] = key = digest.hexdigest()[:16]
            self.arrays[key] = flat
        return self._keys[value]

    def get(self, key: str, tensor: TensorType) -> Array:
        array = self.arrays.get(key)
        if array is None:
            raise InputError(f"@{key} is not in {FILE_NAME}, which must lie beside the text")
        if (array.dtype, array.size) != (code_type(tensor.dtype), tensor.size):
            raise InputError(f"@{key} holds {TensorType.of(array)}, not {tensor}")
        return array.view(tensor.dtype).reshape(tensor.shape)

    @classmethod
    def load(cls, folder: Path) -> "WeightStore":
        """The store in `folder`; empty if there is none."""
        store, path = cls(), folder / FILE_NAME
        if path.exists():
            store.arrays = load_arrays(path)
        return store

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **self.arrays)
        return file.getvalue()


def load_arrays(path: Path) -> dict[str, Array]:
    """Every array of an `.npz` file. Pickled objects are refused."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file of numeric arrays: {error}") from None
