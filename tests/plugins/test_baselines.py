"""The tree models and the scikit-learn adapter, through the protocol that the harness calls."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.svm import SVC, SVR

import harness
from harness.models.rounding import compute_feature_units, round_features, round_in_units
from harness.registry.specs import resolve_callable

ROW_COUNT, TRAIN_COUNT = 200, 150
FAST_OPTIONS = {
    "composition-gbm": {"rounds": 60, "shrinkage": 0.2, "boosters": 2, "feature_share": 1},
    "matminer-rf": {"trees": 10},
}
REGRESSORS = ["composition-gbm", "matminer-rf", SVR(), Lasso(0.01), PoissonRegressor(alpha=0.01)]
CLASSIFIERS = [
    "composition-gbm",
    "matminer-rf",
    LogisticRegression(),
    SVC(C=10),  # has decision_function, but no predict_proba
    VotingClassifier([("line", LogisticRegression())]),  # has only predict
]


class SyntheticTable:
    """A synthetic dataset whose feature matrix replaces every featurizer."""

    def __init__(self, feature_unit=1.0, condition_unit=1.0):
        self.feature, self.condition, other = np.random.default_rng(0).uniform(1, 2, (3, ROW_COUNT))
        self.features = np.column_stack([self.feature * feature_unit, other])
        rows = harness.Crystals.from_rows(harness.Crystal({26: i + 1}) for i in range(ROW_COUNT))
        self.crystals = rows.replace_conditions(self.condition[:, None] * condition_unit, ["T"])

    def build_model(self, model_id, classes):
        if isinstance(model_id, str):
            spec, overrides = harness.Registry().get_model(model_id), FAST_OPTIONS.get(model_id, {})
        else:
            spec, overrides = harness.sklearn_model("any", model_id, "ward"), {}
        assert ("classification" if classes else "regression") in spec.kinds
        context = harness.Context(
            featurizers=spec.featurizers, problem=harness.ProblemShape(classes, 1)
        )
        context.features = lambda _, crystals: self.features[crystals.amounts.astype(int) - 1]
        model = resolve_callable(spec.load)
        return model(model.Options(**overrides), context)

    def fit_predict(self, model_id, labels, classes=0, directory=None):
        """Fit, and predict the test rows. With `directory`, assert that a reloaded model agrees."""
        model = self.build_model(model_id, classes)
        rows = harness.Examples(self.crystals, labels, np.ones(ROW_COUNT))
        assert not model.options.wants_validation()
        model.fit(rows.take(np.arange(TRAIN_COUNT)), rows.take(np.arange(0)))
        test = self.crystals.take(np.arange(TRAIN_COUNT, ROW_COUNT))
        if directory:
            model.save(directory)
            (loaded := self.build_model(model_id, classes)).load(directory)
            np.testing.assert_array_equal(loaded.predict(test), model.predict(test))
        return model.predict(test)

    def compute_relative_error(self, model_id, label_unit=1.0, directory=None):
        labels = (self.feature + self.condition) * label_unit
        y_true = labels[TRAIN_COUNT:]
        errors = self.fit_predict(model_id, labels, directory=directory) - y_true
        return np.abs(errors).mean() / np.abs(y_true - y_true.mean()).mean()


@pytest.mark.parametrize("model_id", REGRESSORS, ids=str)
def test_error_is_invariant_to_label_feature_and_condition_units(model_id, tmp_path):
    baseline = SyntheticTable().compute_relative_error(model_id)
    assert baseline < 0.35  # either column alone leaves 0.7
    for unit in (1e-12, 1e12):
        error = SyntheticTable().compute_relative_error(model_id, unit)
        assert error == pytest.approx(baseline, rel=0.05)
    for unit in (1e-26, 1e-8, 1e40):
        error = SyntheticTable(unit, unit).compute_relative_error(model_id, unit, tmp_path)
        assert error == pytest.approx(baseline, rel=0.05)


@pytest.mark.parametrize("present, classes", [([0, 1], 2), ([0, 2], 3), ([0, 1, 3], 4)])
@pytest.mark.parametrize("model_id", CLASSIFIERS, ids=lambda model_id: str(model_id)[:12])
def test_classifier_learns_and_keeps_absent_class_column(model_id, present, classes, tmp_path):
    table = SyntheticTable()
    labels = np.array(present)[((table.condition - 1) * len(present)).astype(int)]
    probabilities = table.fit_predict(model_id, labels, classes, tmp_path)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.shape == (ROW_COUNT - TRAIN_COUNT, classes)
    assert (probabilities.argmax(axis=1) == labels[TRAIN_COUNT:]).mean() > 0.85
    assert np.delete(probabilities, present, axis=1).sum() < 1e-6


def test_mean_predicts_class_frequencies(tmp_path):
    labels = np.resize([0, 2, 2], ROW_COUNT)
    probabilities = SyntheticTable().fit_predict("mean", labels, 4, tmp_path)
    np.testing.assert_allclose(probabilities, [[1 / 3, 0, 2 / 3, 0]] * (ROW_COUNT - TRAIN_COUNT))


def test_booster_does_not_train_on_its_holdout_fold():
    table, labels = SyntheticTable(), np.random.default_rng(1).normal(size=ROW_COUNT)
    rows = harness.Examples(table.crystals, labels, np.ones(ROW_COUNT))
    folds = rows.inner_folds(2)
    options = harness.toolkit.BoostingOptions(boosters=2, rounds=1, shrinkage=1, robustness=100)

    def predict_members(labels):
        rows = harness.Examples(table.crystals, labels, np.ones(ROW_COUNT))
        features, context = table.features, harness.Context()
        trees = harness.toolkit.BoostedTrees.fit(
            features, rows, features[:0], rows.take([]), options, context, folds
        )
        return trees.predict_members(features, table.crystals.conditions)

    swapped = labels.copy()
    swapped[folds == 0] = labels[folds == 0][::-1]
    np.testing.assert_allclose(predict_members(swapped)[0], predict_members(labels)[0], atol=1e-6)
    assert not np.allclose(predict_members(swapped)[1], predict_members(labels)[1], atol=1e-3)


@pytest.mark.parametrize("classes", [0, 3])
def test_flattened_forest_matches_scikit_learn(classes):
    table = SyntheticTable()
    table.features[::7, 0] = np.nan
    labels = np.random.default_rng(2).integers(3, size=ROW_COUNT)
    rows = harness.Examples(table.crystals, labels if classes else 9.0 * labels, np.ones(ROW_COUNT))
    forest = table.build_model("matminer-rf", classes)
    forest.fit(rows.take(np.arange(TRAIN_COUNT)), rows.take([]))
    expected = harness.toolkit.SklearnModel.predict(forest, table.crystals)
    np.testing.assert_allclose(forest.predict(table.crystals), expected, rtol=1e-12)


def test_format_1_estimator_loads_without_units(tmp_path):
    import skops.io

    table = SyntheticTable(feature_unit=50)
    crystals = table.crystals.replace_conditions(np.zeros(0), [])
    stored = make_pipeline(Ridge()).fit(table.features, 300 * table.feature)
    skops.io.dump(stored, tmp_path / "estimator.skops")
    (model := table.build_model(Ridge(), 0)).load(tmp_path)
    np.testing.assert_allclose(model.predict(crystals), stored.predict(table.features), rtol=1e-6)


def test_boosters_train_on_all_rows_without_validation():
    table = SyntheticTable()
    rows = harness.Examples(table.crystals, table.feature, np.ones(ROW_COUNT))
    options, empty_val = harness.toolkit.BoostingOptions(rounds=9), rows.take([])
    trees = harness.toolkit.BoostedTrees.fit(
        table.features, rows, table.features[:0], empty_val, options, harness.Context()
    )
    for booster in trees.boosters:
        assert booster.dump_model()["tree_info"][0]["tree_structure"]["internal_count"] == ROW_COUNT


def test_rounding_removes_noise_and_preserves_small_values():
    noise = np.array([0, 2e-16, -4e-16, 1e-15])
    small = np.array([1e-8, 2e-8, 3e-8, 4e-8])
    table = np.column_stack([noise, 3 + noise, noise + [0, 0, 0, 5], small])
    for rounded in (round_in_units(table, compute_feature_units(table)), round_features(table)):
        assert [len(set(column)) for column in rounded.T] == [1, 1, 2, 4]


def test_constant_lasso_warns_about_alpha(capsys):
    SyntheticTable().compute_relative_error(Lasso(alpha=1))
    assert "alpha" in capsys.readouterr().err


def get_fingerprint(estimator):
    return harness.sklearn_model("any", estimator, "ward").recipe


def create_estimators():
    grid = np.linspace(1, 2, 5000)  # NumPy prints only the ends of such an array
    return [
        *(MLPRegressor(hidden_layer_sizes=sizes) for sizes in [(8,), (8, 8)]),
        *(RidgeCV(alphas) for alphas in (grid, np.where(np.arange(5000) == 2500, 9, grid))),
        *(RidgeCV(cv=KFold(folds)) for folds in (3, 4)),
        *(GaussianProcessRegressor(kernel()) for kernel in (kernels.RBF, kernels.Matern)),
        *(StackingRegressor([("inner", inner)]) for inner in (Ridge(), Lasso(), Lasso(np.inf))),
        *(
            TransformedTargetRegressor(func=function)
            for function in (np.log, np.log1p, partial(np.round, decimals=1), partial(np.round))
        ),
    ]


def test_fingerprints_are_equal_only_for_equal_estimators():
    fingerprints = [get_fingerprint(estimator) for estimator in create_estimators()]
    assert None not in fingerprints and len(set(fingerprints)) == len(fingerprints)
    assert fingerprints == [get_fingerprint(estimator) for estimator in create_estimators()]


def test_opaque_state_has_no_fingerprint_and_dependencies_are_listed():
    opaque = FunctionTransformer(kw_args={"x": object()})
    assert get_fingerprint(make_pipeline(opaque, Ridge())) is None
    assert get_fingerprint(FrozenEstimator(Ridge().fit([[0], [1]], [0, 1]))) is None
    pipeline = make_pipeline(FunctionTransformer(get_fingerprint), SVR())
    spec = harness.sklearn_model("any", pipeline, "ward")
    assert {get_fingerprint, SVR, FunctionTransformer} <= set(spec.made_from)


def test_tuple_parameter_is_an_option_and_stays_a_tuple():
    model = harness.sklearn_model("any", make_pipeline(MinMaxScaler(), Ridge()), "ward").load
    for overrides, expected in [({}, (0, 1)), ({"minmaxscaler__feature_range": [2, 3]}, (2, 3))]:
        estimator = model(model.Options(**overrides), harness.Context()).build_estimator()
        assert estimator[0].feature_range == expected


def test_importing_skops_does_not_trigger_the_lazy_imports_of_transformers():
    script = (
        "import sys, transformers; from harness.toolkit.tabular.estimator import _import_skops_io\n"
        "get_modules = lambda: {name for name in sys.modules if name.startswith('transformers')}\n"
        "expected = get_modules(); _import_skops_io(); assert get_modules() == expected"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
