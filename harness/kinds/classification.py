"""Classification. A model returns probabilities, and by default predicts the most probable class."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from harness.crystals.container import Crystals
from harness.kinds.constant_classifier import is_constant_classifier
from harness.kinds.kind import DataSubset, TargetSchema, checked
from harness.kinds.metric import GroundTruth, Metric, compute_weighted_mean
from harness.kinds.multi_output import MultiOutputKind, MultiOutputModel, TargetModel
from harness.models.model import Examples
from harness.registry.specs import Target
from harness.utils.arrays import Array, Arrays
from harness.utils.csv_io import unescape_cell
from harness.utils.errors import (
    InputError,
    RunError,
    format_truncated_list,
    make_unknown_name_error,
)

if TYPE_CHECKING:
    from harness.readers.tables.table import InputTable

ClassNames = Sequence[str]

_SUM_TOLERANCE = 1e-3  # maximum deviation of a row's probability sum from 1
_MIN_PROBABILITY = np.finfo(float).eps  # keeps the log loss finite
_METRIC_DESCRIPTIONS = {
    "balanced_accuracy": "The recall of each class, averaged over the classes.",
    "accuracy": "The fraction of rows whose class is predicted correctly.",
    "f1": "The harmonic mean of precision and recall: of the second class, or averaged over more than two.",
    "rocauc": "The probability that a random row of a class is ranked above a random row of another class.",
    "log_loss": "The mean negative logarithm of the probability assigned to the true class.",
}


def _get_probability_roles(classes: ClassNames) -> list[str]:
    return [f"p_{name}" for name in classes]


def _build_class_outcomes(
    classes: ClassNames, probabilities: Array, decision_scores: Array | None = None
) -> Arrays:
    """Predict the argmax of `decision_scores`, which default to `probabilities`."""
    columns = dict(zip(_get_probability_roles(classes), probabilities.T, strict=True))
    indices = (probabilities if decision_scores is None else decision_scores).argmax(axis=1)
    return {"prediction": np.array(classes, str)[indices], **columns}


def _encode_one_hot(classes: ClassNames, outcomes: Arrays, labels: Array) -> tuple[Array, Array]:
    """Return the predicted and the true classes, each one-hot with shape (rows, classes)."""
    predicted = outcomes["prediction"][:, None] == np.array(classes, str)
    return predicted.astype(float), (labels[:, None] == np.arange(len(classes))).astype(float)


def _compute_nanmean(values: Array) -> Array:
    """Average shape (resamples, classes) over the classes that occur in each resample."""
    return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1))


def compute_accuracy(
    classes: ClassNames, outcomes: Arrays, labels: Array, sample_weight: Array
) -> Array:
    predicted, true = _encode_one_hot(classes, outcomes, labels)
    return compute_weighted_mean((predicted * true).sum(axis=1), sample_weight)


def compute_balanced_accuracy(
    classes: ClassNames, outcomes: Arrays, labels: Array, sample_weight: Array
) -> Array:
    """Return the mean recall of the classes in `labels`, which is undefined for a single class."""
    if np.ptp(labels) == 0:
        return np.full(len(sample_weight), np.nan)
    predicted, true = _encode_one_hot(classes, outcomes, labels)
    recalls = sample_weight @ (predicted * true) / (sample_weight @ true)
    # Omitting a class from the resamples that lack it would raise their chance level.
    overall_recalls = (predicted * true).sum(axis=0) / true.sum(axis=0)
    return _compute_nanmean(np.where(np.isnan(recalls), overall_recalls, recalls))


def compute_f1(classes: ClassNames, outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    """Return the F1 score of the second of two classes, or the macro average of more."""
    if np.ptp(labels) == 0:
        return np.full(len(sample_weight), np.nan)
    predicted, true = _encode_one_hot(classes, outcomes, labels)
    f1 = 2 * (sample_weight @ (predicted * true)) / (sample_weight @ (predicted + true))
    return np.nan_to_num(f1[:, 1]) if len(classes) == 2 else _compute_nanmean(f1)


def _compute_binary_roc_auc(scores: Array, is_positive: Array, sample_weight: Array) -> Array:
    """Return the probability that a positive row outranks a negative one. A tie counts 0.5."""
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    positive, negative = (
        np.add.reduceat(sample_weight[:, order] * mask[order], starts, axis=1)
        for mask in (is_positive, ~is_positive)
    )
    negatives_below = negative.cumsum(axis=1) - negative / 2
    pair_weight = positive.sum(axis=1) * negative.sum(axis=1)
    return np.asarray((positive * negatives_below).sum(axis=1) / pair_weight)


def compute_rocauc(
    classes: ClassNames, outcomes: Arrays, labels: Array, sample_weight: Array
) -> Array:
    """Return the ROC-AUC, or its one-vs-rest macro average for more than two classes."""
    roles = list(enumerate(_get_probability_roles(classes)))[len(classes) == 2 :]
    areas = [
        _compute_binary_roc_auc(outcomes[role], labels == index, sample_weight)
        for index, role in roles
    ]
    return _compute_nanmean(np.column_stack(areas))


def compute_log_loss(
    classes: ClassNames, outcomes: Arrays, labels: Array, sample_weight: Array
) -> Array:
    table = np.column_stack([outcomes[role] for role in _get_probability_roles(classes)])
    likelihoods = table[np.arange(len(labels)), labels.astype(np.int64)]
    return compute_weighted_mean(-np.log(np.maximum(likelihoods, _MIN_PROBABILITY)), sample_weight)


class Classification(MultiOutputKind):
    """Ranked by balanced accuracy, or by the metric that the task's `scoring["rank_by"]` names."""

    curve_keys = ("val_log_loss", "loss")
    sample_targets = (Target("label", classes=("low", "middle", "high")),)

    def __init__(self, schema: TargetSchema) -> None:
        super().__init__(schema)
        for target in self.targets:
            if len(target.classes) < 2:
                raise InputError(
                    f"Target {target.name} requires at least 2 `classes`, got {len(target.classes)}"
                )
        self.overall_metric_name = name = schema.scoring.get("rank_by", "balanced_accuracy")
        if name not in _METRIC_DESCRIPTIONS:
            raise make_unknown_name_error("rank_by metric", name, _METRIC_DESCRIPTIONS)

    def define_target_metrics(self, target: Target) -> list[Metric]:
        point_roles, probability_roles = ["prediction"], _get_probability_roles(target.classes)
        metrics = [
            Metric(
                name := function.__name__.removeprefix("compute_"),
                display_name,
                partial(function, target.classes),
                roles,
                function is not compute_log_loss,
                description=_METRIC_DESCRIPTIONS[name],
                is_rank_based=function is compute_rocauc,
            )
            for function, display_name, roles in (
                (compute_balanced_accuracy, "Balanced accuracy", point_roles),
                (compute_accuracy, "Accuracy", point_roles),
                (compute_f1, "F1", point_roles),
                (compute_rocauc, "ROC-AUC", probability_roles),
                (compute_log_loss, "Log loss", probability_roles),
            )
        ]
        return sorted(metrics, key=lambda metric: metric.name != self.overall_metric_name)

    def equalize_constant_outcomes(self, outcomes: Arrays, folds: Sequence[GroundTruth]) -> Arrays:
        equalized: Arrays = {}
        for index, target in enumerate(self.targets):
            roles = _get_probability_roles(target.classes)
            names = [self.get_column_name(target, role) for role in roles]
            if outcomes.keys() >= set(names) and is_constant_classifier(
                np.column_stack([outcomes[name] for name in names]),
                [GroundTruth(fold.labels[:, index], fold.groups) for fold in folds],
            ):
                equalized |= {n: np.full_like(outcomes[n], outcomes[n].mean()) for n in names}
        return equalized

    def describe_missing_labels(self, labels: Array, subset_name: str) -> list[str]:
        messages = super().describe_missing_labels(labels, subset_name)
        for target, column in zip(self.targets, labels.T, strict=True):
            absent = [name for index, name in enumerate(target.classes) if index not in column]
            if absent and (present_count := len(target.classes) - len(absent)):
                effect = "balanced accuracy, F1 and ROC-AUC are undefined"
                if present_count > 1:
                    effect = f"the chance level of balanced accuracy is 1/{present_count}"
                messages.append(
                    f"{target.name} has no {subset_name} row of the class "
                    f"{format_truncated_list(absent)}, so {effect}."
                )
        return messages

    def get_text_columns(self) -> list[str]:
        return self.prediction_columns()

    def build_examples(
        self, model: MultiOutputModel, member: TargetModel, subset: DataSubset, is_training: bool
    ) -> Examples:
        labels = subset.labels[:, member.target_indices[0]].astype(np.int64)
        target = self.targets[member.target_indices[0]]
        if is_training and (absent := np.setdiff1d(range(len(target.classes)), labels).tolist()):
            model.absent_classes[target.name] = absent
        return Examples(subset.crystals, labels, np.ones(len(labels)), groups=subset.groups)

    def predict_member(
        self, model: MultiOutputModel, member: TargetModel, crystals: Crystals
    ) -> list[Arrays]:
        target = self.targets[member.target_indices[0]]
        classes = target.classes
        table = checked(member.model.predict(crystals), (len(crystals), len(classes)), "predict")
        totals = table.sum(axis=1, keepdims=True)
        if (table < 0).any() or (np.abs(totals - 1) > _SUM_TOLERANCE).any():
            raise RunError(
                "The model's predict must return non-negative probabilities that sum to 1 in each row."
            )
        if absent := model.absent_classes.get(target.name):
            # The floor spreads a row evenly if all of its probability was on absent classes.
            table = np.maximum(table, np.finfo(float).tiny)
            table[:, absent] = 0
            totals = table.sum(axis=1, keepdims=True)
        weights = member.model.class_weights
        decision_scores = None if weights is None else table * weights
        return [_build_class_outcomes(classes, table / totals, decision_scores)]

    def combine_predictions(self, member_predictions: Sequence[Arrays]) -> Arrays:
        """Average the probabilities. Where a member's class is not its argmax, use a majority vote."""
        combined: Arrays = {}
        for target in self.targets:
            roles = _get_probability_roles(target.classes)
            names = [self.get_column_name(target, role) for role in roles]
            class_column = self.get_column_name(target, "prediction")
            # `probabilities` and `votes` have shape (members, rows, classes).
            probabilities = np.array(
                [np.column_stack([member[name] for name in names]) for member in member_predictions]
            )
            predicted = np.array([member[class_column] for member in member_predictions])
            votes = predicted[..., None] == np.array(target.classes, str)
            is_reweighted = (probabilities * votes).sum(axis=2) < probabilities.max(axis=2)
            mean = probabilities.mean(axis=0)
            decision_scores = mean + is_reweighted.any(axis=0)[:, None] * votes.sum(axis=0)
            for role, values in _build_class_outcomes(
                target.classes, mean, decision_scores
            ).items():
                combined[self.get_column_name(target, role)] = values
        return combined

    def read_outcomes(self, table: "InputTable", errors: list[str]) -> Arrays:
        return {
            self.get_column_name(target, role): values
            for target in self.targets
            for role, values in self._read_target_outcomes(target, table, errors).items()
        }

    def _read_target_outcomes(
        self, target: Target, table: "InputTable", errors: list[str]
    ) -> Arrays:
        """Read classes with optional probabilities, or only the second of two classes' probability."""
        from harness.readers.tables.numeric_columns import read_required_numbers
        from harness.readers.tables.variants import match_variants

        def read_probabilities(column: int) -> Array:
            values = read_required_numbers(table, column, errors)
            errors.extend(
                f"{table.format_location(row)}: a probability must be in [0, 1], got {values[row]}"
                for row in np.flatnonzero((values < 0) | (values > 1)).tolist()
            )
            return values

        column = table.find_column(self.get_column_name(target, "prediction")) or 0
        texts = list(map(unescape_cell, table.get_texts(column)))
        matches = match_variants(texts, target.classes)
        unknown_rows = [row for row, text in enumerate(texts) if len(matches[text]) != 1]
        is_numeric = all(text[:1].isdigit() or text[:1] == "." for text in texts)
        if unknown_rows and len(target.classes) == 2 and is_numeric:
            positive = read_probabilities(column)
            roles = _build_class_outcomes(target.classes, np.column_stack([1 - positive, positive]))
            # Values that are all 0 or 1 are class labels, whose ROC-AUC equals balanced accuracy.
            return {"prediction": roles["prediction"]} if np.isin(positive, (0, 1)).all() else roles
        errors += [
            f"{table.format_location(row)}: {texts[row]!r} is not one of {', '.join(target.classes)}"
            for row in unknown_rows
        ]
        probability_roles = _get_probability_roles(target.classes)
        probabilities = {
            role: read_probabilities(index)
            for role in probability_roles
            if (index := table.find_column(self.get_column_name(target, role))) is not None
        }
        if len(probabilities) == 1 and len(set(probability_roles)) == 2:
            (values,) = probabilities.values()
            probabilities = {
                role: probabilities.get(role, 1 - values) for role in probability_roles
            }
        predictions = [next(iter(matches[text]), "") for text in texts]
        return {"prediction": np.array(predictions, str), **probabilities}
