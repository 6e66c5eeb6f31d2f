"""Reads the YAML and JSON files that users write, into checked records."""

import json
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from alohac.ir.errors import InputError

MAX_DOCUMENT_CHARACTERS = 1_000_000
_MAX_LISTED_ERRORS = 10

RecordT = TypeVar("RecordT", bound=pydantic.BaseModel)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both libraries would silently keep the last of two equal keys."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(str(key.value), value) for key, value in node.value])
        return super().construct_mapping(node, deep)


def parse_document(record: type[RecordT], text: str, source: str) -> RecordT:
    return checked_record(record, parse_fields(text, source), source)


def parse_fields(text: str, source: str) -> dict[str, Any]:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise InputError(f"{source} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters")
    try:
        is_json = text.lstrip().startswith("{")  # JSON may be indented with tabs, which YAML forbids
        contents = json.loads(text, object_pairs_hook=_unique) if is_json else yaml.load(text, _Loader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{source}: {problem}") from None
    if not isinstance(contents, dict):
        raise InputError(f"{source} must hold a mapping of keys to values")
    return contents


def checked_record(record: type[RecordT], fields: dict[str, Any], source: str) -> RecordT:
    try:
        return record.model_validate(fields)
    except pydantic.ValidationError as error:
        problems = [_describe(problem) for problem in error.errors()]
        if len(problems) > _MAX_LISTED_ERRORS:
            problems[_MAX_LISTED_ERRORS:] = [f"and {len(problems) - _MAX_LISTED_ERRORS} more"]
        raise InputError("\n  ".join([f"{source}:", *problems])) from None


def _describe(problem: Any) -> str:
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    message = "there is no such field" if problem["type"] == "extra_forbidden" else problem["msg"]
    return ": ".join(filter(None, (field, message.removeprefix("Value error, "))))
