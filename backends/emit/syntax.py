"""How types, numbers and users' text are spelled in C."""

import json
import math
import re
from typing import Literal

from alohac.ir.graph import Node
from alohac.ir.storage import E8M0, STORAGE
from alohac.ir.types import BOOL, DTYPES, F32, F64, DType, unsigned

C_TYPES: dict[DType, str] = {
    **{dtype: f"{dtype.name}_t" for dtype in DTYPES.values() if dtype.kind in "iu"},
    BOOL: "bool",
    F32: "float",
    F64: "double",
    **{dtype: f"{unsigned(dtype).name}_t" for dtype in STORAGE},
}
_MAX_QUOTED = 64


def number(value: float, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.kind == "f":
        if math.isfinite(value):
            return f"{dtype.type(value)!s}{'f' if dtype == F32 else ''}"
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    bits = 8 * dtype.itemsize
    if bits >= 32 and value == -(2 ** (bits - 1)):
        return f"INT{bits}_MIN"  # the digits alone would have a wider type
    return f"{int(value)}{'u' if dtype.kind == 'u' and bits >= 32 else ''}"


def float_conversion(dtype: DType, direction: Literal["encode", "decode"]) -> str:
    """The call of `narrow_floats.h` that converts `{0}`."""
    if (storage := STORAGE[dtype]).dtype == E8M0:
        return "alohac_decode_e8m0({0})"
    exponent = storage.bits - 1 - storage.mantissa
    return f"alohac_{direction}({{0}}, {exponent}, {storage.mantissa}, ALOHAC_{storage.specials})"


def quoted(text: str) -> str:
    """Any text as one short ASCII line that cannot end a comment, start one, or form a trigraph."""
    short = text if len(text) <= _MAX_QUOTED else f"{text[: _MAX_QUOTED // 2]}...{text[-_MAX_QUOTED // 2 :]}"
    return re.sub(r"\*|(?<=\?)\?", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(short))


def step_comment(node: Node) -> str:
    return f"{node.op.name} {quoted(node.label)} -> {node.output.type}"


def identifier_part(text: str) -> str:
    """The letters and digits of `text`, for use after a prefix."""
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:40].rstrip("_")
