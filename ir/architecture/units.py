"""Quantities such as `800 MHz`. A bare number is refused: files in the field disagree on its unit."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_DECIMAL = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"


def _units(base: str, prefixes: dict[str, float] | dict[str, int]) -> dict[str, float]:
    return {prefix + base: factor for prefix, factor in prefixes.items()}


def _quantity(units: dict[str, float], example: str, whole: bool = False) -> tuple[Any, Any]:
    # Case is forgiven, except where it tells bits from bytes or milli from mega.
    forgiven = {unit.lower(): factor for unit, factor in units.items() if unit[-1] not in "BVW" and "B/" not in unit}

    def parse(text: object) -> float:
        match = re.fullmatch(rf"({_NUMBER})\s*(\S+)", text.strip()) if isinstance(text, str) else None
        factor = match and units.get(match[2], forgiven.get(match[2].lower()))
        if not (match and factor):
            raise ValueError(f"{text!r} must be a number with a unit, such as '{example}' ({', '.join(units)})")
        return round(float(match[1]) * factor) if whole else float(match[1]) * factor

    schema = {"type": "string", "pattern": rf"^{_NUMBER}\s*({'|'.join(units)})$", "examples": [example]}
    return BeforeValidator(parse), WithJsonSchema(schema)


_BYTES = _quantity(_units("B", _DECIMAL | _BINARY), "384 KiB", whole=True)
_HERTZ = _quantity(_units("Hz", _DECIMAL), "800 MHz")
_WATTS = _quantity(_units("W", {"u": 1e-6, "m": 1e-3, "": 1}), "1.5 W")
_VOLTS = _quantity(_units("V", {"m": 1e-3, "": 1}), "0.9 V")
_SECONDS = _quantity(_units("s", {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1}), "2 us")
_JOULES = _quantity(_units("J", {"p": 1e-12, "n": 1e-9}), "5 pJ")
_BANDWIDTH = _quantity(_units("B/s", _DECIMAL | _BINARY), "0.8 GB/s")
_OPERATIONS = _quantity(_units("OPS", _DECIMAL), "160 GOPS")

Bytes = Annotated[int, *_BYTES]
Hertz = Annotated[float, *_HERTZ]
Watts = Annotated[float, *_WATTS]
Volts = Annotated[float, *_VOLTS]
Seconds = Annotated[float, *_SECONDS]
Joules = Annotated[float, *_JOULES]
BytesPerSecond = Annotated[float, *_BANDWIDTH]
OperationsPerSecond = Annotated[float, *_OPERATIONS]
