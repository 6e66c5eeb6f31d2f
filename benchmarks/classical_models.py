"""Models of scikit-learn and LightGBM, trained on scikit-learn's bundled data and exported with default options."""

import copy
import warnings
from functools import cache, partial

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline


def _with_gaps(x, y):
    return np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x), y


def _with_categories(x, y):
    """The first two columns become twelve categories each, in no order."""
    for column in x.T[:2]:
        column[:] = column.argsort().argsort() * 12 // len(x) * 5 % 12
    return x, y


DATA = {
    "cancer": partial(datasets.load_breast_cancer, return_X_y=True),
    "diabetes": partial(datasets.load_diabetes, return_X_y=True),
    "digits": partial(datasets.load_digits, return_X_y=True),
    "wine": partial(datasets.load_wine, return_X_y=True),
    "cancer with gaps": lambda: _with_gaps(*DATA["cancer"]()),
    "diabetes with categories": lambda: _with_categories(*DATA["diabetes"]()),
}


def _scaled(estimator):
    return make_pipeline(preprocessing.StandardScaler(), estimator)


def _columns():
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.RobustScaler(), preprocessing.Normalizer())
    parts = [
        ("categories", preprocessing.OneHotEncoder(handle_unknown="ignore"), [0, 1]),
        ("numbers", numbers, [2, 3, 4, 8]),
        ("flags", preprocessing.Binarizer(), [5, 6]),
        ("ranges", preprocessing.MinMaxScaler(), [7, 9]),
    ]
    return make_pipeline(compose.ColumnTransformer(parts), linear_model.Ridge())


_LIGHTGBM = {"verbose": -1, "n_jobs": 1}

# Each model's data, and what makes its estimator.
MODELS = {
    "logistic": ("cancer", lambda: _scaled(linear_model.LogisticRegression())),
    "logistic-10": ("digits", lambda: _scaled(linear_model.LogisticRegression())),
    "linear-svc": ("wine", svm.LinearSVC),
    "ridge": ("diabetes", linear_model.Ridge),
    "svc": ("wine", lambda: _scaled(svm.SVC())),
    "svc-probabilities": ("cancer", lambda: _scaled(svm.SVC(probability=True))),
    "svc-probabilities-10": ("digits", lambda: svm.SVC(probability=True)),
    "svr": ("diabetes", svm.SVR),
    "mlp": ("digits", lambda: neural_network.MLPClassifier(max_iter=30)),
    "naive-bayes": ("wine", naive_bayes.GaussianNB),
    "neighbours": ("wine", lambda: _scaled(neighbors.KNeighborsClassifier())),
    "neighbours-regressor": ("diabetes", neighbors.KNeighborsRegressor),
    "k-means": ("digits", lambda: cluster.KMeans(10)),
    "pca": ("digits", lambda: decomposition.PCA(16)),
    "columns": ("diabetes with categories", _columns),
    "imputer": ("cancer with gaps", lambda: make_pipeline(impute.SimpleImputer(), preprocessing.MaxAbsScaler())),
    "tree": ("digits", tree.DecisionTreeClassifier),
    "forest-small": ("wine", lambda: ensemble.RandomForestClassifier(10, max_depth=4)),
    "forest": ("cancer", ensemble.RandomForestClassifier),
    "forest-regressor": ("diabetes", ensemble.RandomForestRegressor),
    "forest-500": ("digits", lambda: ensemble.RandomForestClassifier(500)),
    "extra-trees": ("digits", ensemble.ExtraTreesClassifier),
    "boosting": ("cancer", ensemble.GradientBoostingClassifier),
    "boosting-3": ("wine", ensemble.GradientBoostingClassifier),
    "histogram-boosting": ("cancer with gaps", ensemble.HistGradientBoostingClassifier),
    "adaboost": ("wine", ensemble.AdaBoostClassifier),
    "isolation-forest": ("wine", ensemble.IsolationForest),
    "lightgbm": ("cancer with gaps", lambda: lightgbm.LGBMClassifier(**_LIGHTGBM)),
    "lightgbm-10": ("digits", lambda: lightgbm.LGBMClassifier(**_LIGHTGBM)),
    "lightgbm-regressor": ("diabetes", lambda: lightgbm.LGBMRegressor(**_LIGHTGBM)),
    "lightgbm-categories": (
        "diabetes with categories",
        lambda: lightgbm.LGBMRegressor(categorical_feature=[0, 1], min_data_per_group=5, cat_smooth=1, **_LIGHTGBM),
    ),
}


@cache
def trained(name, **settings):
    """The ONNX model, whose input is `X`, and its training samples. `settings` go to estimators that have them."""
    data, make = MODELS[name]
    (x, y), estimator = DATA[data](), make()
    x, settings = x.astype(np.float32), {"random_state": 0} | settings
    own = {key: settings[last] for key in estimator.get_params() if (last := key.split("__")[-1]) in settings}
    with warnings.catch_warnings(action="ignore"):
        estimator.set_params(**own).fit(x, y)
        if isinstance(estimator, lightgbm.LGBMModel):
            return onnxmltools.convert_lightgbm(estimator, "lightgbm", [("X", FloatTensorType([None, x.shape[1]]))]), x
        # It refuses to export an isolation forest for the opset that it picks by itself.
        opsets = {"": 21, "ai.onnx.ml": 3} if isinstance(estimator, ensemble.IsolationForest) else None
        return skl2onnx.to_onnx(estimator, x[:1], target_opset=opsets), x


def without_zip_map(model):
    """With the probabilities as a tensor, as alohac gives them, instead of a list of dictionaries."""
    plain = copy.deepcopy(model)
    for node in plain.graph.node:
        if node.op_type == "ZipMap":
            node.op_type, node.domain = "Identity", ""
            del node.attribute[:]
    for info in plain.graph.output:  # LightGBM's exporter also declares one label, whatever the batch
        info.ClearField("type")
    return plain
