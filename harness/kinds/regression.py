"""Regression. The basis, the transform and the bounds of a target are applied here, for every model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.errors import CrystalError
from harness.crystals.formula.parser import format_unambiguous_formula
from harness.kinds.kind import DataSubset, TargetSchema, checked
from harness.kinds.metric import Metric, ScoreFunction, compute_weighted_mean
from harness.kinds.multi_output import MultiOutputKind, MultiOutputModel, TargetModel
from harness.models.model import Examples
from harness.models.property import Interval, PropertyOptions
from harness.registry.specs import Bounds, InputType, Target
from harness.toolkit.conformal import get_numeric_bounds
from harness.utils.arrays import Array, Arrays
from harness.utils.errors import InputError

if TYPE_CHECKING:
    from harness.readers.tables.table import InputTable

# Libraries use absolute thresholds, and float32 overflows. Labels whose mean absolute deviation is
# outside this range are therefore divided by a power of two, which is exact.
_UNSCALED_DEVIATION_RANGE = (1e-3, 1e6)
_MAX_LOG10_MAGNITUDE = 300
_NO_FORMULA_UNIT_MESSAGE = (
    "its amounts are not integers, so it has no reduced formula unit. Use integer amounts, "
    "or train with --basis cell for labels that are per formula as written"
)
_METRIC_DESCRIPTIONS = {
    "mae": "The mean absolute error of the predictions.",
    "rmse": "The root mean squared error, which weights large errors more heavily.",
    "r2": "The fraction of the label variance that the predictions explain. 1 is perfect.",
    "mad": "The labels' mean absolute deviation: the MAE of predicting their mean.",
    "mae_over_mad": "The MAE divided by the MAE of predicting the label mean. 1 equals that baseline.",
    "interval_coverage": "The fraction of labels inside the model's prediction intervals.",
    "interval_width": "The mean width of the model's prediction intervals.",
}


def _compute_residuals(outcomes: Arrays, labels: Array) -> Array:
    return np.asarray(outcomes["prediction"] - labels)


def _compute_deviations(labels: Array, sample_weight: Array) -> Array:
    """Return the deviations from each resample's mean, of shape (resamples, rows)."""
    means = compute_weighted_mean(labels, sample_weight)
    return np.asarray((labels - means[:, None]) * (labels.max() > labels.min()))


def _compute_root_mean_square(values: Array, sample_weight: Array) -> Array:
    largest = np.abs(values).max() or 1.0  # rescaling keeps squares from overflow and underflow
    return np.asarray(largest * np.sqrt((sample_weight * (values / largest) ** 2).sum(axis=1)))


def compute_mae(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    return compute_weighted_mean(np.abs(_compute_residuals(outcomes, labels)), sample_weight)


def compute_rmse(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    return _compute_root_mean_square(_compute_residuals(outcomes, labels), sample_weight)


def compute_r2(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    std = _compute_root_mean_square(_compute_deviations(labels, sample_weight), sample_weight)
    return np.asarray(1 - (compute_rmse(outcomes, labels, sample_weight) / std) ** 2)


def compute_mad(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    deviations = _compute_deviations(labels, sample_weight)
    return np.asarray((sample_weight * np.abs(deviations)).sum(axis=1))


def compute_mae_over_mad(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    mae = compute_mae(outcomes, labels, sample_weight)
    return np.asarray(mae / compute_mad(outcomes, labels, sample_weight))


def compute_interval_coverage(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    is_covered = (outcomes["lower"] <= labels) & (labels <= outcomes["upper"])
    return compute_weighted_mean(is_covered, sample_weight)


def compute_interval_width(outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    return compute_weighted_mean(outcomes["upper"] - outcomes["lower"], sample_weight)


def _wrap_with_log10(score_function: ScoreFunction) -> ScoreFunction:
    return lambda outcomes, labels, weights: score_function(
        {role: np.log10(values) for role, values in outcomes.items()}, np.log10(labels), weights
    )


def _count_atoms_per_label(target: Target, crystals: Crystals) -> Array:
    if target.basis == "formula-unit":
        rows = crystals.element_rows[np.abs(crystals.amounts - np.rint(crystals.amounts)) > 1e-6]
        if len(rows):
            raise CrystalError(crystals, dict.fromkeys(rows.tolist(), _NO_FORMULA_UNIT_MESSAGE))
    return crystals.count_basis_atoms(target.basis)


def _compute_label_scale(labels: Array) -> float:
    valid = labels[~np.isnan(labels)]
    mad = np.abs(valid - np.median(valid)).mean() or np.abs(valid).max() if len(valid) else 0
    low, high = _UNSCALED_DEVIATION_RANGE
    return 1.0 if not mad or low <= mad <= high else float(2.0 ** np.round(np.log2(mad)))


class _LabelTransform:
    """An invertible mapping from a target's labels to the values that a model is trained on."""

    def __init__(self, target: Target, per_atom: bool, crystals: Crystals, scale: float) -> None:
        self.is_log, self.scale = target.transform is not None, scale
        self.atom_counts = (
            _count_atoms_per_label(target, crystals) if per_atom else np.ones(len(crystals))
        )
        # Bounds are per atom, so they constrain only the sign of an unnormalized extensive label.
        is_intensive = per_atom or target.basis == "intensive"
        low, high = (bound if is_intensive or bound == 0 else None for bound in target.bounds)
        self.per_atom_bounds = low, high

    @property
    def weights(self) -> Array:
        return (np.ones_like(self.atom_counts) if self.is_log else self.atom_counts) * self.scale

    @property
    def bounds(self) -> Bounds:
        low, high = (
            None
            if bound is None or (self.is_log and bound <= 0)
            else float(self._to_model_scale(bound))
            for bound in self.per_atom_bounds
        )
        return low, high

    def _to_model_scale(self, per_atom_values: Array | float) -> Array:
        return np.asarray(
            (np.log10(per_atom_values) if self.is_log else per_atom_values) / self.scale
        )

    def encode(self, labels: Array) -> Array:
        return self._to_model_scale(labels / self.atom_counts)

    def decode(self, values: Array) -> Array:
        values = values * self.scale
        if self.is_log:
            values = 10 ** values.clip(-_MAX_LOG10_MAGNITUDE, _MAX_LOG10_MAGNITUDE)
        return np.asarray(self.atom_counts * values.clip(*get_numeric_bounds(self.per_atom_bounds)))


class Regression(MultiOutputKind):
    overall_metric_name = "mae_over_mad"
    curve_keys = ("val_mae", "loss")
    sample_targets = (Target("label", basis="formula-unit", bounds=(0, 100)),)

    def __init__(self, schema: TargetSchema) -> None:
        super().__init__(schema)
        if names := [target.name for target in self.targets if target.classes]:
            raise InputError(f'{names[0]} has classes, so its task requires kind="classification"')

    def get_input_type(self, options: PropertyOptions) -> InputType:
        extensive = any(target.basis != "intensive" for target in self.targets)
        return "composition" if options.per_atom and extensive else "nothing"

    def define_target_metrics(self, target: Target) -> list[Metric]:
        point, interval = ["prediction"], ["lower", "upper"]
        unit, suffix = target.unit, ""
        if target.transform:
            unit, suffix = f"log10({unit})" if unit else "log10", " (log10)"
        metrics = [
            Metric("mae", f"MAE{suffix}", compute_mae, point, unit=unit),
            Metric("rmse", f"RMSE{suffix}", compute_rmse, point, unit=unit),
            Metric("r2", "R²", compute_r2, point, higher_is_better=True),
            Metric("mad", "", compute_mad, point, unit=unit),
            Metric("mae_over_mad", "MAE/MAD", compute_mae_over_mad, point),
            Metric("interval_coverage", "", compute_interval_coverage, interval),
            Metric("interval_width", "", compute_interval_width, interval, unit=unit),
        ]
        if target.transform:
            metrics = [
                replace(m, score_function=_wrap_with_log10(m.score_function)) for m in metrics
            ]
        return [replace(m, description=_METRIC_DESCRIPTIONS[m.name]) for m in metrics]

    def _build_label_transforms(
        self, model: MultiOutputModel, member: TargetModel, crystals: Crystals
    ) -> list[_LabelTransform]:
        per_atom = model.options.per_atom
        return [
            _LabelTransform(self.targets[index], per_atom, crystals, model.label_scales[index])
            for index in member.target_indices
        ]

    def build_examples(
        self, model: MultiOutputModel, member: TargetModel, subset: DataSubset, is_training: bool
    ) -> Examples:
        transforms, columns = self._build_label_transforms(model, member, subset.crystals), []
        for index, transform in zip(member.target_indices, transforms, strict=True):
            labels = subset.labels[:, index]
            if is_training:
                transform.scale = 1.0
                transform.scale = _compute_label_scale(transform.encode(labels))
                model.label_scales[index] = transform.scale
            columns.append(transform.encode(labels))
        if model.is_joint:
            return replace(subset, labels=np.column_stack(columns)).to_examples()
        (transform,) = transforms
        return Examples(
            subset.crystals, columns[0], transform.weights, transform.bounds, subset.groups
        )

    def predict_member(
        self, model: MultiOutputModel, member: TargetModel, crystals: Crystals
    ) -> list[Arrays]:
        transforms = self._build_label_transforms(model, member, crystals)
        output = member.model.predict(crystals)
        roles = output._asdict() if isinstance(output, Interval) else {"prediction": output}
        shape = (len(crystals), len(transforms)) if model.is_joint else (len(crystals),)
        tables = {
            role: checked(values, shape, "predict").reshape(len(crystals), len(transforms))
            for role, values in roles.items()
        }
        return [
            {role: transform.decode(table[:, index]) for role, table in tables.items()}
            for index, transform in enumerate(transforms)
        ]

    def combine_predictions(self, member_predictions: Sequence[Arrays]) -> Arrays:
        """Average the members, in log space for a target with a log10 transform."""
        combined = super().combine_predictions(member_predictions)
        for target in (target for target in self.targets if target.transform):
            for role in Interval._fields:
                if (name := self.get_column_name(target, role)) in combined:
                    logarithms = [np.log10(member[name]) for member in member_predictions]
                    combined[name] = 10 ** np.mean(logarithms, axis=0)
        return combined

    def get_annotation_columns(self, crystals: Crystals) -> Arrays:
        """Return the formula that each extensive prediction refers to, such as FeNi for Fe50Ni50."""
        columns = {}
        for target in (target for target in self.targets if target.basis != "intensive"):
            units = crystals.atom_counts / _count_atoms_per_label(target, crystals)
            formulas = [
                format_unambiguous_formula({z: n / count for z, n in row.composition.items()})
                for row, count in zip(crystals, units.tolist(), strict=True)
            ]
            columns[self.get_column_name(target, "per")] = np.array(formulas, str)
        return columns

    def read_outcomes(self, table: "InputTable", errors: list[str]) -> Arrays:
        from harness.readers.tables.numeric_columns import read_required_numbers

        outcomes = {}
        for target, name in zip(self.targets, self.prediction_columns(), strict=True):
            column = table.find_column(name) or 0
            outcomes[name] = values = read_required_numbers(table, column, errors)
            errors += [
                f"{table.format_location(row)}: {name} must be positive to have a logarithm, got "
                f"{values[row]:g}. Use the unit of the untransformed labels."
                for row in (np.flatnonzero(values <= 0).tolist() if target.transform else [])
            ]
        return outcomes
