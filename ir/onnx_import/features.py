"""The operators of ai.onnx.ml that prepare features."""

import math

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import IRError, require
from alohac.ir.expr import Literal, X, Y, Z, call, cast, clamp
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import numbers, one_of, single
from alohac.ir.onnx_import.forests import lookup_tree
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as, lowers
from alohac.ir.onnx_import.scores import as_rows, converted
from alohac.ir.ops import Gather, Pad, Reduce
from alohac.ir.ops.forest import Forest
from alohac.ir.types import DTYPES, F32, I32, I64, Array, DType

_F64 = DTYPES["f64"]
_SPARSEST_TABLE = 8  # entries to a key
_EXACT_IN_DOUBLE = 2**53


def _per_feature(node: OnnxNode, name: str, dtype: DType) -> Value:
    x = node[0]
    require(x.type.rank, "it takes features, not a scalar")
    axis = min(1, x.type.rank - 1)
    return constant(numbers(node, name, dtype, 1, x.shape[axis]).reshape(-1, *[1] * (x.type.rank - 1 - axis)))


@lowers("ai.onnx.ml.Scaler")
def _scaler(node: OnnxNode, b: Builder) -> Value:
    x = node[0] if node[0].dtype == _F64 else converted(b, node[0])
    return converted(b, b.map((X - Y) * Z, x, *(_per_feature(node, name, x.dtype) for name in ("offset", "scale"))))


@lowers("ai.onnx.ml.Normalizer")
def _normalizer(node: OnnxNode, b: Builder) -> Value:
    x, norm = converted(b, as_rows(b, node[0])), one_of(node, "norm", "MAX", ("MAX", "L1", "L2"))
    terms = b.map({"MAX": X, "L1": call("abs", X), "L2": X * X}[norm], x)
    total = b.apply(Reduce("max" if norm == "MAX" else "sum", (1,)), terms)
    size = call("sqrt", X) if norm == "L2" else X
    divisor = b.map(call("if_less", 0.0, call("abs", X), size, X + 1.0), total)  # 1 for 0, and NaN stays
    return b.reshape(b.map(X / Y, x, divisor), node[0].shape)


@lowers("ai.onnx.ml.Imputer")
def _imputer(node: OnnxNode, b: Builder) -> Value:
    x = node[0]
    if x.dtype.kind == "f":
        values, replaced = (
            _per_feature(node, "imputed_value_floats", x.dtype),
            single(node, "replaced_value_float", 0.0),
        )
    else:
        values, replaced = _per_feature(node, "imputed_value_int64s", x.dtype), single(node, "replaced_value_int64", 0)
    if math.isnan(replaced):
        return b.map(call("where", call("equal", X, X), X, Y), x, values)
    wide = x.dtype if x.dtype.kind == "f" else I64
    return b.map(call("where", call("equal", cast(X, wide), Literal(replaced, wide)), Y, X), x, values)


@lowers("ai.onnx.ml.Binarizer")
def _binarizer(node: OnnxNode, b: Builder) -> Value:
    x = node[0] if node[0].dtype.kind == "f" else converted(b, node[0])
    threshold, one, zero = (Literal(value, x.dtype) for value in (single(node, "threshold", 0.0), 1, 0))
    return converted(b, b.map(call("if_less", threshold, X, one, zero), x), node[0].dtype)


@lowers("ai.onnx.ml.ArrayFeatureExtractor")
def _extractor(node: OnnxNode, b: Builder) -> Value:
    x, indices = node[0], b.reshape(node[1], (node[1].type.size,))
    require(x.type.rank and indices.dtype.kind == "i", f"it cannot index {x.type} by {node[1].type}")
    return b.reshape(lower_as(node, b, "Gather", x, indices, axis=-1), (*(x.shape[:-1] or (1,)), indices.type.size))


@lowers("ai.onnx.ml.FeatureVectorizer")
def _vectorizer(node: OnnxNode, b: Builder) -> Value:
    """Each input is cut or filled to its stated width."""
    parts = []
    for x, width in zip(node.present, numbers(node, "inputdimensions", I64, len(node.present)).tolist(), strict=True):
        require(width > 0, "the width of an input must be positive")
        rows = as_rows(b, b.reshape(x, (x.shape[0], math.prod(x.shape[1:]))) if x.type.rank > 2 else x)
        part = converted(b, b.take(rows, 1, 0, min(width, rows.shape[1])))
        parts.append(b.apply(Pad((0, 0), (0, width - part.shape[1])), part))
    require(parts, "it has no input")
    return b.concat(parts, 1)


@lowers("ai.onnx.ml.OneHotEncoder")
def _one_hot(node: OnnxNode, b: Builder) -> Value:
    """An unknown category gives zeros, even where the model asks for an error."""
    categories = numbers(node, "cats_int64s", I64)
    require(categories.size, "its categories must be integers")
    require(len(np.unique(categories)) == len(categories), "it lists a category twice")
    x = converted(b, b.reshape(node[0], (*node[0].shape, 1)), I64)
    return b.map(cast(call("equal", X, Y), F32), x, constant(categories))


def _encoder_list(node: OnnxNode, stem: str) -> Array:
    if isinstance(tensor := node.get(f"{stem}_tensor"), np.ndarray) and tensor.dtype.kind in "fiu":
        return tensor.reshape(-1)
    for suffix, dtype in (("int64s", I64), ("floats", F32)):
        if f"{stem}_{suffix}" in node.attributes:
            return numbers(node, f"{stem}_{suffix}", dtype)
    raise IRError(f"its {stem} must be numbers; strings are not supported")


@lowers("ai.onnx.ml.LabelEncoder")
def _label_encoder(node: OnnxNode, b: Builder) -> Value:
    """Integer keys that lie close together index a table. A tree searches among any others."""
    x, keys, values = node[0], _encoder_list(node, "keys"), _encoder_list(node, "values")
    require(len(keys) == len(values) > 0, "it needs one value for each key")
    require(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.type}")
    plain = single(node, "default_float", -0.0) if values.dtype.kind == "f" else single(node, "default_int64", -1)
    default = numbers(node, "default_tensor", values.dtype, 0, 1)
    table = np.append(values, default if default.size else np.array(plain).astype(values.dtype))
    cases = {key: position for position, key in reversed(list(enumerate(keys.tolist())))}
    if keys.dtype.kind != "f":
        low, high = min(cases) - 1, max(cases) + 1
        require(max(-low, high) <= _EXACT_IN_DOUBLE, "a key is beyond 2**53")
        if high - low <= _SPARSEST_TABLE * len(cases):
            table = table[[cases.get(key, -1) for key in range(low, high + 1)]]
            index = cast(clamp(cast(X, I64), Literal(low, I64), Literal(high, I64)) - Literal(low, I64), I32)
            return b.apply(Gather(0), constant(table), b.map(index, x))
    dtype = F32 if x.dtype == F32 and len(table) < 2**24 else _F64
    missing = min((position for key, position in cases.items() if math.isnan(key)), default=len(keys))
    column, positions = converted(b, b.reshape(x, (x.type.size, 1)), dtype), np.arange(len(table), dtype=dtype)
    found = lookup_tree(cases, len(keys), missing, dtype).apply(b, column, positions[:, None], np.zeros(1), Forest(1))
    return b.apply(Gather(0), constant(table), converted(b, b.reshape(found, x.shape), I32))


@lowers("ai.onnx.ml.ZipMap")
def _zip_map(node: OnnxNode, b: Builder) -> Value:
    """The scores stay a tensor, whose columns are the model's classes in their order."""
    return node[0]
