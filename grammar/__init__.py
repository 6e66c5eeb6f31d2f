"""Lark grammars."""

from functools import cache
from importlib.resources import files

from lark import Lark


@cache
def parser(name: str) -> Lark:
    """The LALR parser for `name`.lark."""
    text = files(__name__).joinpath(f"{name}.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", maybe_placeholders=True)
