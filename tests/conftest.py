import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already use every core
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import pytest
from models import small_cnn

from alohac.cli import main

SLOW_TARGETS = ("x86-avx512", "cortex-m55", "cortex-a9", "aarch64", "aarch64-dotprod", "riscv64")


def pytest_collection_modifyitems(items):
    """Everyday runs have one seed, and one processor each of scalar C, vectors and microcontrollers."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if given.get("seed") or given.get("target") in SLOW_TARGETS:
            item.add_marker("slow")


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def cnn_file(tmp_path):
    onnx.save(small_cnn(), path := tmp_path / "cnn.onnx")
    return path
