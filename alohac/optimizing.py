"""Runs chosen passes: IR in, IR out."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from alohac import folder
from alohac.ir.errors import InputError
from alohac.ir.interface import Interface
from alohac.ir.module import Module
from alohac.ir.target import Pass
from alohac.ir.text import weights
from alohac.ir.text.printer import print_module
from alohac.ir.verify import verify
from alohac.passes.pipeline import graph_pass, pipeline, run_passes
from alohac.passes.split import MAX_PARTS, SPLITS, merge_layers, split_layers
from alohac.settings import backend_of, given_options, with_options
from alohac.sources import load_source


def _named_pass(text: str, of_target: dict[str, Pass], target: str) -> Pass:
    name, _, count = text.partition("=")
    if name in SPLITS:
        if not re.fullmatch("[0-9]{0,2}", count) or not 1 <= int(count or 2) <= MAX_PARTS:
            raise InputError(f"--pass {name}=N takes from 1 to {MAX_PARTS} parts, not {count!r}")
        return graph_pass(name, SPLITS[name][0], partial(split_layers, SPLITS[name][1], int(count or 2)))
    known = of_target | {"merge-kernels": graph_pass("merge-kernels", "join layers that read one input", merge_layers)}
    if text not in known:
        listing = [f"{step.name}: {step.summary}" for step in known.values()]
        listing += [f"{name}=N: {summary}" for name, (summary, _) in SPLITS.items()]
        raise InputError("\n  ".join([f"there is no pass {text!r}; the target {target} has:", *listing]))
    return known[text]


def optimize(path: Path, names: Sequence[str], target: str | None, interface: Interface) -> Module:
    module = with_options(load_source(path, interface).module, given_options(target=target))
    backend = backend_of(module)
    verify(module, backend)
    known = {step.name: step for step in pipeline(backend)}
    for _, result in run_passes(module, [_named_pass(name, known, backend.name) for name in names], backend):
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
