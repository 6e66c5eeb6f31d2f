"""The order of the passes, and how they are run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from alohac.ir.errors import InputError, IRError
from alohac.ir.graph import Graph, Node, Value
from alohac.ir.module import IMPORTED, Module
from alohac.ir.ops import Loop
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.target import Pass, Target
from alohac.ir.verify import verify
from alohac.passes import cleanup, fold_bn, fuse, layout, memory, ram, simplify
from alohac.passes.mapping.mapper import map_layers
from alohac.passes.quantize.calibrate import Calibration
from alohac.passes.quantize.stage import quantize

QUANTIZE, MAP = "quantize", "map"


def graph_pass(name: str, summary: str, change: Callable[[Graph], Graph]) -> Pass:
    return Pass(name, summary, lambda module, _: module.with_graph(change(module.graph)))


def _fuse(module: Module, target: Target) -> Module:
    def lower_body(node: Node, b: Rewriter) -> Sequence[Value] | None:
        if not isinstance(node.op, Loop):
            return None
        body = Module(node.op.body)
        for step in takewhile(lambda step: step.name != MAP, pipeline(target.plain_cpu)):
            body = step.run(body, target.plain_cpu)
        return b.emit(replace(node.op, body=body.graph), *node.inputs)

    graph = fuse.fuse_elementwise(layout.read_planar_inputs(module.graph), target)
    return module.with_graph(rewrite(graph, lower_body) if any(isinstance(n.op, Loop) for n in graph.nodes) else graph)


_SIMPLIFICATION: tuple[tuple[str, str, Callable[[Graph], Graph]], ...] = (
    ("fold-constants", "compute what does not depend on the inputs", cleanup.fold_constants),
    ("simplify", "drop identities, merge reshapes and transposes", simplify.simplify),
    ("cse", "share equal constants and equal computations", cleanup.share_common_subexpressions),
    ("dce", "drop what no output needs", cleanup.remove_dead_code),
    ("layout", "keep tensors channels-last, cancelling transposes", layout.assign_layouts),
    ("fold-bn", "fold batch normalisations and biases into weights", fold_bn.fold_batch_norms),
    ("fuse-pads", "let convolutions and pools do their own padding", fuse.fuse_pads),
)
EARLY_STAGES = (IMPORTED, *(name for name, _, _ in _SIMPLIFICATION))  # before any is quantized
_FUSION = Pass("fuse", "fuse elementwise operators into each other and into layers", _fuse)
_MAPPING = Pass(MAP, "split layers, and choose their cores", map_layers)
_SCHEDULING = (
    Pass("schedule", "choose kernels, views and waits", ram.schedule),
    Pass("plan-memory", "give every buffer its offset", memory.plan_memory),
)


def simplified(graph: Graph) -> Graph:
    for _, _, change in _SIMPLIFICATION:
        graph = change(graph)
    return graph


def pipeline(target: Target, calibration: Calibration | None = None) -> list[Pass]:
    marking = Pass(QUANTIZE, "mark the formats of tensors and weights", partial(quantize, calibration))
    simplification = [graph_pass(*entry) for entry in _SIMPLIFICATION]
    return [*simplification, marking, *target.lowering, _FUSION, *target.splitting, _MAPPING, *_SCHEDULING]


def remaining_passes(module: Module, target: Target, calibration: Calibration | None = None) -> list[Pass]:
    passes = pipeline(target, calibration)
    names = [IMPORTED, *(step.name for step in passes)]
    if module.stage not in names:
        raise InputError(f"the IR is at stage {module.stage!r}, but {target.name} has only: {', '.join(names)}")
    # What the text holds outranks its stage: it may have been edited.
    done = names.index(module.stage)
    if module.schedule is None:
        done = min(done, len(passes) - 2)
    elif not module.schedule.is_planned:
        done = min(done, len(passes) - 1)
    return passes[done:]


def run_passes(module: Module, passes: Sequence[Pass], target: Target) -> Iterator[tuple[Pass, Module]]:
    """Yields the verified module after each pass. Its stage advances while the passes follow the pipeline."""
    for step in passes:
        in_order = [upcoming.name for upcoming in remaining_passes(module, target)[:1]] == [step.name]
        try:
            module = replace(step.run(module, target), stage=step.name if in_order else module.stage)
            verify(module, target)
        except IRError as error:
            raise IRError(f"pass {step.name}: {error}") from None
        yield step, module
