"""What the back ends of all platforms with accelerators share."""

from collections.abc import Callable

from alohac.backends.backend import Backend
from alohac.ir.architecture import Architecture, Core
from alohac.ir.errors import InputError
from alohac.ir.graph import Graph, Node
from alohac.ir.module import Module
from alohac.ir.ops import EngineConv, Linear, ShiftRecurrent
from alohac.ir.schedule import Run
from alohac.ir.target import FixedPointEngine, Pass, Target
from alohac.passes.offload.legalize import DENSE_REASON, Limits, refusal

NO_ACCELERATOR = "no accelerator is among the cores"


class AcceleratedBackend(Backend):
    builds_natively = True
    limits: Limits | None = None  # of the engine, if there is one

    def offer(self, limits: Limits, saturates_sums: bool = False, gives_only_bytes: bool = False) -> None:
        """Tells calibration, and the summary, which layers the engine takes."""
        self.limits = limits
        self.fixed_point_engine = FixedPointEngine(self._takes, saturates_sums, gives_only_bytes)

    def _takes(self, node: Node) -> bool:
        return isinstance(node.op, Linear) and self.limits is not None and not refusal(node, self.limits)

    def offloading(self, offload: Callable[[Graph], Graph]) -> Pass:
        """For an engine that has no float arithmetic."""

        def run(module: Module, _: Target) -> Module:
            return module if module.options.get("precision") == "float32" else module.with_graph(offload(module.graph))

        return Pass("offload", "legalize layers, and move them to the accelerator", run)

    def why_on_cpu(self, run: Run) -> str | None:
        node = run.node
        if self.limits is None:
            return NO_ACCELERATOR
        if isinstance(node.op, EngineConv | ShiftRecurrent):
            return None if self.is_accelerated(run) else DENSE_REASON
        if not isinstance(node.op, Linear):
            return f"the engine has no {node.op.name.removeprefix('fixed_')} layers"
        if not all(value.is_constant for value in node.inputs[1:3]):
            return "its weights are computed at run time"
        return refusal(node, self.limits) or "its number formats are not the engine's; see --precision and --calibrate"

    def state_check(self, c_type: str) -> str:
        return f"typedef char state_fits_its_place[sizeof({c_type}) <= {self.state_bytes} ? 1 : -1];"


def engine_parameters(core: Core, *names: str) -> list[int]:
    if core.parameters.keys() != set(names):
        raise InputError(f"the parameters of core {core.name!r} must be {', '.join(names[:-1])} and {names[-1]}")
    return [core.parameters[name] for name in names]


def memory_sizes(architecture: Architecture, *names: str, linked: str = "") -> list[int]:
    """Only the one that is `linked` may have a section."""
    memories = [memory for name in names if (memory := architecture.memory(name))]
    if len(memories) < len(names):
        raise InputError(f"the architecture must list the memories {', '.join(names)}")
    if placed := next((memory for memory in memories if memory.section and memory.name != linked), None):
        raise InputError(f"the platform's driver allocates the memory {placed.name}, so it takes no section")
    return [memory.size for memory in memories]


def if_emulated(statements: list[str]) -> list[str]:
    return ["#ifdef ALOHAC_EMULATED", *statements, "#endif"] if statements else []
