"""The lists of class names that scikit-learn's exporter stores as weights."""

from collections import defaultdict

import numpy as np
import onnx

from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.dependencies import names_read
from alohac.ir.types import I64

_PICKING = ("ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze")


def class_positions(graph: onnx.GraphProto) -> dict[str, Value]:
    """0, 1, 2 and so on for each list of strings whose entries are only picked and passed on to the outputs."""
    lists = [t for t in graph.initializer if t.data_type == onnx.TensorProto.STRING and t.dims == [len(t.string_data)]]
    readers = defaultdict(list)
    for node in graph.node if lists else ():
        for name in names_read(node):
            readers[name].append(node)

    def is_only_picked(name: str) -> bool:
        waiting, seen = [name], {name}
        while waiting:
            for node in readers[name := waiting.pop()]:
                if node.op_type not in _PICKING or name in node.input[1:]:
                    return False
                waiting += set(node.output) - seen
                seen.update(node.output)
        return True

    return {t.name: constant(np.arange(len(t.string_data)), I64) for t in lists if is_only_picked(t.name)}
