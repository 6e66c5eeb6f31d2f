import numpy as np
import onnx
import pytest
from classical_models import DATA, trained, without_zip_map
from onnx import helper, numpy_helper
from onnx_graph import OnnxGraph
from skl2onnx import to_onnx
from sklearn import decomposition, ensemble, impute, linear_model, naive_bayes, pipeline, preprocessing
from support import assert_close, needs_cpu, reference, run_c

import alohac
from alohac.ir.interface import Interface
from alohac.ir.interpreter import interpret
from alohac.sources import load_source

ML = "ai.onnx.ml"
ROWS = 19  # two tiles and a part of one
TESTS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
VALUES = [-np.inf, -2, -1, -0.0, 0.1, 1, 3, np.inf]


def ml_model(g, *outputs, version=3):
    model = g.model(*outputs)
    del model.graph.value_info[:]  # inferred for version 1
    next(entry for entry in model.opset_import if entry.domain == ML).version = version
    return model


def awkward(dtype=np.float32, rows=ROWS, seed=0):
    """Features on the thresholds, beside them, and missing."""
    values = np.array(VALUES, np.float32).astype(dtype)
    with np.errstate(over="ignore"):
        beside = [np.nextafter(values, dtype(side)) for side in (-np.inf, np.inf)]
    return np.random.default_rng(seed).choice(np.concatenate([values, values, *beside, [dtype("nan")] * 4]), (rows, 3))


def shapes_of(model, inputs):
    return {info.name: x.shape for info, x in zip(model.graph.input, inputs, strict=True)}


def check_import(model, *inputs):
    module = load_source(model, Interface(shapes_of(model, inputs))).module
    names = [info.name for info in model.graph.output]
    assert_close(interpret(module, inputs), reference(without_zip_map(model), inputs), names=names)


def check_c(model, folder, *inputs, target="c"):
    needs_cpu(target)
    (outputs,) = run_c(alohac.compile(model, target=target, shape=shapes_of(model, inputs)), folder, [inputs])
    assert_close(outputs, reference(without_zip_map(model), inputs), names=[info.name for info in model.graph.output])


def random_trees(g, prefix, targets_of, trees=11, tests=TESTS, lowest=-1):
    """`targets_of(tree)` says what one leaf scores. Each tree is lopsided, and one is a lone leaf."""
    nodes, weights, random = [], [], g.random

    def grow(tree, depth, first):
        nodes.append(node := [tree, number := len(nodes) - first, "LEAF", 0, 0.0, 0, 0, 0])
        if random.random() < depth / 3:
            test, value = f"BRANCH_{random.choice(tests)}", float(random.choice(VALUES))
            node[2:] = (
                test,
                random.integers(3),
                value,
                random.integers(2),
                *(grow(tree, depth - 1, first) for _ in "ab"),
            )
        else:
            weights.extend((tree, number, target, random.uniform(lowest, 1) / trees) for target in targets_of(tree))
        return number

    for tree in range(trees):
        grow(tree, (tree + 4) % 6, len(nodes))
    node_fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in node_fields.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def regressors(g, x):
    def regressor(targets, targets_of, trees=11, tests=TESTS, **attributes):
        attributes |= random_trees(g, "target", targets_of, trees, tests)
        return g.TreeEnsembleRegressor(x, n_targets=targets, domain=ML, **attributes)

    return [
        regressor(1, lambda tree: [0], base_values=[0.5]),
        regressor(1, lambda tree: [0], trees=1, tests=["GT"], post_transform="LOGISTIC"),
        regressor(3, lambda tree: [tree % 3], aggregate_function="AVERAGE", base_values=[1.0, 2.0, 3.0]),
        regressor(21, lambda tree: range(21), post_transform="SOFTMAX"),
        regressor(2, lambda tree: [0, 1], tests=["EQ", "NEQ"], post_transform="LOGISTIC"),
        regressor(5, lambda tree: [g.random.integers(4)], trees=3, aggregate_function="MIN"),
        regressor(3, lambda tree: [tree % 2], aggregate_function="MAX", post_transform="SOFTMAX_ZERO"),
    ]


@pytest.mark.parametrize(
    ("target", "rows", "dtype"),
    [("c", ROWS, np.float32), ("host", ROWS, np.float32), ("host", 1, np.float64), ("cortex-m4", 3, np.float32)],
)
def test_trees_take_the_branches_that_onnxruntime_takes(target, rows, dtype, tmp_path):
    g = OnnxGraph()
    model = ml_model(g, *regressors(g, g.input("rows", 3, dtype=dtype)))
    check_import(model, awkward(dtype, 500))
    check_c(model, tmp_path, awkward(dtype, rows), target=target)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_tree_classifiers_follow_onnxruntime(transform):
    g, outputs = OnnxGraph(), []
    x = g.input("rows", 3)

    def add(labels, targets_of, bases, lowest):
        attributes = random_trees(g, "class", targets_of, 3, lowest=lowest)
        attributes |= {"base_values": [0.1, -0.05, 0.02][:bases]} if bases else {}
        outputs.extend(
            g.TreeEnsembleClassifier(
                x, classlabels_int64s=labels, post_transform=transform, outputs=2, domain=ML, **attributes
            )
        )

    for lowest in (-1, 0):
        for bases in range(3):
            for scored in ([0], [1], [0, 1]):
                add([7, 4], lambda tree, scored=scored: scored, bases, lowest)
        for bases in (0, 3):
            add([5, 9, 2], lambda tree: [g.random.integers(3)], bases, lowest)
    check_import(ml_model(g, *outputs), awkward(rows=200))


def version_5(g, x, dtype=np.float32, **changes):
    attributes = {
        "tree_roots": [0, 3],
        "nodes_modes": numpy_helper.from_array(np.array([6, 0, 6, 3], np.uint8)),
        "nodes_featureids": [0, 1, 2, 1],
        "nodes_splits": numpy_helper.from_array(np.array([0, 0.1, 0, -1], dtype)),
        "nodes_missing_value_tracks_true": [1, 1, 0, 0],
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": numpy_helper.from_array(np.array([3, -2, 40, 0, np.nan, 1, -1, np.nan], dtype)),
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": numpy_helper.from_array(np.arange(1, 7, dtype=dtype)),
        "n_targets": 2,
    }
    return g.TreeEnsemble(x, domain=ML, **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_version_5_tests_membership_of_sets(dtype):
    g = OnnxGraph()
    x = g.input("rows", 3, dtype=dtype)
    # onnxruntime exchanges the numbers that ONNX gives to the transforms 1 and 2.
    outputs = [version_5(g, x, dtype, aggregate_function=way, post_transform=way % 2 * 3) for way in range(4)]
    whole = np.rint(awkward(dtype, 300)).clip(-50, 50)  # onnxruntime truncates what it looks for in a set
    check_import(ml_model(g, *outputs, version=5), whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_trueleafs": [0, 0, 1, 1]}, "cycle"),
        ({"nodes_falsenodeids": [0, 1, 3, 5]}, "cycle"),
        ({"nodes_falsenodeids": [2, 1, 3, 6]}, "does not exist"),
        ({"nodes_featureids": [0, 1, 3, 1]}, "outside the 3 features"),
        ({"nodes_featureids": [0, 1]}, "has 2 entries, not 4"),
        ({"leaf_targetids": [0, 1, 0, 1, 1, 2]}, "outside the 2 target"),
        ({"n_targets": 2**40}, "limit for one tensor"),
    ],
)
def test_malformed_trees_are_refused(changes, message):
    g = OnnxGraph()
    with pytest.raises(alohac.InputError, match=message):
        load_source(ml_model(g, version_5(g, g.input(1, 3), **changes), version=5))


@pytest.mark.parametrize(
    ("table", "edited", "message"),
    [
        ("children", "[1, -1, 0, -2]", "neither a later split nor a leaf"),
        ("children", "[1, -1, -2, -3]", "neither a later split nor a leaf"),
        ("features", "[0, 2]", "outside the 2 features"),
        ("roots", "[2]", "a root is not a split"),
        ("columns", "[1]", "outside the targets"),
    ],
)
def test_edited_tables_cannot_lead_a_walk_astray(table, edited, message, tmp_path):
    def compiled(**tables):
        tables = {"roots": "[0]", "columns": "[0]", "features": "[0, 1]", "children": "[1, -1, -2, -1]"} | tables
        (tmp_path / "forest.air").write_text(
            f"""alohac-ir 1 {{stage="import", target="c", name="model"}}
            graph {{
              input %x: f32[1,2] "x"
              const %r: i32[1] = {tables["roots"]}
              const %c: i32[1] = {tables["columns"]}
              const %f: i32[2] = {tables["features"]}
              const %t: f32[2] = [0.5, 0.5]
              const %n: i32[2,2] = {tables["children"]}
              const %l: f32[2,1] = [1.0, 2.0]
              %y: f32[1,1] = forest(%x, %r, %c, %f, %t, %n, %l) {{targets=1}} "trees"
              output %y "y"
            }}"""
        )
        return alohac.compile(tmp_path / "forest.air")

    assert [step["kernel"] for step in compiled().manifest["steps"]] == ["forest"]
    with pytest.raises(alohac.InputError, match=message):
        compiled(**{table: edited})


def test_features_and_linear_models_match_onnxruntime(tmp_path):
    g = OnnxGraph()
    x, gaps, ids = g.input(ROWS, 3), g.input(ROWS, 3), g.input(ROWS, 3, dtype=np.int64)

    def floats(count, scale=1.0):
        return g.normal(count, scale=scale).tolist()

    def machine(classes, kernel, transform="NONE", probabilities=False, gamma=0.3):
        pairs = classes * (classes - 1) // 2
        attributes = {"prob_a": floats(pairs, 2), "prob_b": floats(pairs)} if probabilities else {}
        attributes |= {"kernel_type": kernel, "kernel_params": [gamma, 0.5, 3.0], "post_transform": transform}
        attributes |= {"support_vectors": floats(6 * classes), "coefficients": floats(2 * classes * (classes - 1))}
        attributes |= {"vectors_per_class": [1, 3] + [2] * (classes - 2), "classlabels_ints": [3, 8, 1, 5][:classes]}
        return g.SVMClassifier(x, rho=floats(pairs, 0.1), outputs=2, domain=ML, **attributes)

    def linear(scores, labels, transform):
        attributes = {"coefficients": floats(3 * scores), "intercepts": floats(scores), "post_transform": transform}
        return g.LinearClassifier(x, classlabels_ints=labels, outputs=2, domain=ML, **attributes)

    supports = {"n_supports": 4, "support_vectors": floats(12), "coefficients": floats(4), "rho": [0.1], "domain": ML}
    chances = {"coefficients": floats(6, 0.05), "intercepts": [0.4, 0.6], "targets": 2, "post_transform": "PROBIT"}
    outputs = [
        g.Scaler(ids, offset=floats(3), scale=floats(3), domain=ML),
        *(g.Normalizer(x, norm=norm, domain=ML) for norm in ("MAX", "L1", "L2")),
        g.Imputer(gaps, imputed_value_floats=floats(3), replaced_value_float=np.nan, domain=ML),
        g.Imputer(ids, imputed_value_int64s=[9], replaced_value_int64=-1, domain=ML),
        g.Binarizer(x, threshold=0.2, domain=ML),
        g.ArrayFeatureExtractor(x, np.array([2, 0, 0]), domain=ML),
        g.ArrayFeatureExtractor(g.normal(40), g.Abs(ids), domain=ML),
        g.FeatureVectorizer(x, x, inputdimensions=[2, 4], domain=ML),
        g.OneHotEncoder(ids, cats_int64s=[3, -1, 0], domain=ML),
        g.LabelEncoder(ids, keys_int64s=[2, -1, 0], values_floats=floats(3), default_float=7.0, domain=ML),
        g.LabelEncoder(ids, keys_int64s=[2, -1, 2**40], values_int64s=[2**60 + 1, 5, 6], domain=ML),
        g.LabelEncoder(gaps, keys_floats=[0.1, np.nan, -np.inf, 0.0], values_int64s=[1, 2, 3, 4], domain=ML),
        g.LinearRegressor(x, domain=ML, **chances),
        *linear(1, [4, 2], "NONE"),
        *linear(1, [4, 2], "LOGISTIC"),
        *linear(1, [4, 2], "SOFTMAX"),
        *linear(2, [4, 2], "LOGISTIC"),
        *linear(3, [4, 2, 6], "SOFTMAX"),
        g.LinearRegressor(x, coefficients=floats(3), post_transform="LOGISTIC", domain=ML),
        g.SVMRegressor(x, post_transform="LOGISTIC", kernel_type="RBF", kernel_params=[0.5, 0.0, 0.0], **supports),
        g.SVMRegressor(x, kernel_type="LINEAR", kernel_params=[0.0] * 3, one_class=1, **supports),
        *machine(2, "SIGMOID"),
        *machine(2, "POLY", "SOFTMAX"),
        *machine(2, "LINEAR", "LOGISTIC"),
        *machine(2, "RBF", probabilities=True),
        *machine(3, "RBF", gamma=40.0),
        *machine(4, "POLY", probabilities=True),
        *(g.CDist(x, g.normal(5, 3), metric=m, domain="com.microsoft") for m in ("euclidean", "sqeuclidean")),
    ]
    inputs = g.normal(ROWS, 3), awkward(), g.random.integers(-4, 5, (ROWS, 3))
    check_c(ml_model(g, *outputs, version=4), tmp_path, *inputs)


EXPORTS = "logistic-10 linear-svc svc svc-probabilities naive-bayes columns tree forest boosting-3 histogram-boosting"
EXPORTS += " neighbours adaboost isolation-forest lightgbm lightgbm-10 lightgbm-categories"


@pytest.mark.parametrize("name", EXPORTS.split())
def test_real_exports_match_onnxruntime(name):
    model, samples = trained(name, n_estimators=5)
    check_import(model, samples[::3])


def test_class_names_become_their_positions(tmp_path):
    model, samples = trained("forest-small")
    expected = reference(without_zip_map(model), [samples])
    named = onnx.ModelProto.FromString(model.SerializeToString())
    for node in named.graph.node:
        for attribute in node.attribute:
            if attribute.name == "classlabels_int64s":
                attribute.CopyFrom(helper.make_attribute("classlabels_strings", ["red", "white", "amber"]))
    (outputs,) = run_c(alohac.compile(named, shape={"X": samples.shape}), tmp_path, [[samples]])
    assert_close(outputs, expected)


def test_class_names_in_a_tensor_become_their_positions():
    x, y = DATA["wine"]()
    estimator = naive_bayes.GaussianNB().fit(x := x.astype(np.float32), np.array(["red", "white", "amber"])[y])
    labels, _ = interpret(load_source(to_onnx(estimator, x[:1]), Interface({"X": x.shape})).module, [x])
    assert list(estimator.classes_[labels]) == list(estimator.predict(x))


@pytest.mark.parametrize("first", [preprocessing.StandardScaler, decomposition.PCA])
def test_calibration_rounds_nothing_that_a_tree_reads(first):
    x, y = DATA["diabetes"]()
    steps = pipeline.make_pipeline(first(), ensemble.RandomForestRegressor(3, random_state=0))
    model = to_onnx(steps.fit(x := x.astype(np.float32), y), x[:1])
    build = alohac.compile(model, calibrate={"X": x[:20]}, max_loss=10.0)
    assert {step["precision"] for step in build.manifest["steps"]} == {"float32"}


def test_nan_in_samples_is_a_missing_value_where_the_model_tests_for_it(cli, tmp_path):
    x, y = DATA["diabetes"]()
    x = np.where(np.arange(x.size).reshape(x.shape) % 7, x, np.nan).astype(np.float32)
    steps = pipeline.make_pipeline(impute.SimpleImputer(), linear_model.Ridge()).fit(x, y)
    onnx.save(to_onnx(steps, x[:1]), path := tmp_path / "m.onnx")
    np.save(data := tmp_path / "x.npy", x[:9])
    assert (
        cli(path, "-o", tmp_path / "out")[0]
        == cli("run", tmp_path / "out", "--data", data, "-o", tmp_path / "y.npz")[0]
        == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["variable"].ravel(), steps.predict(x[:9]), rtol=1e-4)
