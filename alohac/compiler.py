"""A compile from start to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy.typing as npt

from alohac.build import Build
from alohac.data import DataSource
from alohac.request import make_request
from alohac.sources import ModelSource
from alohac.stages import emit, finish, lower


def compile(
    model: ModelSource,
    *,
    target: str | None = None,
    name: str | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    fix: Mapping[str, npt.ArrayLike] | None = None,
    state: Mapping[str, str] | None = None,
    max_rounds: int | None = None,
    calibrate: DataSource | None = None,
    precision: str | None = None,
    max_loss: float | None = None,
    io: str | None = None,
    optimize: str | None = None,
    threads: int | None = None,
    tune: bool = False,
    tuning: str | Path | None = None,
    ram_limit: int | str | None = None,
    flash_limit: int | str | None = None,
    weights_blob: bool = False,
    arch: str | Path | None = None,
    cores: str | Sequence[str] | None = None,
    scenario: str | Path | None = None,
    mapping: str | Path | None = None,
    dump_ir: bool = False,
    reference_kernels: bool = False,
) -> Build:
    """Compiles an ONNX file, a `ModelProto` or an `.air` file. The options are those of the command line."""
    request = make_request(**locals())
    if request.scenario:
        from alohac.exploring import build_for_scenario

        return build_for_scenario(request)
    job = lower(request)
    if request.tune:
        from alohac.tuning import tuned

        job = job.with_options(tuning=tuned(job.module))
        job.module = replace(job.module, schedule=None)
    return finish(job, emit(job))
