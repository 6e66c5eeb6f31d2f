"""Where an operator's meaning comes from: a lowering, a function of the model, or ONNX's own function body."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from alohac.ir.errors import InputError, IRError, require
from alohac.ir.graph import MAX_DEPTH, Value
from alohac.ir.onnx_import.context import STRUCTURAL
from alohac.ir.onnx_import.dependencies import names_read, subgraphs
from alohac.ir.onnx_import.lowering import LOWERINGS

MAX_NODES = 500_000  # with functions expanded
MIN_OPSET = 7
_SHAPE_ONLY = ("Shape", "Size")  # constant whatever their input holds
_RANDOM = ("Bernoulli", "Multinomial", "Random")  # prefixes


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def full_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {domain_of(entry): entry.version for entry in sorted(owner.opset_import, key=lambda entry: entry.version)}
    if not all(0 < version < 2**16 for version in opsets.values()):
        raise InputError("the model has an opset that does not exist")
    return opsets


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Any:
    """Its type stub lacks the functions."""
    key = node.op_type, opsets.get(domain := domain_of(node), 1), domain
    return onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_RANDOM)


def _body_opset(schema: Any, opset: int) -> int | None:
    """The opset of the function that defines a composite operator."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    return max((v for v in versions if v <= opset), default=min(versions, default=None))


class Definitions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(domain_of(own), own.name, own.overload): own for own in model.functions}
        self._sizes: dict[int, int] = {}
        self._unsupported: dict[str, list[onnx.NodeProto]] = defaultdict(list)

    def local_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def check(self, nodes: Sequence[onnx.NodeProto], constants: set[str], opsets: Mapping[str, int]) -> None:
        """Lists all unsupported operators at once. One in a subgraph only counts when its branch is compiled."""
        if self._survey(nodes, constants, opsets, depth=0, is_certain=True) > MAX_NODES:
            raise InputError(f"the model has more than {MAX_NODES:,} nodes, counting those in its functions")
        if "" in self._unsupported:
            raise self.unsupported()

    def unsupported(self) -> InputError:
        listing = "".join(
            f"\n  {name}: {len(found)} node(s), first {found[0].name or ''.join(found[0].output[:1])!r}"
            for name, found in self._unsupported.items()
            if name
        )
        return InputError(f"unsupported operators (docs/operators.md lists the supported ones):{listing}")

    def _survey(
        self,
        nodes: Sequence[onnx.NodeProto],
        constants: set[str],
        opsets: Mapping[str, int],
        depth: int,
        is_certain: bool,
    ) -> int:
        """Returns how many nodes these expand to."""
        if depth > MAX_DEPTH:
            raise InputError(f"the model's functions and subgraphs nest more than {MAX_DEPTH} deep, or call themselves")
        size, constants = len(nodes), set(constants)
        for node in nodes:
            folds = constants >= names_read(node) and not is_random(node)
            constants.update(node.output if folds or node.op_type in _SHAPE_ONLY else ())
            for graph in subgraphs(node):
                size += self._survey(
                    graph.node, {tensor.name for tensor in graph.initializer}, opsets, depth + 1, False
                )
            if function := self.local_function(node):
                if id(function) not in self._sizes:
                    inner = {**opsets, **opsets_of(function)}
                    self._sizes[id(function)] = self._survey(function.node, set(), inner, depth + 1, is_certain)
                size += self._sizes[id(function)]
            elif not ((name := full_name(node)) in LOWERINGS or name in STRUCTURAL):
                schema = schema_of(node, opsets)
                if not schema or is_random(node) or not (folds or _body_opset(schema, opsets.get(domain_of(node), 1))):
                    self._unsupported[name or "(no name)"].append(node)
                    self._unsupported.update({"": []} if is_certain else {})
        return size

    def body(
        self, node: onnx.NodeProto, inputs: Sequence[object], opsets: Mapping[str, int]
    ) -> onnx.FunctionProto | None:
        """The function that a node calls, with the node's attributes in place."""
        if local := self.local_function(node):
            body, defaults = onnx.FunctionProto(), {attribute.name: attribute for attribute in local.attribute_proto}
            body.CopyFrom(local)
        else:
            schema = schema_of(node, opsets)
            if not schema or is_random(node) or not (opset := _body_opset(schema, opsets.get(domain_of(node), 1))):
                return None
            body = onnx.FunctionProto.FromString(_standard_body(schema, opset, node, inputs))
            require(body.node, "this form of it is not supported")
            defaults = {
                name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type
            }
        _bind_attributes(body.node, defaults | {attribute.name: attribute for attribute in node.attribute})
        _leave_out(
            body.node, set(body.input) - {name for name, actual in zip(body.input, node.input, strict=False) if actual}
        )
        return body


def _standard_body(schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[object]) -> bytes:
    if opset in schema.function_opset_versions:
        return bytes(schema.get_function_with_opset_version(opset))
    types = [_type_proto(item).SerializeToString() for item in inputs]
    try:
        return bytes(schema.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), types))
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise IRError(str(error)) from None


def _type_proto(item: object) -> onnx.TypeProto:
    if isinstance(item, tuple):
        return onnx.helper.make_sequence_type_proto(_type_proto(next(iter(item), None)))
    if not isinstance(item, Value):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(item.dtype), item.shape)


def _bind_attributes(nodes: Sequence[onnx.NodeProto], given: dict[str, onnx.AttributeProto]) -> None:
    """Replaces a function body's references to its caller's attributes."""
    for node in nodes:
        for graph in subgraphs(node):
            _bind_attributes(graph.node, given)
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)


def _leave_out(nodes: Sequence[onnx.NodeProto], absent: set[str]) -> None:
    for node in nodes if absent else ():
        node.input[:] = ["" if name in absent else name for name in node.input]
        for graph in subgraphs(node):
            _leave_out(graph.node, absent)
