"""Reads architecture files, in YAML or JSON."""

import json
from pathlib import Path

from alohac.ir.architecture.aloha import from_aloha, is_aloha_dialect
from alohac.ir.architecture.model import Architecture
from alohac.ir.documents import parse_document, read_text


def load_architecture(path: Path) -> Architecture:
    return parse_architecture(read_text(path), str(path))


def parse_architecture(text: str, source: str) -> Architecture:
    return parse_document(
        Architecture, text, source, lambda fields: from_aloha(fields) if is_aloha_dialect(fields) else fields
    )


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Architecture.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
