"""Reads the NAME=VALUE options of the command line."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from alohac.ir.errors import InputError

_TRUTH = {"true": True, "false": False}


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,10}([xX,][0-9]{1,10})*", text):
        raise ValueError
    return tuple(map(int, re.findall("[0-9]+", text)))


def _number(word: str) -> float:
    return _TRUTH[word] if word in _TRUTH else int(word) if re.fullmatch("[-+]?[0-9]+", word) else float(word)


def _value(text: str) -> object:
    if not text.lower().endswith(".npy"):
        return [_number(word.strip()) for word in text.lower().strip("[]").split(",")]
    from alohac.data.arrays import load_array

    return load_array(Path(text))


_FORMS: dict[str, tuple[Callable[[str], object], str]] = {
    "shape": (_shape, "input=1x3x224x224"),
    "fix": (_value, "rate=16000, sizes=4,8, flag=true or table=values.npy"),
    "state": (str, "h_in=h_out"),
}


def _assignments(flag: str, arguments: Sequence[str]) -> dict[str, object]:
    (read, example), found = _FORMS[flag], {}
    for argument in arguments:
        name, _, text = argument.rpartition("=")
        if name in found:
            raise InputError(f"--{flag} names {name!r} twice")
        try:
            if not (name and text):
                raise ValueError
            found[name] = read(text)
        except ValueError:
            raise InputError(f"--{flag} {argument!r} must look like {example}") from None
    return found


def interface_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that make an `Interface`."""
    named = {flag: _assignments(flag, arguments[flag] or ()) for flag in _FORMS}
    return named if arguments["max_rounds"] is None else named | {"max_rounds": arguments["max_rounds"]}
