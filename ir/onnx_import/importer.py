"""Walks an ONNX graph in dependency order and lowers each node."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from alohac.ir.errors import InputError, IRError, require
from alohac.ir.expr import X, cast
from alohac.ir.graph import MAX_DEPTH, Graph, Port, Value, constant
from alohac.ir.interface import Interface, UnfixedInputError
from alohac.ir.onnx_import.class_names import class_positions
from alohac.ir.onnx_import.context import OVER_LENGTHS, STRUCTURAL, Context
from alohac.ir.onnx_import.definitions import (
    MAX_NODES,
    MIN_OPSET,
    Definitions,
    domain_of,
    full_name,
    is_random,
    opsets_of,
    schema_of,
)
from alohac.ir.onnx_import.dependencies import names_read, needed_in_order, subgraphs
from alohac.ir.onnx_import.inputs import input_ports
from alohac.ir.onnx_import.lowering import LOWERINGS, Item, NotKnownError, OnnxNode, numpy_dtype
from alohac.ir.onnx_import.outputs import output_ports
from alohac.ir.onnx_import.tensors import array_of, attribute_value
from alohac.ir.onnx_import.varying import check_varying_inputs
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.storage import STORAGE
from alohac.ir.types import DType, computed_as

_MAX_REPEATED_NODES = 50_000  # that unrolled loops may add
# What a lowering raises on attributes and shapes that ONNX does not allow.
_MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError, onnx.checker.ValidationError)


def import_model(model: onnx.ModelProto, interface: Interface) -> Graph:
    graph, opsets, newest = model.graph, {"": MIN_OPSET} | opsets_of(model), onnx.defs.onnx_opset_version()
    if opsets[""] > newest:
        raise InputError(f"the model uses opset {opsets['']}; export it with an opset from {MIN_OPSET} to {newest}")
    weights, results = {tensor.name for tensor in graph.initializer}, [info.name for info in graph.output]
    nodes = needed_in_order(graph.node, results, weights | {info.name for info in graph.input})
    definitions = Definitions(model)
    definitions.check(nodes, weights, opsets)
    inputs = input_ports(graph, interface)
    importer = _Importer(definitions, opsets, interface.max_rounds)
    arguments = {
        p.name: p.value if p.value.type.size else constant(np.empty(p.value.shape, p.value.dtype)) for p in inputs
    }
    try:
        items = importer.run(graph.node, results, arguments | class_positions(graph), graph.initializer)
    except NotKnownError as error:
        sources = without_dead_nodes(Graph((), tuple(importer.nodes), (Port("", error.value),))).readers()
        names = [port.name for port in inputs if port.value in sources]
        raise UnfixedInputError(f"{error}{_advice(names)}", names) from None
    outputs = output_ports(importer, graph.output, items, inputs, interface.state)
    return without_dead_nodes(Graph(inputs, tuple(importer.nodes), outputs))


def _advice(names: Sequence[str]) -> str:
    if not names:
        return ""
    return f". It depends on {', '.join(map(repr, names))}; if that never changes, add --fix {names[0]}=VALUE"


@dataclass(frozen=True)
class _Frame:
    scope: ChainMap[str, Item]
    opsets: Mapping[str, int]
    depth: int = 0
    keeps_label: bool = False  # inside ONNX's own function bodies, whose names mean nothing to the user


class _Importer(Context):
    def __init__(self, definitions: Definitions, opsets: Mapping[str, int], max_rounds: int) -> None:
        super().__init__()
        self.max_rounds = max_rounds
        self._definitions = definitions
        self._frame = _Frame(ChainMap(), opsets)
        self._wider: dict[Value, Value] = {}  # for a stored tensor, the one that it was rounded from or widened to
        self._nodes_left = MAX_NODES
        self._repeats_left = _MAX_REPEATED_NODES
        self._seen: dict[int, onnx.GraphProto] = {}

    def run(
        self,
        nodes: Sequence[onnx.NodeProto],
        results: Sequence[str],
        arguments: Mapping[str, Item],
        weights: Sequence[onnx.TensorProto] = (),
        frame: _Frame | None = None,
    ) -> list[Item]:
        outer, label, frame = self._frame, self.label, frame or self._frame
        require(outer.depth <= 2 * MAX_DEPTH, "its functions nest too deeply")
        scope = frame.scope.new_child(dict(arguments))
        nodes = needed_in_order(nodes, results, {*arguments, *(tensor.name for tensor in weights)}, scope)
        used = set(results).union(*map(names_read, nodes))
        for tensor in (tensor for tensor in weights if tensor.name in used and tensor.name not in arguments):
            try:
                scope[tensor.name] = constant(array_of(tensor))
            except (IRError, *_MALFORMED) as error:
                raise InputError(f"the weight {tensor.name!r} cannot be read: {error}") from None
        self._frame = _Frame(scope, frame.opsets, outer.depth + 1, frame.keeps_label)
        try:
            for node in nodes:
                self.label = label if frame.keeps_label else node.name or next(filter(None, node.output))
                self._lower_named(node, used)
        finally:
            self._frame, self.label = outer, label
        return [scope[name] for name in results]

    def subgraph(self, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
        require(isinstance(graph, onnx.GraphProto), "it lacks a subgraph")
        require(len(arguments) == len(graph.input), f"its subgraph must take {len(arguments)} input(s)")
        named = {info.name: item for info, item in zip(graph.input, arguments, strict=True)}
        before, is_repeat = self._nodes_left, id(graph) in self._seen
        self._seen[id(graph)], repeats_left = graph, self._repeats_left
        items = self.run(graph.node, [info.name for info in graph.output], named, graph.initializer)
        if is_repeat:
            self._repeats_left = repeats_left - (before - self._nodes_left) - 1
        if self._repeats_left < 0:
            raise InputError(f"the model's loops unroll to more than {_MAX_REPEATED_NODES:,} nodes")
        return list(map(self._widened, items))

    def _lower_named(self, node: onnx.NodeProto, used: set[str]) -> None:
        where = f"{node.op_type} node {self.label!r}: " * (not self._frame.keeps_label)
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise InputError(f"the model expands to more than {MAX_NODES:,} nodes")
        try:
            results = self._lower(node, used)
            produced = dict(zip(node.output, [results] if isinstance(results, Value) else results, strict=False))
            for index, name in enumerate(node.output):
                is_there = produced.get(name) is not None or (name in produced and node.op_type not in LOWERINGS)
                require(is_there or not name or name not in used, f"its output {index} ({name!r}) is not supported")
        except NotKnownError as error:
            raise NotKnownError(f"{where}{error}", error.value) from None
        except IRError as error:
            raise IRError(f"{where}{error}") from None
        except _MALFORMED as error:
            raise IRError(f"{where}it is malformed: {next(iter(str(error).splitlines()), '')}") from None
        self._frame.scope.update(produced)

    def _lower(self, node: onnx.NodeProto, used: set[str]) -> Value | Sequence[Item]:
        frame, name, is_local = self._frame, full_name(node), self._definitions.local_function(node)
        items = [frame.scope[name] if name else None for name in node.input]
        schema = None if is_local else schema_of(node, frame.opsets)
        if schema:
            self._check(node, schema)
        structural = STRUCTURAL.get(name)
        if not (structural or is_local or any(subgraphs(node))):
            require(not any(isinstance(item, tuple) for item in items), "it does not take a sequence")
        if not is_local and (structural or name in LOWERINGS):
            wide = list(map(self._widened, items))
            view = OnnxNode(
                node.op_type,
                frame.opsets[""],
                [item if isinstance(item, Value) else None for item in wide],
                {attribute.name: attribute_value(attribute) for attribute in node.attribute},
                [bool(name) and name in used for name in node.output],
                items,
                wide,
            )
            varies = any(map(self.varies, view.present))
            if varies and not (structural or name in OVER_LENGTHS):
                check_varying_inputs(view, self)
            results = ((varies and OVER_LENGTHS.get(name)) or structural or LOWERINGS[name])(view, self)
            listed = [results] if isinstance(results, Value) else results
            return [self._narrowed(item, _stored_type(view, schema, index)) for index, item in enumerate(listed)]
        if body := self._definitions.body(node, items, frame.opsets):
            inner = _Frame(
                ChainMap(), {**frame.opsets, **opsets_of(body)}, keeps_label=frame.keeps_label or not is_local
            )
            arguments = dict.fromkeys(body.input) | dict(zip(body.input, items, strict=False))
            produced = {name for step in body.node for name in step.output}.union(body.input)
            wanted = [
                name
                for name, actual in zip(body.output, node.output, strict=False)
                if actual in used and name in produced
            ]
            found = dict(zip(wanted, self.run(body.node, wanted, arguments, frame=inner), strict=True))
            return [found.get(name) for name in body.output]
        if (
            schema
            and not is_random(node)
            and all(not item or (isinstance(item, Value) and item.is_constant) for item in items)
        ):
            return self._fold(node)
        raise self._definitions.unsupported() if not frame.keeps_label else IRError(f"it needs the unsupported {name}")

    def _check(self, node: onnx.NodeProto, schema: Any) -> None:
        opset = self._frame.opsets[""]
        is_old = (
            not domain_of(node)
            and opset < MIN_OPSET
            and onnx.defs.get_schema(node.op_type, MIN_OPSET).since_version > opset
        )
        require(not is_old, f"it is from opset {opset}; export the model with opset {MIN_OPSET} or later")
        if not any(subgraphs(node)):  # which the checker would take out of their scope
            checker = onnx.checker.C.CheckerContext()
            checker.ir_version, checker.opset_imports = onnx.IR_VERSION, {node.domain: 1, **self._frame.opsets}
            node.domain = domain_of(node)
            onnx.checker.check_node(node, checker)

    def _widened(self, item: Item) -> Item:
        if not (isinstance(item, Value) and item.dtype in STORAGE):
            return item
        wide = self._wider.get(item) or self.map(cast(X, computed_as(item.dtype)), item)
        if item.is_constant:
            self._wider[item] = wide
        return wide

    def _narrowed(self, item: Item, dtype: DType | None) -> Item:
        """Later nodes read the unrounded tensor, so a float16 model computes in float32 from end to end."""
        if not (isinstance(item, Value) and dtype is not None and dtype != item.dtype == computed_as(dtype)):
            return item
        self._wider[narrow := self.map(cast(X, dtype), item)] = item
        return narrow

    def _fold(self, node: onnx.NodeProto) -> list[Value]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and rarely needed

        feeds = {name: item.array for name in node.input if isinstance(item := self._frame.scope.get(name), Value)}
        try:
            arrays = ReferenceEvaluator(node, dict(self._frame.opsets)).run(None, feeds)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise IRError(f"it cannot be computed from its constant inputs: {error!r}") from None
        return [constant(np.asarray(array)) for array in arrays]


def _stored_type(node: OnnxNode, schema: Any, index: int) -> DType | None:
    """The type that ONNX gives a result, as far as it follows from an attribute or an input."""
    if declared := node.get("output_dtype"):
        return numpy_dtype(declared)
    if not (schema and schema.inputs and schema.outputs):
        return None
    if node.op_type == "DequantizeLinear":
        return node.stored(1).dtype
    wanted = schema.outputs[min(index, len(schema.outputs) - 1)]
    for position, item in enumerate(node.given):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if isinstance(item, Value) and formal.type_str == wanted.type_str and wanted.is_homogeneous:
            return item.dtype
    return None
