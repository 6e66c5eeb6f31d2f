"""Reads architecture files, in YAML or JSON."""

import json
from pathlib import Path

from alohac.ir.architecture.aloha import from_aloha, is_aloha_dialect
from alohac.ir.architecture.model import Architecture
from alohac.ir.documents import checked_record, parse_fields, read_text
from alohac.ir.errors import InputError


def load_architecture(path: Path) -> Architecture:
    return parse_architecture(read_text(path), str(path))


def parse_architecture(text: str, source: str, usual: Architecture | None = None) -> Architecture:
    """ALOHA's own files cannot give an engine's parameters and memories, so they take those of the `usual` chip."""
    fields = parse_fields(text, source)
    if not is_aloha_dialect(fields):
        return checked_record(Architecture, fields, source)
    try:
        converted = from_aloha(fields)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    chip = checked_record(Architecture, converted, source)
    if not (usual and usual.accelerators):
        return chip
    sizes = {"parameters": usual.accelerators[0].parameters}
    cores = [core.model_copy(update=sizes) if core in chip.accelerators else core for core in chip.cores]
    return chip.model_copy(update={"cores": cores, "memories": usual.memories})


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Architecture.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
