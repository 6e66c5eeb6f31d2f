"""Reduces trees with any of ONNX's tests to the forest operator, which has only `<=`."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import IRError, require
from alohac.ir.expr import X, call
from alohac.ir.graph import Value, constant
from alohac.ir.ops.forest import COMBINATIONS, STARTS, Forest, ForestKind
from alohac.ir.types import I32, I64, Array, DType, TensorType


class Test(IntEnum):
    """With the names and numbers that ONNX gives them."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Splits:
    """As a model gives them. A root or a child is a split, or -1 - n for leaf n."""

    roots: Array
    tests: Array
    features: Array
    values: Array
    children: Array  # [splits, 2]: if the test holds, and if not
    passes_nan: Array
    members: dict[int, list[float]]  # of each split whose test is MEMBER


@dataclass(frozen=True)
class Trees:
    """The splits of `Forest`, tree by tree. The feature -1 - n is the negative of feature n."""

    roots: Array
    features: Array
    thresholds: Array
    children: Array

    def apply(self, b: Builder, x: Value, leaves: Array, columns: Array, op: Forest) -> Value:
        """Equal leaves are stored once."""
        features = self.features
        if (features < 0).any():
            parts = [x] * bool((features >= 0).any()) + [b.map(call("neg", X), x)]
            features = np.where(features < 0, ~features + x.shape[1] * (len(parts) - 1), features)
            x = b.concat(parts, 1)
        as_bytes = np.ascontiguousarray(leaves).view(f"V{leaves[0].nbytes}").reshape(-1)
        _, kept, numbers = np.unique(as_bytes, return_index=True, return_inverse=True)
        children = self.children.copy()
        children[children < 0] = ~numbers[~children[children < 0]]
        indices = [constant(table, I32) for table in (self.roots, columns, features)]
        return b.apply(op, x, *indices, constant(self.thresholds), constant(children, I32), constant(leaves[kept]))


def _below(values: Array) -> Array:
    """`x <= _below(v)` says `x < v`. Nothing is below minus infinity, and nothing is at most NaN."""
    with np.errstate(all="ignore"):
        return np.where(values == -np.inf, np.nan, np.nextafter(values, -np.inf)).astype(values.dtype)


def _rounded_down(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        nearest = values.astype(dtype)
    return np.where(nearest > values, _below(nearest), nearest)


class _Searches:
    """Binary searches among exact values, as further splits that are numbered from `first` on."""

    def __init__(self, first: int, dtype: DType) -> None:
        self._first, self._dtype = first, dtype
        self.features: list[int] = []
        self.thresholds: list[float] = []
        self.children: list[tuple[int, int]] = []

    def _split(self, feature: int, threshold: float, children: tuple[int, int]) -> int:
        self.features.append(feature)
        self.thresholds.append(threshold)
        self.children.append(children)
        return self._first + len(self.features) - 1

    def add(self, feature: int, cases: dict[float, int], otherwise: int, missing: int) -> int:
        """The root of a search that leads from each key to its case, and from NaN to `missing`."""
        keys = np.sort(list(cases))
        keys = keys[_rounded_down(keys, self._dtype) == keys].astype(self._dtype)
        bounds = np.stack([_below(keys), keys], axis=1).reshape(-1).tolist()
        ends = [end for key in keys.tolist() for end in (otherwise, cases[key])] + [otherwise]
        if missing != otherwise:  # NaN fails every test, so it comes last
            bounds, ends = [*bounds, np.inf], [*ends, missing]
        if bounds and np.isnan(bounds[0]):
            bounds, ends = bounds[1:], ends[1:]

        def search(low: int, high: int) -> int:
            middle = (low + high) // 2
            if low == high:
                return ends[low]
            return self._split(feature, bounds[middle], (search(low, middle), search(middle + 1, high)))

        return search(0, len(bounds)) if bounds else self.constant(otherwise)

    def constant(self, end: int) -> int:
        return self._split(0, 0.0, (end, end))


def lookup_tree(cases: dict[float, int], otherwise: int, missing: int, dtype: DType) -> Trees:
    """One tree, which takes its only feature from each key to the leaf with that number."""
    searches = _Searches(0, dtype)
    root = searches.add(0, {key: ~leaf for key, leaf in cases.items()}, ~otherwise, ~missing)
    tables = np.array(searches.features), np.array(searches.thresholds, dtype), np.array(searches.children)
    return _in_order(Trees(np.array([root]), *tables))


def _search_for_sets(splits: Splits, searches: _Searches) -> dict[int, int]:
    """The search that replaces each test of equality. LightGBM writes a set as a chain of them, which takes one."""
    children = np.where((splits.tests == Test.NEQ)[:, None], splits.children[:, ::-1], splits.children)
    sets = np.flatnonzero(splits.tests >= Test.EQ)
    ends = dict(zip(sets.tolist(), children[sets].tolist(), strict=True))
    parents = np.bincount(np.maximum(np.append(children, splits.roots), -1) + 1, minlength=len(children) + 1)[1:]
    chained = {
        other
        for split, (_, other) in ends.items()
        if other in ends and parents[other] == 1 and splits.features[other] == splits.features[split]
    }
    roots = {}
    for head in (split for split in ends if split not in chained):
        cases: dict[float, int] = {}
        split, missing = head, None
        while split == head or split in chained:
            equal, other = ends[split]
            for key in splits.members.get(split, [float(splits.values[split])]):
                cases.setdefault(key, equal)
            if missing is None and splits.passes_nan[split] and splits.tests[split] != Test.NEQ:
                missing = equal
            require(other != head, "a tree has a cycle")
            split = other
        roots[head] = searches.add(int(splits.features[head]), cases, split, split if missing is None else missing)
    return roots


def trees_of(splits: Splits, x: TensorType, leaves: int) -> Trees:
    """A split that sends NaN the way of small numbers becomes a test of the negated feature."""
    count, tests, ends = len(splits.tests), splits.tests, np.append(splits.children, splits.roots)
    require(splits.roots.size, "it has no trees")
    require(((-leaves <= ends) & (ends < count)).all(), "a tree leads to a node that does not exist")
    require(((tests >= 0) & (tests <= Test.MEMBER)).all(), "a node has an unknown mode")
    fits = (splits.features >= 0) & (splits.features < x.shape[1])
    require(fits.all() and x.shape[1], f"a tree reads outside the {x.shape[1]} features")
    is_turned = splits.passes_nan & ~np.isnan(splits.values)  # the opposite test, which NaN fails
    is_negated = np.isin(tests, (Test.GTE, Test.GT)) ^ is_turned
    is_strict = np.isin(tests, (Test.LT, Test.GT)) ^ is_turned
    bounds = np.where(is_negated, -splits.values, splits.values)
    thresholds = _rounded_down(np.where(is_strict, _below(bounds), bounds), x.dtype)
    require((is_turned == splits.passes_nan).all(), "a threshold is NaN")

    searches = _Searches(count, x.dtype)
    replacements = _search_for_sets(splits, searches)
    roots = [searches.constant(root) if root < 0 else root for root in splits.roots.tolist()]
    renamed = np.arange(count + len(searches.features))
    renamed[list(replacements)] = list(replacements.values())
    children = np.where(is_turned[:, None], splits.children[:, ::-1], splits.children)
    trees = Trees(
        np.array(roots),
        np.append(np.where(is_negated, ~splits.features, splits.features), np.array(searches.features, I64)),
        np.append(thresholds, np.array(searches.thresholds, x.dtype)),
        np.concatenate([children, np.array(searches.children, I64).reshape(-1, 2)]),
    )
    return _in_order(_renamed(trees, renamed))


def _renamed(trees: Trees, numbers: Array) -> Trees:
    children = np.where(trees.children < 0, trees.children, numbers[np.maximum(trees.children, 0)])
    return replace(trees, roots=numbers[trees.roots], children=children)


def _in_order(trees: Trees) -> Trees:
    """The splits that the roots reach, tree by tree, each before its children."""
    children, finished = trees.children.tolist(), []
    owners, is_finished = [-1] * len(children), [False] * len(children)
    for tree, root in reversed(list(enumerate(trees.roots.tolist()))):
        stack = [root]
        while stack:
            if (split := stack.pop()) < 0:
                finished.append(~split)
                is_finished[~split] = True
            elif owners[split] < 0:
                owners[split] = tree
                stack += [~split, *(child for child in children[split] if child >= 0)]
            elif owners[split] != tree or not is_finished[split]:
                raise IRError("a tree has a cycle" if owners[split] == tree else "two trees share a node")
    order, numbers = finished[::-1], np.zeros(len(children), I64)
    numbers[order] = np.arange(len(order))
    return _renamed(Trees(trees.roots, trees.features[order], trees.thresholds[order], trees.children[order]), numbers)


class Ensemble:
    """Trees whose leaves give weights to targets: leaf `leaves[n]` gives `weights[n]` to `targets[n]`."""

    def __init__(self, trees: Trees, shape: tuple[int, int], leaves: Array, targets: Array, weights: Array) -> None:
        """`shape` counts the leaves and the targets."""
        require(((targets >= 0) & (targets < shape[1])).all(), f"a leaf is outside the {shape[1]} target(s)")
        self.trees, self.targets, self.weights = trees, shape[1], weights
        ends = trees.children.reshape(-1)
        edges = np.flatnonzero(ends < 0)
        reached, starts = ~ends[edges], np.searchsorted(edges, 2 * trees.roots)
        lowest, highest = np.full(shape[0], shape[1]), np.full(shape[0], -1)
        np.minimum.at(lowest, leaves, targets)
        np.maximum.at(highest, leaves, targets)
        self._columns = np.minimum.reduceat(lowest[reached], starts)
        # Boosting gives each tree one target, and then a leaf is one number.
        is_narrow = (self._columns == np.maximum.reduceat(highest[reached], starts)).all()
        if not is_narrow:
            self._columns[:] = 0
        self._places = leaves, np.zeros_like(targets) if is_narrow else targets
        width = 1 if is_narrow else shape[1]
        TensorType((max(shape[0], len(reached)), width), weights.dtype)  # refuses absurd sizes
        self._is_given = np.zeros((shape[0], width), bool)
        self._is_given[self._places] = True
        by_every_leaf, offsets = np.nonzero(np.logical_and.reduceat(self._is_given[reached], starts))
        self.always_scored = set((self._columns[by_every_leaf] + offsets).tolist())

    def scores(self, b: Builder, x: Value, kind: ForestKind = "sum") -> Value:
        leaves = np.full(self._is_given.shape, STARTS[kind], x.dtype)
        with np.errstate(all="ignore"):
            COMBINATIONS[kind].at(leaves, self._places, self.weights)
        return self.trees.apply(b, x, leaves, self._columns, Forest(self.targets, kind))

    def votes(self, b: Builder, x: Value) -> Value:
        """How many trees give each target any weight."""
        return self.trees.apply(b, x, self._is_given.astype(x.dtype), self._columns, Forest(self.targets))
