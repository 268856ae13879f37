"""Ensembles of LightGBM boosters on a feature matrix."""

import json
import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness.models.context import Context
from harness.models.model import Examples
from harness.toolkit.tabular.columns import ColumnUnits
from harness.utils.arrays import Array, Arrays
from harness.utils.progress import ProgressCallback, track_progress
from harness.utils.validation import FrozenConfig

BoosterParameters = dict[str, Any]  # LightGBM's parameters

_TREES_FILENAME = "trees.json"
_EARLY_STOPPING_ROUNDS = 200  # rounds without a better validation score
_INNER_FOLD_COUNT = 5
_TARGET_HOLDOUT_GROUP_COUNT = 1000  # in total, so a large table uses only some inner folds
_CV_LEARNING_RATE = 0.1  # approximate; for the cross-validation that selects the round count
_CONDITION_COLUMN_FRACTION = 0.04  # conditions are repeated to fill this fraction of the columns


class BoostingOptions(FrozenConfig):
    """Hyperparameters of `BoostedTrees`.

    Attributes:
        boosters: The number of boosters to average. Every second one uses random split thresholds.
        rounds: The maximum number of boosting rounds per booster.
        shrinkage: The learning rate.
        leaves: The maximum number of leaves per tree.
        leaf_rows: The minimum number of rows per leaf.
        bins: The maximum number of histogram bins per column.
        feature_share: The fraction of the columns sampled for each tree.
        robustness: The Huber loss's delta, in standard deviations of the label. Regression only.
    """

    boosters: PositiveInt = Field(default=4, description="Averaged. Every second uses extra-trees.")
    rounds: PositiveInt = 3000
    shrinkage: PositiveFloat = 0.03
    leaves: int = Field(default=64, ge=2)
    leaf_rows: PositiveInt = 8
    bins: int = Field(default=127, ge=2, description="Maximum histogram bins per column.")
    feature_share: float = Field(default=0.2, gt=0, le=1)
    robustness: PositiveFloat = Field(
        default=0.25, description="Huber delta, in standard deviations of the label."
    )


@dataclass
class BoostedTrees:
    """An averaged ensemble of LightGBM boosters, early-stopped on the MAE or the log loss.

    Attributes:
        boosters: The fitted `lightgbm.Booster` objects.
        units: The divisors of the feature and condition columns.
        classes: The number of classes, or 0 for regression.
        centre: The training labels' mean. The boosters learn `(label - centre) / spread`.
        spread: The training labels' standard deviation, or 1 for constant labels or classification.
        condition_copies: How many times the condition columns are repeated, so that most trees
            include them despite column subsampling.
    """

    boosters: list[Any]
    units: ColumnUnits = field(default_factory=ColumnUnits)
    classes: int = 0
    centre: float = 0.0
    spread: float = 1.0
    condition_copies: int = 1

    @classmethod
    def fit(
        cls,
        features: Array,
        train: Examples,
        val_features: Array,
        val: Examples,
        options: BoostingOptions,
        context: Context,
        folds: Array | None = None,
        stop_early: bool = True,
    ) -> Self:
        """Train the boosters in parallel threads.

        Without `folds`, the boosters stop early on `val`. If `val` is empty, inner cross-validation
        selects the number of rounds, and each booster then trains on every row.

        Args:
            features: (rows, features) without the conditions, which are read from `train`.
            train: The training rows.
            val_features: (validation rows, features) the features of `val`.
            val: The validation rows. It may be empty, and is ignored if `folds` is passed.
            options: The hyperparameters.
            context: Supplies the seed, the core count and the number of classes. Validation scores
                are appended to its `curve`.
            folds: (rows,) fold indices from `train.inner_folds`. Booster i holds out fold i, modulo
                the number of folds.
            stop_early: With `folds`, whether each booster stops early on its held-out fold. If
                False, it never reads that fold and runs all its rounds.

        Returns:
            The fitted ensemble.
        """
        conditions, classes = train.crystals.conditions, context.problem.classes
        trees = cls([], ColumnUnits.fit(features, conditions), classes)
        column_budget = int(_CONDITION_COLUMN_FRACTION * features.shape[1])
        trees.condition_copies = max(1, column_budget // max(1, conditions.shape[1]))
        if not classes:
            trees.centre, trees.spread = float(train.labels.mean()), float(train.labels.std()) or 1
        arrays = trees._build_dataset_arrays(features, train)
        seeds = np.random.default_rng(context.seed).integers(2**30, size=options.boosters).tolist()
        common = _build_booster_parameters(options, context)
        members = [common | {"seed": s, "extra_trees": i % 2 == 1} for i, s in enumerate(seeds)]
        callback = _ProgressCallback(trees, context, train.weights.mean())
        if folds is not None:
            train_fold = _train_fold_with_early_stopping if stop_early else _train_excluding_fold
            job = partial(train_fold, arrays, folds)
        elif len(val):
            val_arrays = trees._build_dataset_arrays(val_features, val)
            job = partial(_train_with_early_stopping, arrays, val_arrays)
        else:
            # One round count for each value of `extra_trees`.
            select = partial(_select_round_count, arrays, train)
            rounds = _run_boosters_in_threads("Selecting rounds", select, members[:2], callback)
            for index, parameters in enumerate(members):
                parameters["num_iterations"] = rounds[index % 2]
            job = partial(_train_on_all_rows, arrays)
        trees.boosters = _run_boosters_in_threads("Boosting", job, members, callback)
        return trees

    def _build_feature_matrix(self, features: Array, conditions: Array) -> Array:
        table = self.units.transform(features, conditions)
        return np.hstack([table, *[table[:, features.shape[1] :]] * (self.condition_copies - 1)])

    def _build_dataset_arrays(self, features: Array, examples: Examples) -> Arrays:
        """Return the `data`, `label` and `weight` arguments of a `lightgbm.Dataset`."""
        return {
            "data": self._build_feature_matrix(features, examples.crystals.conditions),
            "label": (examples.labels - self.centre) / self.spread,
            "weight": examples.weights,
        }

    def predict_members(self, features: Array, conditions: Array | None = None) -> Array:
        """Predict with each booster separately.

        Args:
            features: (rows, features) as in `fit`.
            conditions: (rows, conditions), or None if the model was trained without any.

        Returns:
            (boosters, rows) predictions in the label's unit, or (boosters, rows, classes) probabilities.
        """
        conditions = features[:, :0] if conditions is None else conditions
        table = self._build_feature_matrix(features, conditions)
        outputs = np.array([booster.predict(table) for booster in self.boosters])
        if self.classes == 2:
            return np.stack([1 - outputs, outputs], axis=-1)
        return np.asarray(self.centre + self.spread * outputs)

    def predict(self, features: Array, conditions: Array | None = None) -> Array:
        """Predict with the mean of the boosters.

        Args:
            features: (rows, features) as in `fit`.
            conditions: (rows, conditions), or None if the model was trained without any.

        Returns:
            (rows,) predictions in the label's unit, or (rows, classes) probabilities.
        """
        return np.asarray(self.predict_members(features, conditions).mean(axis=0))

    def save(self, directory: Path) -> None:
        """Write the ensemble to `trees.json`.

        Args:
            directory: An existing directory.
        """
        texts = [booster.model_to_string() for booster in self.boosters]
        stored = vars(self) | {"boosters": texts, "units": asdict(self.units)}
        (directory / _TREES_FILENAME).write_text(json.dumps(stored))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load a saved ensemble.

        Args:
            directory: The directory that `save` wrote to.

        Returns:
            The fitted ensemble.
        """
        import lightgbm

        stored = json.loads((directory / _TREES_FILENAME).read_bytes())
        if isinstance(stored, list):  # format 1
            stored = {"boosters": stored, "units": {}}
        boosters = [lightgbm.Booster(model_str=text) for text in stored.pop("boosters")]
        return cls(boosters, ColumnUnits(**stored.pop("units")), **stored)


def _build_booster_parameters(options: BoostingOptions, context: Context) -> BoosterParameters:
    classes = context.problem.classes
    if not classes:
        loss = {"objective": "huber", "alpha": options.robustness, "metric": "l1"}
    elif classes == 2:
        loss = {"objective": "binary"}
    else:
        loss = {"objective": "multiclass", "num_class": classes}
    return loss | {
        "num_iterations": options.rounds,
        "learning_rate": options.shrinkage,
        "num_leaves": options.leaves,
        "min_data_in_leaf": options.leaf_rows,
        "feature_fraction": options.feature_share,
        "max_bin": options.bins,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


@dataclass(eq=False)
class _ProgressCallback:
    """A LightGBM callback that reports progress and records the validation score in the task's unit."""

    trees: BoostedTrees
    context: Context
    mean_weight: float
    booster_index: int = 0
    report: ProgressCallback = lambda *_: None
    curve: list[dict[str, Any]] = field(default_factory=list)
    stride: int = 1  # training rounds that one cross-validation round represents

    def __call__(self, callback_env: Any) -> None:
        epoch, status = callback_env.iteration * self.stride + 1, ""
        if callback_env.evaluation_result_list:
            name = "val_log_loss" if self.trees.classes else "val_mae"
            scaled_score = callback_env.evaluation_result_list[0][2]
            score = float(scaled_score * self.mean_weight * self.trees.spread)
            status = f"{name} {score:.4g}"
            if callback_env.iteration % 50 == 0:
                self.curve.append({"stage": "boost", "epoch": epoch, name: score})
        self.report(epoch, status)


def _run_boosters_in_threads(
    title: str,
    job: Callable[[BoosterParameters, _ProgressCallback], Any],
    booster_parameters: list[BoosterParameters],
    callback: _ProgressCallback,
) -> list[Any]:
    """Run `job` once per booster in a thread pool, and return the results in order.

    LightGBM's internal threads synchronize at every split, which gains little on a small table, and
    is far slower than one thread on a loaded machine.
    """
    import lightgbm  # noqa: F401  # avoids concurrent first imports in the threads

    worker_count = min(len(booster_parameters), callback.context.cores)
    threads = {"num_threads": callback.context.cores // worker_count}
    completed_rounds, cancelled = [0.0] * len(booster_parameters), threading.Event()
    total = sum(parameters["num_iterations"] for parameters in booster_parameters)
    with track_progress(title, total) as report, ThreadPoolExecutor(worker_count) as pool:

        def report_booster(index: int, rounds: float, status: str) -> None:
            if cancelled.is_set():
                raise CancelledError
            completed_rounds[index] = rounds
            report(sum(completed_rounds), status)

        def run_job(index: int) -> Any:
            result = job(booster_parameters[index] | threads, callbacks[index])
            completed_rounds[index] = booster_parameters[index]["num_iterations"]
            return result

        callbacks = [
            replace(callback, booster_index=index, report=partial(report_booster, index), curve=[])
            for index in range(len(booster_parameters))
        ]
        try:
            results = list(pool.map(run_job, range(len(callbacks))))
        finally:
            cancelled.set()  # after a Ctrl-C or a failure, other threads stop at their next round
    callback.context.curve += [entry for c in callbacks for entry in c.curve]
    return results


def _make_dataset(arrays: Arrays) -> Any:
    import lightgbm

    weights = arrays["weight"] / arrays["weight"].mean()
    return lightgbm.Dataset(arrays["data"], arrays["label"], weight=weights)


def _train_with_early_stopping(
    arrays: Arrays, val_arrays: Arrays, parameters: BoosterParameters, callback: _ProgressCallback
) -> Any:
    import lightgbm

    train_set = _make_dataset(arrays)
    callback = replace(callback, mean_weight=val_arrays["weight"].mean())
    val_weights = val_arrays["weight"] / callback.mean_weight
    val_set = lightgbm.Dataset(val_arrays["data"], val_arrays["label"], train_set, val_weights)
    stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
    callbacks: list[Any] = [callback, stopping]
    return lightgbm.train(parameters, train_set, valid_sets=[val_set], callbacks=callbacks)


def _train_fold_with_early_stopping(
    arrays: Arrays, folds: Array, parameters: BoosterParameters, callback: _ProgressCallback
) -> Any:
    holdout = folds == callback.booster_index % (folds.max() + 1)
    if holdout.all() or not holdout.any():  # a single group is used for training and validation
        return _train_with_early_stopping(arrays, arrays, parameters, callback)
    train, val = ({k: v[mask] for k, v in arrays.items()} for mask in (~holdout, holdout))
    return _train_with_early_stopping(train, val, parameters, callback)


def _train_excluding_fold(
    arrays: Arrays, folds: Array, parameters: BoosterParameters, callback: _ProgressCallback
) -> Any:
    mask = folds != callback.booster_index % max(1, folds.max() + 1)
    mask |= not mask.any()  # a single group cannot be held out
    return _train_on_all_rows({k: v[mask] for k, v in arrays.items()}, parameters, callback)


def _select_round_count(
    arrays: Arrays, train: Examples, parameters: BoosterParameters, callback: _ProgressCallback
) -> int:
    """Select the round count by cross-validation at a higher learning rate; one fold is too noisy."""
    import lightgbm

    max_rounds: int = parameters["num_iterations"]
    folds = train.inner_folds(_INNER_FOLD_COUNT, callback.context.seed)
    if not folds.any():  # a single group
        return max_rounds
    group_count = len(train) if train.groups is None else len(np.unique(train.groups))
    fold_count = math.ceil(_INNER_FOLD_COUNT * _TARGET_HOLDOUT_GROUP_COUNT / group_count)
    masks = [folds == fold for fold in np.unique(folds)[:fold_count]]
    stride = max(1, int(_CV_LEARNING_RATE / parameters["learning_rate"]))
    scores: Any = lightgbm.cv(
        parameters
        | {"learning_rate": parameters["learning_rate"] * stride}
        | {"num_iterations": math.ceil(max_rounds / stride)},
        _make_dataset(arrays),
        folds=[(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks],
        callbacks=[
            replace(callback, stride=stride),
            lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS // 2, verbose=False),
        ],
    )
    best = len(next(iter(scores.values())))  # the score history ends at the best round
    return min(max_rounds, math.ceil(best * stride * _INNER_FOLD_COUNT / (_INNER_FOLD_COUNT - 1)))


def _train_on_all_rows(
    arrays: Arrays, parameters: BoosterParameters, callback: _ProgressCallback
) -> Any:
    import lightgbm

    return lightgbm.train(parameters, _make_dataset(arrays), callbacks=[callback])
