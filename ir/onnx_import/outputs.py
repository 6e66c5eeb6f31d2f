"""Makes the outputs of a model ports: in their declared types, with their counts, and tied to their states."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from alohac.ir.errors import InputError
from alohac.ir.expr import X, cast
from alohac.ir.graph import Port, Value
from alohac.ir.lengths import LengthBuilder
from alohac.ir.onnx_import.lowering import Item
from alohac.ir.storage import STORAGE

_STORED_TYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype)): storage for dtype, storage in STORAGE.items()}


def output_ports(
    b: LengthBuilder,
    declared: Sequence[onnx.ValueInfoProto],
    items: Sequence[Item],
    inputs: Sequence[Port],
    states: Mapping[str, str],
) -> tuple[Port, ...]:
    ports, counts, names = [], [], {info.name for info in declared}
    for info, value in zip(declared, items, strict=True):
        b.label = info.name
        if not isinstance(value, Value):
            raise InputError(f"output {info.name!r} is a sequence or an absent optional, not a tensor")
        if len(lengths := b.lengths(value)) > 1:
            raise InputError(f"output {info.name!r} varies in length along more than one axis")
        for axis, count in lengths.items():
            name = f"{info.name}_count"
            while name in names:
                name += "_"
            names.add(name)
            counts.append(Port(name, count, counts=info.name, axis=axis))
        if (storage := _STORED_TYPES.get(info.type.tensor_type.elem_type)) and value.dtype == storage.wider:
            value = b.map(cast(X, storage.dtype), value)
        ports.append(Port(info.name, b.cleared(value)))
    return (*_with_states(ports, inputs, states, {port.counts for port in counts}), *counts)


def _with_states(
    outputs: list[Port], inputs: Sequence[Port], states: Mapping[str, str], varying: set[str]
) -> list[Port]:
    types, positions = {port.name: port.value.type for port in inputs}, {p.name: at for at, p in enumerate(outputs)}
    for old, new in states.items():
        for name, known, side in ((old, types, "inputs"), (new, positions, "outputs")):
            if name not in known:
                raise InputError(f"--state names {name!r}, but the {side} are {', '.join(map(repr, known))}")
        port = outputs[positions[new]]
        if port.updates:
            raise InputError(f"--state names {new!r} twice")
        if port.value.type != types[old] or new in varying:
            found = "varies in length" if new in varying else f"is {port.value.type}"
            raise InputError(f"--state {old}={new}: a state must keep its type {types[old]}, but {new!r} {found}")
        outputs[positions[new]] = replace(port, updates=old)
    return outputs
