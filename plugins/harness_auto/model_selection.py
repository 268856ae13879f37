"""Select the target transform and features by cross-validating a kernel model on a subsample."""

from dataclasses import replace

import numpy as np

from harness import Context, Examples
from harness.toolkit import get_numeric_bounds
from harness_auto.blend import ClassificationBlender
from harness_auto.budget import TrainingBudget
from harness_auto.columns import FeatureLoader, FeatureMatrix
from harness_auto.cross_validation import CrossValidationData, assign_inner_folds
from harness_auto.kernel import KernelLearner
from harness_auto.target_transform import (
    TargetTransform,
    fit_physical_baseline,
    iter_candidate_transforms,
)

_MIN_TRANSFORM_IMPROVEMENT = 0.01  # relative error reduction required of a more complex transform
_MAX_SITES_WITHOUT_TRIAL = 15_000  # the responses of this many sites take about a minute
_MIN_RESPONSE_IMPROVEMENT = 0.05


def _sample_training_rows(
    data: CrossValidationData, row_count: int, context: Context
) -> CrossValidationData:
    """Sample at most `row_count` training rows, and assign them new inner folds."""
    shuffled = np.random.default_rng(context.seed).permutation(data.train_indices)
    sample = data.take(np.sort(shuffled[:row_count]))
    folds = assign_inner_folds(sample.examples, row_count, context.seed)
    return replace(sample, folds=folds, is_validation=False)


def _compute_holdout_error(
    data: CrossValidationData, target_transform: TargetTransform, context: Context
) -> float:
    row_count = len(data.features)
    outputs = KernelLearner(context, row_count, row_count).fit(target_transform.transform(data))
    holdout = data.take(data.holdout_indices)
    if context.problem.classes:
        blender = ClassificationBlender.fit({"kernel": outputs}, holdout.examples)
        return blender.compute_error({"kernel": outputs}, holdout.examples)
    y_pred = target_transform.inverse_transform(outputs, holdout.features)
    return holdout.examples.mae(y_pred.clip(*get_numeric_bounds(holdout.examples.bounds)))


def _find_best_transform(
    data: CrossValidationData, context: Context, has_positive_labels: bool
) -> tuple[TargetTransform, float]:
    best, best_error = TargetTransform(), np.inf
    candidates = iter_candidate_transforms(data, has_positive_labels)
    for transform in [best] if context.problem.classes else candidates:
        error = _compute_holdout_error(data, transform, context)
        if error < (1 - _MIN_TRANSFORM_IMPROVEMENT) * best_error:
            best, best_error = transform, error
    return best, best_error


def select_target_transform(
    data: CrossValidationData, budget: TrainingBudget, context: Context
) -> TargetTransform:
    trial = _sample_training_rows(data, budget.selection_rows, context)
    if context.problem.classes or data.point_mass is not None or not len(trial.holdout_indices):
        return TargetTransform()
    transform = _find_best_transform(trial, context, data.examples.labels.min() > 0)[0]
    if transform.estimate is None:
        return transform
    sample = _sample_training_rows(data, budget.baseline_rows, context)
    baseline = fit_physical_baseline(sample.features, sample.examples.labels, transform.logarithm)
    return replace(transform, estimate=baseline)


def should_use_responses(
    train: Examples, feature_loader: FeatureLoader, point_mass: float | None, sample_size: int
) -> bool:
    """Return whether to compute `sevennet-response` for every row, which can take many minutes."""
    if train.crystals.site_counts.sum() <= _MAX_SITES_WITHOUT_TRIAL:
        return True
    # Small cells are cheapest. Sorting by row key makes other folds select the same cached rows.
    sizes, keys = train.crystals.site_counts, np.array(train.crystals.compute_row_keys())
    sample = train.take(np.lexsort((keys, sizes > np.median(sizes)))[:sample_size])
    context, errors = feature_loader.context, []
    folds = assign_inner_folds(sample, len(sample), context.seed)
    for use_responses in (False, True):
        loader = replace(feature_loader, use_responses=use_responses)
        features = FeatureMatrix(sample.crystals, loader(sample.crystals))
        trial = CrossValidationData(sample, features, folds, point_mass=point_mass)
        errors.append(_find_best_transform(trial, context, train.labels.min() > 0)[1])
    context.notes["errors_without_and_with_responses"] = errors
    return errors[1] < (1 - _MIN_RESPONSE_IMPROVEMENT) * errors[0]
