"""The forms of a model that a search compares: one for each precision, goal of the scheduler, and merging."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version

from alohac.data.states import samples_for
from alohac.ir.architecture import group_of
from alohac.ir.errors import ConstraintError, InputError
from alohac.ir.graph import Graph
from alohac.ir.interpreter import interpret_graph
from alohac.ir.text.printer import print_module
from alohac.ir.text.weights import WeightStore
from alohac.original import class_of
from alohac.passes.mapping.evaluation import Evaluator, Figures
from alohac.passes.mapping.mapper import layers_of
from alohac.passes.mapping.record import Mapping
from alohac.passes.mapping.search import Goal
from alohac.passes.mapping.space import Space
from alohac.passes.split import merge_layers
from alohac.request import Request
from alohac.settings import backend_of
from alohac.stages import Compilation, lower

_MOST_MACS_TO_CALIBRATE_AGAIN = 50_000_000  # each precision takes a calibration of its own


@dataclass(frozen=True)
class Variant:
    compilation: Compilation
    evaluator: Evaluator

    @property
    def options(self) -> dict[str, str]:
        return self.compilation.module.options

    def fingerprint(self) -> str:
        """Of all that an evaluation depends on, besides its mapping."""
        module, chip = self.compilation.module, self.evaluator.space.architecture
        parts = version("alohac"), print_module(module, WeightStore()), chip.model_dump_json()
        return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def shared_figures(request: Request, goal: Goal, graph: Graph) -> Figures:
    """Accuracy, if the goal names it. No mapping changes an integer result by more than its last bit."""
    if not goal.names("accuracy"):
        return {}
    samples = None if request.labelled is None else samples_for(graph, request.labelled)
    truths = [] if samples is None or samples.labels is None else list(map(class_of, samples.labels))
    if samples is None or not truths or None in truths:
        raise InputError("accuracy needs samples with a class each: add `test = FILE` to the scenario")
    answers = (interpret_graph(graph, sample)[0].argmax() for sample in samples)
    return {"accuracy": sum(bool(answer == truth) for answer, truth in zip(answers, truths, strict=True)) / len(truths)}


def _precisions(request: Request) -> Iterator[tuple[str | None, Compilation]]:
    """A precision that cannot keep the accuracy guard's budget is left out, unless it is the first."""
    first = lower(request := replace(request, options=request.options | {"mapping": "{}"}))
    given, schemes = request.options.get("precision"), list(backend_of(first.module).schemes)
    yield given or (schemes[0] if first.calibration else None), first
    if first.calibration and not given and first.module.graph.macs <= _MOST_MACS_TO_CALIBRATE_AGAIN:
        for precision in schemes[1:]:
            try:
                yield precision, lower(replace(request, options=request.options | {"precision": precision}))
            except ConstraintError:
                continue


def variants_of(request: Request, goal: Goal, dimensions: Collection[str]) -> list[Variant]:
    variants = []
    for precision, lowered in _precisions(request):
        module, backend = lowered.module, backend_of(lowered.module)
        facts, given = shared_figures(request, goal, module.graph), module.options.get("optimize")
        parts = [*backend.architecture.groups(), *(group_of(bank.name) for bank in backend.banks)]
        for name in {dimension.rpartition(".")[0] for dimension in dimensions}.difference(["", *map(str.lower, parts)]):
            raise InputError(f"--vary: the chip has no cores or memories named {name!r}")
        may_stream = not (given or "ram_limit" in module.options or backend.architecture.accelerators)
        may_merge = len(merge_layers(module.graph).nodes) < len(module.graph.nodes)
        for optimize in [given, *["ram"] * may_stream]:
            job = lowered.with_options(optimize=optimize) if optimize else lowered
            for merge in [False, *[True] * may_merge]:
                base = Mapping(target=backend.name, precision=precision, optimize=optimize, merge=merge)
                space = Space(layers_of(module, backend, merge), base, dimensions)
                variants.append(Variant(job, Evaluator(space, job.module, partial(backend_of, job.module), facts)))
    return variants
