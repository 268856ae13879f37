"""A scikit-learn estimator on a featurizer's columns and the conditions."""

import json
import re
import sys
from abc import abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from harness.crystals.container import Crystals
from harness.models.model import Examples
from harness.models.property import PropertyModel, PropertyOptions
from harness.toolkit.tabular.columns import ColumnUnits
from harness.utils.arrays import Array
from harness.utils.errors import InputError
from harness.utils.logging import logger
from harness.utils.storage import open_archive

_ESTIMATOR_FILENAME = "estimator.skops"
_UNITS_FILENAME = "units.json"  # format 1 has none


def _import_skops_io() -> Any:
    """Import `skops.io` with transformers temporarily removed from `sys.modules`.

    On import, skops calls `getattr` on every loaded module to locate SciPy's ufuncs. transformers'
    lazy modules respond by importing their targets: 459 modules and 40 s at the lower bounds.
    """
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "transformers"]
    hidden = {} if "skops.io" in sys.modules else {name: sys.modules.pop(name) for name in names}
    try:
        import skops.io
    finally:
        sys.modules.update(hidden)
    return skops.io


def _is_safe_type(type_name: str) -> bool:
    """Return whether the type is safe to load from untrusted data: a scikit-learn class or a dtype."""
    pattern = r"sklearn(\.(?!externals|datasets)[a-z_]+)+\._?[A-Z]\w+|numpy\.dtype"
    return bool(re.fullmatch(pattern, type_name))


def _predict_probabilities(pipeline: Any, features: Array) -> Array:
    """Return (rows, fitted classes) from `predict_proba`, else `decision_function`, else `predict`."""
    from scipy.special import softmax

    if hasattr(pipeline, "predict_proba"):
        return np.asarray(pipeline.predict_proba(features))
    if hasattr(pipeline, "decision_function"):
        margins = pipeline.decision_function(features)
        if margins.ndim == 1:
            margins = np.column_stack([np.zeros_like(margins), margins])
        # One-vs-one margins have a column per pair of classes, so softmax does not apply.
        if getattr(pipeline["model"], "decision_function_shape", "ovr") == "ovr":
            return np.asarray(softmax(margins, axis=1))
    return np.asarray(pipeline.predict(features)[:, None] == pipeline.classes_, float)


def _warn_if_constant(predictions: Array) -> None:
    if not np.ptp(predictions):
        logger.warning(
            "The estimator predicts a constant. Its labels are scaled to a standard "
            "deviation of 1, so a penalty such as a Lasso's alpha must be well below 1."
        )


class EstimatorOptions(PropertyOptions):
    """Base options of a `SklearnModel`. No training rows are held out for validation."""

    def wants_validation(self) -> bool:
        return False


class SklearnModel(PropertyModel):
    """A pipeline of imputation, standardization and `build_estimator()`, fitted on the training rows.

    Regression labels are divided by their standard deviation, so penalties are dimensionless. They
    are not centered, since some estimators need positive labels.

    Attributes:
        featurizer: The name of the featurizer that computes the input columns. Subclasses set it.
        trusted_types: Qualified names of types outside scikit-learn that `load` may instantiate.
        units: The fitted divisors of the input columns.
        label_scale: The fitted divisor of regression labels.
    """

    Options: ClassVar[type[PropertyOptions]] = EstimatorOptions
    featurizer: ClassVar[str]
    trusted_types: ClassVar[tuple[str, ...]] = ()
    units = ColumnUnits()
    label_scale = 1.0

    @abstractmethod
    def build_estimator(self) -> Any:
        """Create the last step of the pipeline.

        Returns:
            A new, unfitted estimator. `fit` sets its `random_state` to the run's seed.
        """

    def build_feature_matrix(self, crystals: Crystals) -> Array:
        """Compute the input of the fitted pipeline.

        Args:
            crystals: The rows to featurize.

        Returns:
            (rows, features + conditions) float64, divided by `units`. NaN marks a missing value.
        """
        features = self.context.features(self.featurizer, crystals)
        return self.units.transform(features, crystals.conditions).astype(float)

    def fit(self, train: Examples, val: Examples) -> None:
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.utils.validation import has_fit_parameter

        estimator = self.build_estimator()
        seed_parameters = [name for name in estimator.get_params() if name.endswith("random_state")]
        estimator.set_params(**dict.fromkeys(seed_parameters, self.context.seed))
        imputer = SimpleImputer(keep_empty_features=True)
        steps = [("impute", imputer), ("scale", StandardScaler()), ("model", estimator)]
        self.pipeline = Pipeline(steps)
        features = self.context.features(self.featurizer, train.crystals)
        self.units = ColumnUnits.fit(features, train.crystals.conditions)
        table = self.units.transform(features, train.crystals.conditions).astype(float)
        self.context.notes["imputed_training_values"] = int(np.isnan(table).sum())
        labels = train.labels
        if not self.context.problem.classes:
            self.label_scale = float(labels.std() if np.ptp(labels) else abs(labels[0])) or 1.0
            # The last digits depend on the unit, and a tree breaks ties by them.
            labels = (labels / self.label_scale).astype(np.float32).astype(float)
        weighted = np.ptp(train.weights) > 0 and has_fit_parameter(estimator, "sample_weight")
        weights = {"model__sample_weight": train.weights / train.weights.mean()} if weighted else {}
        self.pipeline.fit(table, labels, **weights)
        if not self.context.problem.classes and np.ptp(labels):
            _warn_if_constant(self.pipeline.predict(table[:: 1 + len(table) // 100]))

    def predict(self, crystals: Crystals) -> Array:
        table = self.build_feature_matrix(crystals)
        if not self.context.problem.classes:
            return self.label_scale * np.ravel(self.pipeline.predict(table))
        probabilities = np.zeros((len(table), self.context.problem.classes))
        probabilities[:, self.pipeline.classes_] = _predict_probabilities(self.pipeline, table)
        return probabilities

    def save(self, directory: Path) -> None:
        from zipfile import ZIP_DEFLATED

        # Threads sum the trees in any order, so only one thread is reproducible to the last bit.
        job_parameters = [name for name in self.pipeline.get_params() if name.endswith("n_jobs")]
        self.pipeline.set_params(**dict.fromkeys(job_parameters))
        path = directory / _ESTIMATOR_FILENAME
        _import_skops_io().dump(self.pipeline, path, compression=ZIP_DEFLATED, compresslevel=1)
        (directory / _UNITS_FILENAME).write_text(json.dumps([asdict(self.units), self.label_scale]))

    def load(self, directory: Path) -> None:
        skops_io = _import_skops_io()
        path = directory / _ESTIMATOR_FILENAME
        open_archive(path).close()
        types = skops_io.get_untrusted_types(file=path)
        if unsafe := [t for t in types if not _is_safe_type(t) and t not in self.trusted_types]:
            raise InputError(
                f"{path} contains types that could execute code when loaded: {', '.join(unsafe)}. "
                "If they belong to the model, add them to its `trusted_types`."
            )
        self.pipeline = skops_io.load(path, trusted=types)
        if (directory / _UNITS_FILENAME).exists():
            units, self.label_scale = json.loads((directory / _UNITS_FILENAME).read_bytes())
            self.units = ColumnUnits(**units)
