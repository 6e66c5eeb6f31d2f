"""The pass `map`: follows the user's mapping, and lets the quick mapper decide what that leaves open."""

import difflib
from dataclasses import replace

from alohac.ir.errors import InputError
from alohac.ir.graph import UNPINNED
from alohac.ir.module import Module
from alohac.ir.target import Target
from alohac.passes.mapping.coarse import CoarseModel
from alohac.passes.mapping.layers import Layers
from alohac.passes.mapping.quick import quick_picks
from alohac.passes.mapping.record import Choice, Mapping
from alohac.passes.split import merge_layers


def layers_of(module: Module, target: Target, merge: bool) -> Layers:
    chosen = module.options["cores"].split(",") if "cores" in module.options else []
    return Layers(merge_layers(module.graph) if merge else module.graph, target, chosen)


def map_layers(module: Module, target: Target) -> Module:
    is_pinned = any(node.pin != UNPINNED for node in module.graph.nodes)  # for another target
    if not ("mapping" in module.options or target.architecture.accelerators or is_pinned):
        return module
    mapping = Mapping.parse(module.options.get("mapping", "{}"))
    layers = layers_of(module, target, mapping.merge)
    numbers = {name: number for number, name in enumerate(layers.names)}

    def number_of(name: str) -> int:
        if name not in numbers:
            near = "".join(f"; the nearest is {other!r}" for other in difflib.get_close_matches(name, numbers, 1))
            raise InputError(
                f"the mapping names the layer {name!r}, which this model lacks with these options{near}. "
                "Compile with the options that it was explored with"
            )
        return numbers[name]

    given = {(layer := number_of(name)): layers.checked(layer, choice) for name, choice in mapping.layers.items()}
    first_late = None if mapping.overlap_from is None else number_of(mapping.overlap_from)
    for layer in reversed(range(len(numbers) if first_late is None else first_late, len(numbers))):
        choice = given.setdefault(layer, Choice(core=layers.cpu))
        if choice.core not in (layers.cpu, "") or not layers.plan(layer, choice):
            raise InputError(
                f"the layers from overlap_from on must run on the CPU, but {layers.names[layer]!r} does not"
            )
    problem = CoarseModel(layers).problem(target.architecture)
    for layer, choice in given.items():
        if options := [option for option in problem.options.get(layer, ()) if option.group == choice.core]:
            problem.options[layer] = [replace(options[0], choice=choice)]
    chosen = {layer: option.choice for layer, option in quick_picks(problem).items()} | given
    return module.with_graph(layers.mapped([chosen.get(layer, Choice()) for layer in numbers.values()], first_late))
