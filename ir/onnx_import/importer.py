"""Walks an ONNX graph in dependency order and lowers each node."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from alohac.ir.builder import Builder
from alohac.ir.errors import InputError, IRError
from alohac.ir.graph import Graph, Port, Value, constant
from alohac.ir.onnx_import.inputs import input_ports
from alohac.ir.onnx_import.lowering import LOWERINGS, OnnxNode
from alohac.ir.rewrite import without_dead_nodes
from alohac.ir.types import I8, U8, DType, Ints

MIN_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
_SHAPE_ONLY = ("Shape", "Size")  # constant whatever their input holds
_NEVER_CONSTANT = ("Bernoulli", "Multinomial", "Random", "If", "Loop", "Scan")  # prefixes
_WIDENED: dict[int, DType] = {onnx.TensorProto.INT4: I8, onnx.TensorProto.UINT4: U8}


def _full_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def import_model(model: onnx.ModelProto, shapes: Mapping[str, Ints]) -> Graph:
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=None)
    if opset is not None and not MIN_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise InputError(
            f"the model uses opset {opset}; export it with an opset from {MIN_OPSET} "
            f"to {onnx.defs.onnx_opset_version()}"
        )
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise InputError(f"the model's functions cannot be inlined: {error}") from None
    graph, importer = model.graph, _Importer(opset or MIN_OPSET)
    weights = {tensor.name for tensor in graph.initializer}
    results = [info.name for info in graph.output]
    nodes = _needed_in_order(graph.node, weights | {info.name for info in graph.input}, results)
    importer.refuse_unsupported(nodes, weights)
    inputs = input_ports(graph, shapes)
    scope = {port.name: port.value for port in inputs}
    used = {name for node in nodes for name in node.input}.union(results)
    for tensor in graph.initializer:
        if tensor.name in used:
            try:
                scope[tensor.name] = importer.weight(tensor)
            except (IRError, ValueError, TypeError, KeyError) as error:
                raise InputError(f"the weight {tensor.name!r} cannot be read: {error}") from None
    for node in nodes:
        importer.builder.label = label = node.name or next(filter(None, node.output))
        try:
            importer.lower(node, scope, used)
        except (IRError, ValueError, IndexError, TypeError, onnx.checker.ValidationError) as error:
            raise InputError(f"{node.op_type} node {label!r}: {str(error).splitlines()[0]}") from None
    outputs = tuple(Port(name, scope[name]) for name in results)
    return without_dead_nodes(Graph(inputs, tuple(importer.builder.nodes), outputs))


def _needed_in_order(nodes: Sequence[onnx.NodeProto], given: set[str], results: list[str]) -> list[onnx.NodeProto]:
    """The nodes that `results` depend on, in the file's order as far as dependencies allow."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    readers: dict[int, list[int]] = defaultdict(list)
    waiting: dict[int, int] = {}

    def producers(names: Iterable[str]) -> set[int]:
        computed = [name for name in names if name and name not in given]
        for name in computed:
            if name not in producer:
                raise InputError(f"nothing in the model produces the tensor {name!r}")
        return {producer[name] for name in computed}

    if "" in results:
        raise InputError("an output of the model has no name")
    stack = list(producers(results))
    while stack:
        if (index := stack.pop()) not in waiting:
            sources = producers(nodes[index].input)
            waiting[index] = len(sources)
            for source in sources:
                readers[source].append(index)
            stack += sources
    ready, order = sorted(index for index, count in waiting.items() if not count), []
    while ready:
        order.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(waiting):
        stuck = nodes[min(index for index, count in waiting.items() if count)]
        raise InputError(f"the graph has a cycle, which the tensor {stuck.output[0]!r} depends on")
    return order


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    match attribute.type:
        case onnx.AttributeProto.STRING:
            return value.decode(errors="replace")
        case onnx.AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        case onnx.AttributeProto.TENSOR:
            return numpy_helper.to_array(value)
    return value


class _Importer:
    def __init__(self, opset: int) -> None:
        self.builder = Builder()
        self._opset = opset
        self._four_bit: set[Value] = set()
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = onnx.IR_VERSION
        self._checker.opset_imports = dict.fromkeys(_STANDARD_DOMAINS, opset)

    def weight(self, tensor: onnx.TensorProto) -> Value:
        """4-bit integers are held as bytes."""
        widened = _WIDENED.get(tensor.data_type)
        value = constant(numpy_helper.to_array(tensor), widened)
        if widened:
            self._four_bit.add(value)
        return value

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        known = node.domain in _STANDARD_DOMAINS and onnx.defs.has(node.op_type, self._opset)
        return onnx.defs.get_schema(node.op_type, self._opset) if known else None

    def _body_opset(self, schema: Any) -> int | None:
        """The opset of the function that defines a composite operator."""
        versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
        return max((v for v in versions if v <= self._opset), default=min(versions, default=None))

    def refuse_unsupported(self, nodes: Sequence[onnx.NodeProto], weights: set[str]) -> None:
        constants, unsupported = {"", *weights}, defaultdict(list)
        for node in nodes:
            folds = constants.issuperset(node.input) and not node.op_type.startswith(_NEVER_CONSTANT)
            if folds or node.op_type in _SHAPE_ONLY:
                constants.update(node.output)
            if _full_name(node) in LOWERINGS:
                continue
            schema = self._schema(node)
            if schema is None or not (folds or self._body_opset(schema)):
                unsupported[_full_name(node)].append(node)
        if unsupported:
            listing = "".join(
                f"\n  {op_type}: {len(found)} node(s), first {found[0].name or found[0].output[0]!r}"
                for op_type, found in unsupported.items()
            )
            raise InputError(f"unsupported operators (docs/onnx.md lists the supported ones):{listing}")

    def lower(self, node: onnx.NodeProto, scope: dict[str, Value], used: set[str]) -> None:
        if self._schema(node):
            node.domain = ""
            onnx.checker.check_node(node, self._checker)
        inputs = [scope[name] if name else None for name in node.input]
        results: Value | Sequence[Value | None]
        if lowering := LOWERINGS.get(_full_name(node)):
            attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
            wanted = [bool(name) and name in used for name in node.output]
            view = OnnxNode(node.op_type, self._opset, inputs, attributes, wanted, self._four_bit)
            results = lowering(view, self.builder)
        elif all(value is None or value.is_constant for value in inputs):
            results = self._fold(node, scope)
        else:
            results = self._expand(node, inputs)
        produced = dict(zip(node.output, [results] if isinstance(results, Value) else results, strict=False))
        for index, name in enumerate(node.output):
            if (value := produced.get(name)) is not None:
                scope[name] = value
            elif name and name in used:
                raise IRError(f"its output {index} ({name!r}) is not supported")

    def _fold(self, node: onnx.NodeProto, scope: dict[str, Value]) -> list[Value]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and rarely needed

        feeds = {name: scope[name].array for name in node.input if name}
        try:
            return [
                constant(np.asarray(array)) for array in ReferenceEvaluator(node, {"": self._opset}).run(None, feeds)
            ]
        except (RuntimeError, TypeError, AssertionError, AttributeError) as error:
            raise IRError(f"it cannot be computed from its constant inputs: {error!r}") from None

    def _expand(self, node: onnx.NodeProto, inputs: list[Value | None]) -> list[Value | None]:
        """Lowers the function body by which ONNX defines a composite operator."""
        schema: Any = onnx.defs.get_schema(node.op_type, self._opset)  # its type stub lacks the functions
        opset = self._body_opset(schema)
        if opset is None:
            raise IRError(f"it needs the operator {node.op_type}, which is not supported")
        if opset in schema.function_opset_versions:
            definition = schema.get_function_with_opset_version(opset)
        else:
            types = [_type_proto(value).SerializeToString() for value in inputs]
            definition = schema.get_context_dependent_function_with_opset_version(
                opset, node.SerializeToString(), types
            )
        body = onnx.FunctionProto.FromString(definition)
        if not body.node:
            raise IRError("this form of it is not supported")
        attributes = {
            name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type
        }
        attributes.update({attribute.name: attribute for attribute in node.attribute})
        scope = {name: value for name, value in zip(body.input, inputs, strict=False) if value is not None}
        inner = _Importer(next((entry.version for entry in body.opset_import if not entry.domain), opset))
        inner.builder = self.builder
        used = {name for step in body.node for name in step.input}.union(body.output)
        for step in body.node:
            step.input[:] = [name if name in scope else "" for name in step.input]
            _bind_attributes(step, attributes)
            inner.lower(step, scope, used)
        return [scope.get(name) for name in body.output]


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _bind_attributes(step: onnx.NodeProto, given: dict[str, onnx.AttributeProto]) -> None:
    """Replaces a function body's references to its caller's attributes."""
    for attribute in list(step.attribute):
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            step.attribute.remove(attribute)
