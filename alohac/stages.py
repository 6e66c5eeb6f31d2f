"""The two halves of a compile: up to the mapper, which a search does once, and from there to a project."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from alohac import flash, folder
from alohac.backends.backend import Backend
from alohac.backends.emit.project import NewProject, make_project
from alohac.build import Build
from alohac.data.states import samples_for
from alohac.ir import text
from alohac.ir.graph import Graph
from alohac.ir.module import Module
from alohac.ir.target import Pass
from alohac.ir.text import weights
from alohac.ir.text.printer import print_module
from alohac.ir.verify import verify
from alohac.passes.pipeline import EARLY_STAGES, MAP, QUANTIZE, pipeline, remaining_passes, run_passes
from alohac.passes.quantize.calibrate import Calibration
from alohac.passes.quantize.marks import is_quantized
from alohac.progress import progress_bars
from alohac.report import Point, render_report
from alohac.request import Request
from alohac.settings import backend_of, calibrated_precision, with_options
from alohac.sources import load_source

REPORT, TUNING = "report.html", "tuning.yaml"


def _text_files(path: str, modules: dict[str, Module]) -> dict[str, bytes]:
    """IR texts that share one file of weights."""
    store = weights.WeightStore()
    files = {f"{path}/{name}": print_module(module, store).encode() for name, module in modules.items()}
    return files | {f"{path}/{weights.FILE_NAME}": store.to_bytes()} if files else {}


@dataclass
class Compilation:
    """A module on its way through the passes, with what its project will need of the earlier ones."""

    request: Request
    module: Module
    original: bytes | None
    marked: Graph | None = None
    calibration: Calibration | None = None
    dumps: dict[str, Module] = field(default_factory=dict)

    def dump(self, stage: str, backend: Backend) -> None:
        if self.request.dump_ir:
            stages = ["import", *(step.name for step in pipeline(backend))]
            self.dumps[f"{stages.index(stage):02}-{stage}{text.SUFFIX}"] = self.module

    def run(self, passes: Sequence[Pass], backend: Backend) -> None:
        for step, module in run_passes(self.module, passes, backend):
            self.module = module
            if step.name == QUANTIZE and is_quantized(module.graph):
                self.marked = module.graph
            self.dump(step.name, backend)

    def with_options(self, **options: str) -> "Compilation":
        """For options that only the mapper and later passes read. The dumps get them too, so that they resume alike."""
        dumps = {name: replace(module, options=module.options | options) for name, module in self.dumps.items()}
        return replace(self, module=replace(self.module, options=self.module.options | options), dumps=dumps)


def lower(request: Request) -> Compilation:
    source, has_data = load_source(request.model, request.interface), request.calibrate is not None
    job = Compilation(request, with_options(source.module, request.options, restart=has_data), source.onnx_bytes)
    is_early = source.module.stage in EARLY_STAGES or has_data or "precision" in request.options
    del source  # so that each pass can free the weights that it replaces
    backend = backend_of(job.module)
    verify(job.module, backend)
    precision = job.module.options.get("precision") if is_early else None
    wanted = calibrated_precision(backend, precision, has_data, request.max_loss)
    job.marked = job.module.graph if is_quantized(job.module.graph) else None
    job.dump(job.module.stage, backend)
    with progress_bars(wanted is not None) as progress:
        if wanted and request.calibrate is not None:
            samples = samples_for(job.module.graph, request.calibrate)
            job.calibration = Calibration(samples, wanted, backend.schemes[wanted], request.max_loss, progress)
        passes = remaining_passes(job.module, backend, job.calibration)
        names = [step.name for step in passes]
        job.run(passes[: names.index(MAP) if MAP in names else 0], backend)
    return job


def _within_flash_limit(module: Module, backend: Backend) -> tuple[Module, NewProject]:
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


def emit(job: Compilation) -> NewProject:
    """Without its report."""
    backend = backend_of(job.module)
    job.run(remaining_passes(job.module, backend), backend)
    job.module, project = _within_flash_limit(job.module, backend)
    files = project.files | _text_files("ir", job.dumps) | _text_files(folder.SOURCE, {folder.FINAL_IR: job.module})
    if "tuning" in job.module.options:
        files[TUNING] = job.module.options["tuning"].encode()
    if job.original:
        files[f"{folder.SOURCE}/{folder.ORIGINAL}"] = job.original
    manifest = project.manifest | ({"quantization": job.calibration.report} if job.calibration else {})
    return replace(project, files=files, manifest=manifest)


def finish(job: Compilation, project: NewProject, points: Sequence[Point] = ()) -> Build:
    report = render_report(project.manifest, job.module, project.costs.timeline, points)
    return Build(replace(project, files=project.files | {REPORT: report.encode()}), job.marked, job.request.files)
