import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["grammar", "runtime_c", "ir", "passes", "backends"]


def imported_parts(path):
    """What follows `alohac.` in each import of a file."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{prefix}{alias.name}.".split(".") for alias in node.names]
            yield from (parts[1] for parts in names if parts[0] == "alohac")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_before_it(layer):
    allowed, files = LAYERS[: LAYERS.index(layer) + 1], list((ROOT / layer).rglob("*.py"))
    assert files
    assert [(path.name, part) for path in files for part in imported_parts(path) if part not in allowed] == []
