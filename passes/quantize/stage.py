"""The pass `quantize`: leaves a graph whose rounding is all marked, by calibration or by the model itself."""

from dataclasses import replace
from functools import partial

import numpy as np

from alohac.ir.errors import InputError
from alohac.ir.graph import Graph
from alohac.ir.module import Module
from alohac.ir.ops import Linear
from alohac.ir.target import Target
from alohac.ir.types import is_narrow
from alohac.passes.fuse import fuse_maps
from alohac.passes.quantize.adopt import adopt_weights
from alohac.passes.quantize.calibrate import Calibration
from alohac.passes.quantize.marks import is_quantized
from alohac.passes.quantize.placement import has_integer_form
from alohac.passes.quantize.ports import describe_integer_ports, with_quantized_ports


def _lowered(module: Module, target: Target, graph: Graph) -> Graph:
    module = replace(module, graph=graph)
    for step in target.lowering:
        module = step.run(module, target)
    return module.graph


def quantize(calibration: Calibration | None, module: Module, target: Target) -> Module:
    graph, quantized_io = module.graph, module.options.get("io") == "quantized"
    if calibration:
        if is_quantized(graph) or any(isinstance(n.op, Linear) and is_narrow(n.inputs[0].dtype) for n in graph.nodes):
            raise InputError("the model is quantized already; leave out --calibrate, or give its float form")
        lower = partial(_lowered, module, target)
        with np.errstate(all="ignore"):  # what overflows shows as a loss
            graph = calibration.quantize(
                fuse_maps(graph, has_integer_form), lower, target.fixed_point_engine, quantized_io
            )
    elif is_quantized(graph):
        graph = describe_integer_ports(fuse_maps(graph, has_integer_form))
        if module.options.get("precision") != "float32":
            graph = adopt_weights(graph)
    return module.with_graph(with_quantized_ports(graph) if quantized_io else graph)
