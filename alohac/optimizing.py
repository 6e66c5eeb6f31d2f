"""Runs chosen passes: IR in, IR out."""

from collections.abc import Sequence
from pathlib import Path

from alohac import folder
from alohac.ir.errors import InputError
from alohac.ir.module import Module
from alohac.ir.text import weights
from alohac.ir.text.printer import print_module
from alohac.ir.verify import verify
from alohac.passes.pipeline import pipeline, run_passes
from alohac.settings import backend_of, given_options, with_options
from alohac.sources import Shapes, load_source


def optimize(path: Path, names: Sequence[str], target: str | None, shapes: Shapes) -> Module:
    module = with_options(load_source(path, shapes).module, given_options(target=target))
    backend = backend_of(module)
    verify(module, backend)
    known = {step.name: step for step in pipeline(backend)}
    for name in names:
        if name not in known:
            listing = "".join(f"\n  {step.name}: {step.summary}" for step in known.values())
            raise InputError(f"there is no pass {name!r}; the target {backend.name} has:{listing}")
    for _, result in run_passes(module, [known[name] for name in names], backend):
        module = result
    return module


def save_module(module: Module, path: Path) -> None:
    """Adds to the folder's weights, which other texts there may need."""
    store = weights.WeightStore.load(path.parent)
    known = len(store.arrays)
    text = print_module(module, store)
    if len(store.arrays) > known:
        folder.write_atomically(path.parent / weights.FILE_NAME, store.to_bytes())
    folder.write_atomically(path, text.encode())
