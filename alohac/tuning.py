"""`--tune`: builds a model with each layer's other options, and keeps those that are measured to be faster."""

import tempfile
from dataclasses import replace
from pathlib import Path

from alohac import folder
from alohac.backends.emit.project import make_project
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.tuning import Tuning, TuningFile, layer_key
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.module import Module
from alohac.ir.types import Ints
from alohac.measuring import measure_project
from alohac.passes.pipeline import remaining_passes, run_passes
from alohac.progress import progress_bars
from alohac.settings import backend_of

_ROUNDS = 6  # builds, each with every layer's next option
_SECONDS = 1.0  # of timing for each
_LEAST_GAIN = 1.02  # below which a difference may be noise


def _measured(module: Module, rank: int) -> dict[tuple[str, Ints], float]:
    """The mean cost of the layers with each key, under the option of that rank."""
    backend = backend_of(module)
    if backend.architecture.accelerators:
        raise InputError(f"--tune times a CPU's code, but {backend.name} is emulated here; use `alohac explore`")
    backend.use_tuning(Tuning(rank=rank))
    *_, (_, module) = run_passes(module, remaining_passes(module, backend), backend)
    with tempfile.TemporaryDirectory(prefix="alohac-") as directory:
        folder.save_project(make_project(module.options["name"], module, backend), Path(directory))
        steps = measure_project(Path(directory), _SECONDS)["steps"]
    costs: dict[tuple[str, Ints], list[float]] = {}
    for (node, run), step in zip(module.scheduled.nodes.items(), steps, strict=True):
        kernel = backend.kernel(run)
        if isinstance(kernel, GeneratedKernel) and len(kernel.options(node)) > 1 and not run.is_partial:
            cost = step.get("instructions", step.get("latency_us"))
            costs.setdefault((layer_key(kernel.name, node), kernel.chosen(node)), []).append(cost)
    return {option: sum(own) / len(own) for option, own in costs.items()}


def tuned(module: Module) -> str:
    """The text of a tuning file, for a module that has yet to be scheduled."""
    module, best = replace(module, schedule=None), dict[str, tuple[float, Ints]]()
    with progress_bars(wanted=True) as progress:
        advance = progress("tuning", _ROUNDS)
        for rank in range(_ROUNDS):
            try:
                costs = _measured(module, rank)
            except ConstraintError:  # its scratch may not fit
                if not rank:
                    raise
                continue
            for (key, option), cost in costs.items():
                if key not in best or cost * _LEAST_GAIN < best[key][0]:
                    best[key] = cost, option
            advance()
    layers = {key: list(option) for key, (_, option) in best.items()}
    return TuningFile(instruction_set=backend_of(module).isa.name, layers=layers).text()
