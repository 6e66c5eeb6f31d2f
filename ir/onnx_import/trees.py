"""The tree ensembles of ai.onnx.ml."""

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import import scores
from alohac.ir.onnx_import.attributes import numbers, one_of, positive
from alohac.ir.onnx_import.forests import Ensemble, Splits, Test, trees_of
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.ops.forest import STARTS, ForestKind
from alohac.ir.types import DTYPES, F32, I64, Array

_F64 = DTYPES["f64"]
_LEAF, _UNKNOWN = -1, -2
_MODES = {f"BRANCH_{test.name}": test.value for test in Test if test != Test.MEMBER} | {"LEAF": _LEAF}
_AGGREGATES: dict[str, ForestKind] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}


def _features(node: OnnxNode, b: Builder) -> Value:
    x = scores.as_rows(b, node[0])
    return x if x.dtype == _F64 else scores.converted(b, x)


def _passes_nan(node: OnnxNode, count: int) -> Array:
    flags = numbers(node, "nodes_missing_value_tracks_true", I64, 0, count)
    return np.asarray(flags == 1 if flags.size else np.zeros(count, bool))


def _listed_ensemble(node: OnnxNode, x: Value, prefix: str, targets: int) -> Ensemble:
    """From before version 5, where splits and leaves are in one list, and each tree numbers its own."""
    names = node.get("nodes_modes")
    require(isinstance(names, list) and names, "it has no nodes")
    tests = np.array([_MODES.get(name, _UNKNOWN) for name in names])
    trees, ids, features, *branches = (
        numbers(node, f"nodes_{name}", I64, len(tests))
        for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    is_split, keys = tests != _LEAF, _keys(trees, ids)
    order = np.argsort(keys)
    require(np.diff(keys[order]).all(), "two nodes have the same id")
    numbered = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))

    def find(in_trees: Array, wanted: Array) -> Array:
        sought = _keys(in_trees, wanted)
        found = order[np.searchsorted(keys[order], sought).clip(max=len(keys) - 1)]
        require((keys[found] == sought).all(), "it names a node that does not exist")
        return np.asarray(numbered[found])

    splits = Splits(
        numbered[np.sort(np.unique(trees, return_index=True)[1])],
        tests[is_split],
        features[is_split],
        numbers(node, "nodes_values", _F64, len(tests))[is_split],
        np.stack([find(trees[is_split], branch[is_split]) for branch in branches], axis=1),
        _passes_nan(node, len(tests))[is_split],
        {},
    )
    weights, leaves = numbers(node, f"{prefix}_weights", x.dtype), int((~is_split).sum())
    *holders, columns = (numbers(node, f"{prefix}_{name}", I64, len(weights)) for name in ("treeids", "nodeids", "ids"))
    ends = find(*holders)
    kept = ends < 0  # old exporters give weights to splits too
    return Ensemble(trees_of(splits, x.type, leaves), (leaves, targets), ~ends[kept], columns[kept], weights[kept])


def _keys(trees: Array, ids: Array) -> Array:
    require(not ((trees | ids) >> 31).any(), "the id of a tree or a node is out of range")
    return np.asarray(trees << 31 | ids)


def _aggregated(b: Builder, x: Value, ensemble: Ensemble, aggregate: str) -> Value:
    kind = _AGGREGATES[aggregate]
    y = ensemble.scores(b, x, kind)
    if aggregate == "AVERAGE":
        return b.map(X / Literal(len(ensemble.trees.roots), x.dtype), y)
    if kind != "sum":  # a target that no leaf names is zero
        return b.map(call("where", call("equal", X, Literal(STARTS[kind], x.dtype)), Literal(0, x.dtype), X), y)
    return y


def _raised(b: Builder, y: Value, base: Array) -> Value:
    return b.map(X + Y, y, constant(base)) if base.any() else y


@lowers("ai.onnx.ml.TreeEnsembleRegressor")
def _regressor(node: OnnxNode, b: Builder) -> Value:
    x, targets = _features(node, b), positive(node, "n_targets")
    aggregate = one_of(node, "aggregate_function", "SUM", _AGGREGATES)
    y = _aggregated(b, x, _listed_ensemble(node, x, "target", targets), aggregate)
    y = _raised(b, y, numbers(node, "base_values", x.dtype, 0, targets))
    return scores.transformed(b, scores.converted(b, y, F32), scores.transform_of(node))


@lowers("ai.onnx.ml.TreeEnsembleClassifier")
def _classifier(node: OnnxNode, b: Builder) -> list[Value]:
    x, labels = _features(node, b), scores.class_labels(node, "classlabels_int64s")
    require(len(labels) > 1, "it has only one class")
    if len(labels) == 2:
        return _binary_classifier(node, b, x, labels)
    ensemble, base = (
        _listed_ensemble(node, x, "class", len(labels)),
        numbers(node, "base_values", x.dtype, 0, len(labels)),
    )
    y = ranked = _raised(b, ensemble.scores(b, x), base)
    if not base.size and len(ensemble.always_scored) < len(labels):  # a class that no leaf names cannot win
        unnamed = call("if_less", Y, Literal(1, x.dtype), Literal(-np.inf, x.dtype), X)
        ranked = b.map(unnamed, y, ensemble.votes(b, x))
    label = scores.best_label(node, b, ranked, labels)
    return [label, scores.transformed(b, scores.converted(b, y), scores.transform_of(node))]


def _binary_classifier(node: OnnxNode, b: Builder, x: Value, labels: Array) -> list[Value]:
    """Exporters give the leaves one score, that of the second class, and file it under the first."""
    named, base = set(numbers(node, "class_ids", I64).tolist()), numbers(node, "base_values", x.dtype, 0, 1, 2)
    is_lone, transform = 1 not in named and base.size < 2, scores.transform_of(node)
    ensemble = _listed_ensemble(node, x, "class", 1 if is_lone else 2)
    is_probability = len(named) == 1 and bool((ensemble.weights >= 0).all())
    y = ensemble.scores(b, x)
    if is_lone:
        decisive = _raised(b, y, base)
        y = scores.both_classes(b, decisive, transform, is_probability)
    else:
        require(named == ensemble.always_scored, "only some of its leaves score one of its two classes")
        if 1 in named and base.size == 2:
            y = b.map(X * Y, _raised(b, b.take(y, 1, 0, 1), base[1:]), constant([-(0 in named), 1], x.dtype))
        else:
            y = _raised(b, y, np.pad(base, (0, 2 - base.size)) * [0 in named, 1 in named])
        decisive = b.take(y, 1, int(1 in named), 1)
        y = scores.transformed(b, scores.converted(b, y), transform)
    wins = call("less", Literal(0.5 if is_probability else 0, x.dtype), X)
    return [scores.label_if(b, wins, labels if len(named) == 1 else np.arange(2), decisive), y]


@lowers("ai.onnx.ml.TreeEnsemble")
def _ensemble(node: OnnxNode, b: Builder) -> Value:
    x, tests = _features(node, b), numbers(node, "nodes_modes", I64)
    features, *branches = (
        numbers(node, f"nodes_{name}", I64, len(tests))
        for name in ("featureids", "truenodeids", "falsenodeids", "trueleafs", "falseleafs")
    )
    ids, is_leaf, roots = (
        np.stack(branches[:2], axis=1),
        np.stack(branches[2:], axis=1),
        numbers(node, "tree_roots", I64),
    )
    require((ids >= 0).all() and (roots >= 0).all(), "the id of a node is negative")
    listed, holders = numbers(node, "membership_values", _F64), np.flatnonzero(tests == Test.MEMBER).tolist()
    sets = [part[~np.isnan(part)].tolist() for part in np.split(listed, np.flatnonzero(np.isnan(listed[:-1])) + 1)]
    require(len(holders) == len(sets) * bool(listed.size), "it needs a set of values for each test of membership")
    splits = Splits(
        roots,
        tests,
        features,
        numbers(node, "nodes_splits", _F64, len(tests)),
        np.where(is_leaf, ~ids, ids),
        _passes_nan(node, len(tests)),
        dict(zip(holders, sets, strict=False)),
    )
    weights = numbers(node, "leaf_weights", x.dtype)
    targets, shape = numbers(node, "leaf_targetids", I64, len(weights)), (len(weights), positive(node, "n_targets"))
    ensemble = Ensemble(trees_of(splits, x.type, len(weights)), shape, np.arange(len(weights)), targets, weights)
    y = _aggregated(b, x, ensemble, list(_AGGREGATES)[one_of(node, "aggregate_function", 1, range(len(_AGGREGATES)))])
    return scores.transformed(b, y, scores.TRANSFORMS[one_of(node, "post_transform", 0, range(len(scores.TRANSFORMS)))])
