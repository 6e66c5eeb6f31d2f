"""A compile from start to end."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from alohac import flash, folder
from alohac.backends.backend import Backend
from alohac.backends.emit.project import Project, make_project
from alohac.build import Build
from alohac.data import DataSource, Input, load_data
from alohac.ir import text
from alohac.ir.module import Module
from alohac.ir.text import weights
from alohac.ir.text.printer import print_module
from alohac.ir.verify import verify
from alohac.passes.pipeline import EARLY_STAGES, QUANTIZE, pipeline, remaining_passes, run_passes
from alohac.passes.quantize.calibrate import Calibration
from alohac.passes.quantize.marks import is_quantized
from alohac.progress import progress_bars
from alohac.settings import backend_of, calibrated_precision, given_options, with_options
from alohac.sources import ModelSource, Shapes, load_source


class _TextFolder:
    """IR texts that share one file of weights."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._weights = weights.WeightStore()
        self._texts: dict[str, bytes] = {}

    def add(self, name: str, module: Module) -> None:
        self._texts[name] = print_module(module, self._weights).encode()

    def files(self) -> dict[str, bytes]:
        files = self._texts | {weights.FILE_NAME: self._weights.to_bytes()} if self._texts else {}
        return {f"{self._path}/{name}": contents for name, contents in files.items()}


def _within_flash_limit(module: Module, backend: Backend) -> tuple[Module, Project]:
    """If the fastest kernels are too large, the same graph is scheduled again for the smallest."""
    project, limit = make_project(module.options["name"], module, backend), int(module.options.get("flash_limit", 0))
    if not limit or (nbytes := flash.flash_bytes(project)) <= limit:
        return module, project
    if "kernels" in module.options:
        raise flash.too_large(project, nbytes, limit)
    module = replace(module, schedule=None, options=module.options | {"kernels": "compact"})
    backend = backend_of(module)
    *_, (_, module) = run_passes(module, remaining_passes(module, backend), backend)
    return _within_flash_limit(module, backend)


def compile(
    model: ModelSource,
    *,
    target: str | None = None,
    name: str | None = None,
    shape: Shapes | None = None,
    calibrate: DataSource | None = None,
    precision: str | None = None,
    max_loss: float | None = None,
    io: str | None = None,
    optimize: str | None = None,
    ram_limit: int | str | None = None,
    flash_limit: int | str | None = None,
    weights_blob: bool = False,
    arch: str | Path | None = None,
    cores: str | Sequence[str] | None = None,
    dump_ir: bool = False,
    reference_kernels: bool = False,
) -> Build:
    """Compiles an ONNX file, a `ModelProto` or an `.air` file. The options are those of the command line."""
    options = given_options(
        target=target,
        name=name,
        arch=arch,
        cores=cores,
        precision=precision,
        io=io,
        optimize=optimize,
        ram_limit=ram_limit,
        flash_limit=flash_limit,
        weights_blob=weights_blob,
        reference_kernels=reference_kernels,
    )
    source = load_source(model, shape)
    module, original = with_options(source.module, options, restart=calibrate is not None), source.onnx_bytes
    is_early = source.module.stage in EARLY_STAGES or calibrate is not None or "precision" in options
    del source  # so that each pass can free the weights that it replaces
    backend = backend_of(module)
    verify(module, backend)
    precision = module.options.get("precision") if is_early else None
    wanted = calibrated_precision(backend, precision, calibrate is not None, max_loss)

    dumps, stages = _TextFolder("ir"), ["import", *(step.name for step in pipeline(backend))]
    calibration, marked = None, module.graph if is_quantized(module.graph) else None
    if dump_ir:
        dumps.add(f"{stages.index(module.stage):02}-{module.stage}{text.SUFFIX}", module)
    with progress_bars(wanted is not None) as progress:
        if wanted and calibrate is not None:
            samples = load_data(calibrate, list(map(Input.of, module.graph.inputs)))
            calibration = Calibration(samples, wanted, backend.schemes[wanted], max_loss, progress)
        for step, result in run_passes(module, remaining_passes(module, backend, calibration), backend):
            module = result
            if step.name == QUANTIZE and is_quantized(module.graph):
                marked = module.graph
            if dump_ir:
                dumps.add(f"{stages.index(step.name):02}-{step.name}{text.SUFFIX}", module)

    module, project = _within_flash_limit(module, backend)
    manifest = project.manifest | ({"quantization": calibration.report} if calibration else {})
    kept = _TextFolder(folder.SOURCE)
    kept.add(folder.FINAL_IR, module)
    files = project.files | dumps.files() | kept.files()
    if original:
        files[f"{folder.SOURCE}/{folder.ORIGINAL}"] = original
    return Build(Project(files, manifest), marked, Path(model) if isinstance(model, str | os.PathLike) else None)
