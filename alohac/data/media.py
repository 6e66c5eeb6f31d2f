"""Images and WAV files as samples. In a folder, each subfolder is a class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from alohac.data.dataset import Dataset, Input, class_numbers
from alohac.data.description import Description
from alohac.ir.errors import InputError
from alohac.ir.types import I16, Array

_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SUFFIXES = (*_IMAGES, ".wav")
_MODES = {1: "L", 3: "RGB"}


def from_files(path: Path, port: Input, description: Description) -> Dataset:
    found = (
        {file: file.relative_to(path).parts for file in sorted(path.rglob("*"))}
        if path.is_dir()
        else {path: (path.name,)}
    )
    files = [
        file
        for file, parts in found.items()
        if file.suffix.lower() in SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in parts)
    ]
    if not files:
        raise InputError(f"{path} holds no images or WAV files")
    if len({file.suffix.lower() == ".wav" for file in files}) > 1:
        raise InputError(f"{path} holds both images and WAV files")
    labels = None
    if all(len(found[file]) > 1 for file in files):
        labels = class_numbers([found[file][0] for file in files], description, str(path))
    load = _Sounds(port, description).load if files[0].suffix.lower() == ".wav" else _Images(port, description).load

    def read(indices: Sequence[int]) -> Iterator[Array]:
        return (load(files[index]) for index in indices)

    return Dataset(str(path), [port], [read], len(files), labels, description)


class _Images:
    """Pixels keep their stored values, such as 0 to 255."""

    def __init__(self, port: Input, description: Description) -> None:
        shape = port.type.shape
        while len(shape) > 3 and shape[0] == 1:
            shape = shape[1:]
        shape = (1, *shape) if len(shape) == 2 else shape
        fitting = [layout for layout, axis in (("chw", 0), ("hwc", -1)) if len(shape) == 3 and shape[axis] in _MODES]
        fitting = [layout for layout in fitting if description.layout in (None, layout)]
        if len(fitting) != 1:
            problem = "could be chw or hwc; set layout in a description" if fitting else "is not one image"
            raise InputError(f"input {port.name!r}, {list(port.type.shape)}, {problem}")
        self._planar = fitting == ["chw"]
        self._channels, height, width = shape if self._planar else (shape[2], *shape[:2])
        self._size = width, height
        self._description = description

    def load(self, path: Path) -> Array:
        from PIL import Image, ImageOps

        try:
            with Image.open(path) as stored:
                image = ImageOps.exif_transpose(stored)
                if image.mode[0] in "IF" and self._channels != 1:
                    raise InputError(f"{path} is a deep grey image, but the model takes colour")
                image = image.convert("F" if image.mode[0] in "IF" else _MODES[self._channels])
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} is not a readable image: {error}") from None
        if self._description.resize == "crop":
            image = ImageOps.fit(image, self._size, Image.Resampling.BILINEAR)
        elif self._description.resize == "stretch":
            image = image.resize(self._size, Image.Resampling.BILINEAR)
        elif image.size != self._size:
            sizes = "{}x{} pixels, but the model takes {}x{}".format(*image.size, *self._size)
            raise InputError(f"{path} has {sizes}; describe the folder in a YAML file with `resize: stretch` or `crop`")
        pixels = np.atleast_3d(np.asarray(image))
        if self._description.channels == "bgr":
            pixels = pixels[..., ::-1]
        return pixels.transpose(2, 0, 1) if self._planar else pixels


class _Sounds:
    """Samples run from -1 to 1, unless the input takes plain 16-bit integers."""

    def __init__(self, port: Input, description: Description) -> None:
        self._port = port
        self._sizes = [size for size in port.type.shape if size != 1] or [1]
        self._rate = description.sample_rate
        self._fits = description.resize == "crop"

    def load(self, path: Path) -> Array:
        import soundfile

        raw = self._port.type.dtype == I16 and not self._port.format
        try:
            frames, rate = soundfile.read(path, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise InputError(f"{path} is not a readable WAV file: {error}") from None
        if raw:
            frames = np.clip(np.rint(frames * 32768), -32768, 32767)
        self._rate = self._rate or rate
        if rate != self._rate:
            raise InputError(f"{path} is sampled at {rate} Hz, but the set at {self._rate} Hz; resample it")
        length, channels = max(self._sizes), frames.shape[1]
        if length * channels != self._port.type.size:
            raise InputError(
                f"{path} has {channels} channel(s) of sound, which do not fit {list(self._port.type.shape)}"
            )
        if len(frames) != length and not self._fits:
            advice = "describe the folder in a YAML file with `resize: crop` to cut or pad it"
            raise InputError(f"{path} has {len(frames)} frames, but the model takes {length}; {advice}")
        fitted = np.pad(frames[:length], [(0, max(0, length - len(frames))), (0, 0)])
        return fitted if self._sizes[0] == length else fitted.T
