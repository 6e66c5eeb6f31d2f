"""The design space of one lowered model, as genes, and the mapping that a genome stands for."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from random import Random
from typing import Any, TypeAlias

from alohac.ir.architecture import group_of
from alohac.ir.schedule import ARENA
from alohac.passes.mapping.coarse import CoarseModel, Option, Problem
from alohac.passes.mapping.layers import SPLIT_FIELDS, Layers, powers_of_two
from alohac.passes.mapping.quick import quick_picks
from alohac.passes.mapping.record import BankSetting, Choice, CoreSetting, Mapping, offered_frequencies

Genome: TypeAlias = tuple[int, ...]  # an index into each gene's values

HARDWARE = ("count", "frequency", "banks")
DIMENSIONS = (*HARDWARE, "core", *SPLIT_FIELDS, "memory", "overlap")
_LATE_STARTS = 6  # the layers at the end from which frames may overlap


@dataclass(frozen=True)
class Gene:
    dimension: str
    subject: Any  # a group's name, or a layer's number
    values: Sequence[Any]


class Space:
    """What is not among `dimensions` stays as the quick mapper has it on the whole chip. `base` has the options."""

    def __init__(self, layers: Layers, base: Mapping, dimensions: Collection[str] = DIMENSIONS) -> None:
        self.layers, self.base, self.coarse = layers, base, CoarseModel(layers)
        self.architecture = layers.target.architecture
        self._problems: dict[Genome, Problem] = {}
        self._usual = {layer: o.choice for layer, o in quick_picks(self.coarse.problem(self.architecture)).items()}
        self.genes = [
            gene
            for gene in (*self._hardware_genes(), *self._layer_genes())
            if len(gene.values) > 1 and {gene.dimension, f"{gene.subject}.{gene.dimension}".lower()} & set(dimensions)
        ]
        self.hardware_genes = sum(gene.dimension in HARDWARE for gene in self.genes)
        self._choices: dict[tuple[object, ...], Choice] = {}

    def _hardware_genes(self) -> Iterator[Gene]:
        target = self.layers.target
        usable = {group for layer in self._usual for group in self.layers.values(layer)}
        for group, cores in self.architecture.groups().items():
            if group in usable:
                yield Gene("count", group, powers_of_two(len(cores))[::-1])
            if group in usable and target.at_operating_point(cores[0]):
                yield Gene("frequency", group, offered_frequencies(cores[0]))
        for group in dict.fromkeys(group_of(bank.name) for bank in target.banks):
            banks = [bank for bank in target.banks if group_of(bank.name) == group]
            if len(banks) > 1:
                yield Gene(
                    "banks", group, [*([len(banks)] if banks[0].local_to else powers_of_two(len(banks))[::-1]), 0]
                )

    def _layer_genes(self) -> Iterator[Gene]:
        layers = self.layers
        for layer in self._usual:
            groups = layers.values(layer)
            yield Gene("core", layer, list(groups))
            for field in SPLIT_FIELDS:
                yield Gene(field, layer, sorted({n for degrees in groups.values() for n in degrees.get(field, ())}))
            if layers.target.banks and layers.nodes[layer].macs:
                yield Gene("memory", layer, ["", ARENA])
        if any(kernel.queue_depth for kernel in layers.target.kernels) and not layers.graph.states:
            on_cpu: list[int] = []
            for layer in reversed(list(self._usual)[1:]):
                if layers.cpu not in layers.values(layer):
                    break
                on_cpu.append(layer)
            starts = [layer for layer in on_cpu if layers.nodes[layer].macs][: _LATE_STARTS - 1] + on_cpu[-1:]
            yield Gene("overlap", None, [None, *dict.fromkeys(starts)])

    @property
    def size(self) -> int:
        """Some genomes stand for the same mapping."""
        return math.prod(len(gene.values) for gene in self.genes)

    @property
    def splits(self) -> bool:
        return any(gene.dimension in SPLIT_FIELDS for gene in self.genes)

    def _chip(self, genome: Genome) -> Mapping:
        cores, memories = dict[str, dict[str, Any]](), dict[str, BankSetting]()
        for gene, index in zip(self.genes[: self.hardware_genes], genome, strict=False):
            if gene.dimension == "banks":
                memories[gene.subject] = BankSetting(count=gene.values[index])
            else:
                cores.setdefault(gene.subject, {})[gene.dimension] = gene.values[index]
        settings = {group: CoreSetting.model_construct(**fields) for group, fields in cores.items()}
        return self.base.model_copy(update={"cores": settings, "memories": memories})

    def _possible(self, layer: int, fields: dict[str, Any], counts: dict[str, int]) -> Choice:
        """The nearest choice that the layer allows."""
        usual = self._usual[layer]
        core = fields.get("core", usual.core)
        if (key := (layer, counts[core], *fields.items())) not in self._choices:
            degrees, wanted = (
                self.layers.values(layer)[core],
                (usual.model_dump() if core == usual.core else {}) | fields,
            )
            splits = {field: max(n for n in own if n <= wanted.get(field, 1)) for field, own in degrees.items()}
            if "pipeline" in splits:
                splits["pipeline"] = min(splits["pipeline"], counts[core])
            choice = Choice(core=core, memory=fields.get("memory", ""), **splits)
            self._choices[key] = choice if self.layers.plan(layer, choice) else Choice(core=core, memory=choice.memory)
        return self._choices[key]

    def mapping(self, genome: Genome) -> Mapping:
        chip, fields, first_late = self._chip(genome), {layer: dict[str, Any]() for layer in self._usual}, None
        for gene, index in list(zip(self.genes, genome, strict=True))[self.hardware_genes :]:
            if gene.dimension == "overlap":
                first_late = gene.values[index]
            else:
                fields[gene.subject][gene.dimension] = gene.values[index]
        counts = {group: len(cores) for group, cores in self.architecture.groups().items()}
        counts |= {group: setting.count for group, setting in chip.cores.items() if setting.count}
        names, cpu = self.layers.names, {"core": self.layers.cpu}
        layers = {
            names[layer]: self._possible(layer, own if first_late is None or layer < first_late else cpu, counts)
            for layer, own in fields.items()
        }
        return chip.model_copy(update={"layers": layers, "overlap_from": first_late and names[first_late]})

    def problem(self, genome: Genome) -> Problem:
        """On the genome's hardware."""
        if (key := genome[: self.hardware_genes]) not in self._problems:
            self._problems[key] = self.coarse.problem(self._chip(genome).applied_to(self.architecture))
        return self._problems[key]

    def with_picks(self, genome: Genome, picks: dict[int, Option]) -> Genome:
        def index(gene: Gene, present: int) -> int:
            if gene.dimension not in ("core", *SPLIT_FIELDS):
                return present
            wanted = getattr(picks[gene.subject].choice, gene.dimension)
            return gene.values.index(wanted) if wanted in gene.values else present

        return tuple(map(index, self.genes, genome))

    def remapped(self, genome: Genome, thrift: float) -> Genome:
        """Its hardware, with the quick mapper's layers."""
        return self.with_picks(genome, quick_picks(self.problem(genome), thrift))

    def with_few_cores(self) -> Iterator[Genome]:
        """Each group in turn, at each of its sizes, does all that it can, and the CPU the rest."""
        counts = {gene.subject: at for at, gene in enumerate(self.genes) if gene.dimension == "count"}
        least = [len(gene.values) - 1 if gene.dimension == "count" else 0 for gene in self.genes]
        for group in self.architecture.groups():
            for index in reversed(range(least[counts[group]] + 1 if group in counts else 1)):
                chip = tuple(index if at == counts.get(group) else value for at, value in enumerate(least))
                problem = self.problem(chip)
                options = {
                    layer: [o for o in own if o.group == group] or [o for o in own if o.group == self.layers.cpu] or own
                    for layer, own in problem.options.items()
                }
                yield self.with_picks(chip, quick_picks(replace(problem, options=options)))

    @property
    def whole_chip(self) -> Genome:
        return (0,) * len(self.genes)

    def random_chip(self, random: Random) -> Genome:
        """Idle cores are gated, so having fewer seldom helps, and most chips keep them all."""
        hardware = [
            0 if gene.dimension == "count" and random.random() < 0.7 else random.randrange(len(gene.values))
            for gene in self.genes[: self.hardware_genes]
        ]
        return (*hardware, *self.whole_chip[self.hardware_genes :])

    def neighbours(self, genome: Genome) -> Iterator[tuple[int, Genome]]:
        """Those that differ by one step in one gene, each with that gene's position."""
        for at, (gene, index) in enumerate(zip(self.genes, genome, strict=True)):
            others = range(len(gene.values)) if gene.dimension in ("core", "overlap") else (index - 1, index + 1)
            for other in others:
                if other != index and 0 <= other < len(gene.values):
                    yield at, (*genome[:at], other, *genome[at + 1 :])

    def everything(self) -> Iterator[Genome]:
        return product(*(range(len(gene.values)) for gene in self.genes))


class OneFitsAll:
    """The smaller space in which all layers are split alike. Calling it expands one of its points to a genome."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._usual = space.remapped(space.whole_chip, 0)
        fields = {gene.dimension for gene in space.genes}.intersection(SPLIT_FIELDS)
        self._degrees = {
            field: sorted({n for gene in space.genes if gene.dimension == field for n in gene.values})
            for field in sorted(fields)
        }
        self.sizes = [len(g.values) for g in space.genes[: space.hardware_genes]] + [*map(len, self._degrees.values())]

    @property
    def widest(self) -> Genome:
        """The whole chip, with as many parts as can run side by side."""
        degrees = (len(own) - 1 if field in ("kernels", "slices") else 0 for field, own in self._degrees.items())
        return (*self._space.whole_chip[: self._space.hardware_genes], *degrees)

    def __call__(self, point: Sequence[int]) -> Genome:
        hardware = self._space.hardware_genes
        wanted = {
            field: own[index] for (field, own), index in zip(self._degrees.items(), point[hardware:], strict=True)
        }
        layers = (
            sum(n <= wanted[gene.dimension] for n in gene.values) - 1 if gene.dimension in wanted else usual
            for gene, usual in zip(self._space.genes[hardware:], self._usual[hardware:], strict=True)
        )
        return (*point[:hardware], *layers)
