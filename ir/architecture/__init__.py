"""The description of a chip: cores, their operators, memories and connections."""

from alohac.ir.architecture.loader import json_schema, load_architecture, parse_architecture
from alohac.ir.architecture.model import Architecture, Core, Memory

__all__ = ["Architecture", "Core", "Memory", "json_schema", "load_architecture", "parse_architecture"]
