"""The description of a chip: cores, their operators, memories and connections."""

from alohac.ir.architecture.loader import json_schema, load_architecture, parse_architecture
from alohac.ir.architecture.model import Architecture, Core, Memory, group_of

__all__ = ["Architecture", "Core", "Memory", "group_of", "json_schema", "load_architecture", "parse_architecture"]
