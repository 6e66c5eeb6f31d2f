"""The unit that passes transform and the text form stores."""

from dataclasses import dataclass, field, replace

from alohac.ir.graph import Graph
from alohac.ir.schedule import Schedule

IMPORTED = "import"


@dataclass(frozen=True)
class Module:
    graph: Graph
    schedule: Schedule | None = None
    options: dict[str, str] = field(default_factory=dict)  # of the compile that made it, the target among them
    stage: str = IMPORTED  # the last pass of the pipeline that has run

    @property
    def scheduled(self) -> Schedule:
        assert self.schedule is not None, "the module has no schedule"
        return self.schedule

    def with_graph(self, graph: Graph) -> "Module":
        """A schedule does not outlive its graph."""
        return replace(self, graph=graph, schedule=None)
