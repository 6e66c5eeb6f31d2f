"""Converts the JSON files of ALOHA's own tools, whose numbers have no units, to alohac's form."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]

_SIZES = ("global_memory_size", "kernel_memory_size", "local_memory_size")
_MOST_MEGABYTES = 2**16  # a larger size is in bytes, and a larger frequency in hertz
_CPU = re.compile(r"arm|cpu|cortex|risc", re.IGNORECASE)
_USUAL_WIDTH = 32


def is_aloha_dialect(document: Fields) -> bool:
    cores = document.get("cores")
    lists_operators = isinstance(cores, list) and any(isinstance(c, dict) and "supported_operator" in c for c in cores)
    return lists_operators or not {"core_types", "peak performance", "peakperformance"}.isdisjoint(document)


def _records(parent: Fields, key: str) -> list[Fields]:
    records = parent.get(key, [])
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise ValueError(f"{key}: it must be a list of objects")
    return records


def _with_unit(value: object, unit: str) -> object:
    """Text has its unit already, and zero means unknown."""
    return f"{value} {unit}" if value and isinstance(value, int | float) else value or None


def _bare_sizes(document: Fields) -> Iterator[tuple[str, float]]:
    nested = [
        (f"{key}[{i}].", core) for key in ("core_types", "cores") for i, core in enumerate(_records(document, key))
    ]
    for path, record in [("", document), *nested]:
        yield from ((path + key, size) for key in _SIZES if (size := record.get(key)) and isinstance(size, int | float))


def _size_unit(document: Fields) -> str:
    """A file that counts megabytes does so throughout. Beside a size in bytes, a small one could mean anything."""
    sizes = dict(_bare_sizes(document))
    large = [field for field, size in sizes.items() if size > _MOST_MEGABYTES]
    if large and (small := [f"{field} ({size})" for field, size in sizes.items() if field not in large]):
        raise ValueError(
            f"the unit of {', '.join(small)} is ambiguous, because {large[0]} counts bytes; "
            'write each with its unit, such as "768 KiB"'
        )
    return "B" if large else "MiB"


def _operator(entry: Fields) -> Fields:
    modes = [
        {
            "activation_width": mode.get("activation_width", _USUAL_WIDTH),
            "data_width": mode.get("data_width", _USUAL_WIDTH),
            "performance": _with_unit(mode.get("performance"), "GOPS"),
        }
        for mode in _records(entry, "operator_mode") or [entry]
    ]
    return {"name": str(entry.get("name", "")).lower().replace("_", "+"), "modes": modes}


def _with_its_type(core: Fields, number: int, types: list[Fields]) -> Fields:
    found = [kind for kind in types if all(kind.get(key) == core.get(key) for key in ("type", "subtype"))]
    if types and len(found) != 1:
        raise ValueError(f"cores[{number}].type: {len(found)} entries of core_types have its type and subtype")
    return found[0] | core if found else core


def _core(core: Fields, number: int, size_unit: str) -> Fields:
    """Ids repeat in these files, so cores are numbered as they are listed."""
    frequency = core.get("max_frequency")
    is_in_hertz = isinstance(frequency, int | float) and frequency > _MOST_MEGABYTES
    return {
        "name": core.get("name"),
        "id": number,
        "kind": "cpu" if _CPU.match(str(core.get("type", core.get("name")))) else "accelerator",
        "local_memory_size": _with_unit(core.get("local_memory_size"), size_unit),
        "max_frequency": _with_unit(frequency, "Hz" if is_in_hertz else "MHz"),
        "max_power": _with_unit(core.get("max_power"), "W"),
        "gating_available": core.get("gating_available", False),
        "operators": list(map(_operator, _records(core, "supported_operator"))),
    }


def _connections(document: Fields) -> list[Fields]:
    """Those whose ends are known: from the matrix of bandwidths, or with both ids."""
    matrix = document.get("activations_bandwidth", [])
    if not (isinstance(matrix, list) and all(isinstance(row, list) for row in matrix)):
        raise ValueError("activations_bandwidth: it must be a list of rows")
    links = [link for link in _records(document, "connections") if {"sourceID", "destID"} <= link.keys()]
    links += [
        {"name": f"{source} to {destination}", "bandwidth": bandwidth, "sourceID": source, "destID": destination}
        for source, row in enumerate(matrix)
        for destination, bandwidth in enumerate(row)
        if bandwidth
    ]
    return [link | {"id": i, "bandwidth": _with_unit(link.get("bandwidth"), "GB/s")} for i, link in enumerate(links)]


def from_aloha(document: Fields) -> Fields:
    unit, types = _size_unit(document), _records(document, "core_types")
    peak = document.get("peak performance", document.get("peakperformance"))
    return {
        "name": document.get("name"),
        "version": document.get("version", ""),
        "peak_performance": _with_unit(peak, "GOPS"),
        "peak_power": _with_unit(document.get("peak_power"), "W"),
        "global_memory_size": _with_unit(document.get("global_memory_size"), unit),
        "kernel_memory_size": _with_unit(document.get("kernel_memory_size"), unit),
        "to_mem_bandwidth": _with_unit(document.get("to_mem_bandwidth"), "GB/s"),
        "cores": [_core(_with_its_type(c, i, types), i, unit) for i, c in enumerate(_records(document, "cores"))],
        "connections": _connections(document),
    }
