"""Applying trained models and featurizers to new crystals."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.convert import is_instance
from harness.crystals.errors import CrystalError, annotate_row_errors
from harness.data.custom.config import TableArguments
from harness.inference.applicability_domain import ApplicabilityDomain
from harness.inference.condition_inputs import ConditionReader
from harness.inference.intervals import ConformalIntervals
from harness.inference.saved_model import SavedModel
from harness.models.devices import check_device
from harness.models.features import compute_features
from harness.readers.dispatch import collect_inputs
from harness.readers.parsed_rows import ParsedRows
from harness.readers.tables.crystal_tables import CrystalTable
from harness.registry.manager import Plugin, Registry
from harness.registry.specs import resolve_callable
from harness.runs.run_directory import Run, RunPaths, open_runs
from harness.utils import csv_io
from harness.utils.arrays import Array, Arrays, split_into_chunks
from harness.utils.errors import InputError, format_error_list
from harness.utils.progress import track_progress
from harness.utils.value_types import convert_names, parse_ids

if TYPE_CHECKING:
    from pandas import DataFrame


_SITES_PER_CHUNK = 100_000  # bounds peak memory for any number of crystals


class PredictionArguments(TableArguments, total=False):
    """The keyword arguments that all prediction functions share. `harness.predict` documents them."""

    at: Mapping[str, Any] | None
    skip_bad_rows: bool


@dataclass(frozen=True, eq=False)
class InferenceResults:
    """Named columns, with one row per crystal and combination of conditions.

    Attributes:
        ids: The id of each row: integers if the input has integer ids, and otherwise strings.
        columns: Arrays of shape (rows,) by name. A skipped row holds NaN or "". Classes
            have the type of the training labels: booleans, numbers or strings.
        unseen_elements: By row index, the symbols of the elements that no training row contains.
        messages: Warnings, such as for skipped rows or missing intervals.
        column_texts: The table's spelling of the boolean and numeric classes, which CSV uses.
    """

    ids: list[Any]
    columns: Arrays
    unseen_elements: dict[int, list[str]] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    column_texts: Arrays = field(default_factory=dict, repr=False)

    def to_csv(self) -> str:
        """Format the results as CSV.

        Returns:
            The text, with a header and the ids in the first column.
        """
        return "".join(self.iter_csv_blocks())

    def iter_csv_blocks(self) -> Iterator[str]:
        """Format the results as CSV incrementally.

        Returns:
            An iterator over consecutive chunks of the text of `to_csv`.
        """
        return csv_io.iter_csv_chunks(list(map(str, self.ids)), self.columns | self.column_texts)

    def to_frame(self) -> "DataFrame":
        """Convert the results to a DataFrame.

        Returns:
            The columns, indexed by id.
        """
        return csv_io.to_frame(self.ids, self.columns)

    def get_warnings(self) -> list[str]:
        """List all warnings about these results.

        Returns:
            `messages`, then one warning for each row with unseen elements.
        """
        return self.messages + [
            f"{self.ids[row]}: no training row contains {', '.join(symbols)}, so this prediction is an extrapolation"
            for row, symbols in self.unseen_elements.items()
        ]


class TrainedModel:
    """The saved model of one run, or an ensemble of seeds and folds. See `harness.load_model`.

    Args:
        runs: One or more runs that differ only in seed and fold.
        registry: Provides the model and its featurizers.
        device: "auto", "cpu" or "cuda".

    Attributes:
        record: The record of the first run.

    Raises:
        InputError: The runs differ in more than seed and fold, or a model cannot be loaded.
    """

    def __init__(self, runs: Sequence[Run], registry: Registry, device: str) -> None:
        self.record = runs[0].record
        if not all(run.record.key.is_replicate_of(self.record.key) for run in runs):
            summary = "An ensemble's runs may differ in seed and fold alone. Choose from"
            raise InputError(format_error_list(summary, [str(run.path) for run in runs]))
        self._members = [SavedModel(run, registry, device) for run in runs]
        self._kind, self._input_type = self._members[0].kind, self._members[0].input_type
        self._runs, self._domain = runs, ApplicabilityDomain(runs)

    def results(
        self, items: Any, *, nearest: bool = False, **settings: Unpack[PredictionArguments]
    ) -> InferenceResults:
        """Predict every output column, with ids, intervals and applicability flags.

        Args:
            items: The crystals, as in `harness.predict`.
            nearest: Add each row's nearest training row.
            **settings: `at`, `skip_bad_rows`, `formula`, `id` and `sheet`, as in `harness.predict`.

        Returns:
            Columns of shape (rows,), with one row per crystal and combination of conditions.

        Raises:
            InputError: An item is unreadable, or lacks an input that the model requires.
        """
        results, valid_rows, crystals, conditions = self._compute_base_results(items, **settings)
        columns = dict(results.columns)
        predictions = {
            name: columns[name][valid_rows] for name in columns if name not in conditions
        }
        intervals = ConformalIntervals(self._runs, self._kind)
        bounds, messages = intervals.compute_columns(predictions, crystals)
        domain_columns = self._domain.compute_columns(crystals, conditions, include_nearest=nearest)
        if flagged_count := int((domain_columns["flags"] != "").sum()):
            messages.append(
                f"Outside the applicability domain: {flagged_count:,} of {len(valid_rows):,} rows. "
                "See the flags column."
            )
        converted = self._convert_names(columns)
        for role, values in (bounds | domain_columns).items():
            name = role
            while name in columns:  # the name collides with a target or a condition
                name += "_"
            columns[name] = _scatter_rows(values, valid_rows, len(results.ids))
            if role == "nearest":
                ids = dict(zip(values, self._runs[0].convert_ids(values.tolist()), strict=True))
                converted[name] = convert_names(columns[name], ids)
        return replace(
            results,
            columns=columns | converted,
            messages=results.messages + messages,
            column_texts={name: columns[name] for name in converted},
        )

    def _convert_names(self, columns: Arrays) -> Arrays:
        """Return the classes and categories in `columns` that are booleans or numbers, as such."""
        converted = self.record.convert_classes(columns)
        for condition in (c for c in self.record.conditions if c.categories):
            names = {*(condition.categories or ()), *columns[condition.name].tolist()} - {""}
            if values := self.record.parse_values(condition.name, names):
                converted[condition.name] = convert_names(columns[condition.name], values)
        return converted

    def predict(self, items: Any, **settings: Unpack[PredictionArguments]) -> Array:
        """Predict the targets, and warn of elements that no training row contains.

        Args:
            items: The crystals, as in `harness.predict`.
            **settings: `at`, `skip_bad_rows`, `formula`, `id` and `sheet`, as in `harness.predict`.

        Returns:
            Values in the task's unit, or classes: shape (rows,), or (rows, targets) for several.

        Raises:
            InputError: An item is unreadable, or lacks an input that the model requires.
        """
        results = self._compute_base_results(items, **settings)[0]
        for message in results.get_warnings():
            warnings.warn(message, stacklevel=2)
        outputs = results.columns | self.record.convert_classes(results.columns)
        columns = [outputs[name] for name in self._kind.prediction_columns()]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def _compute_base_results(
        self,
        items: Any,
        *,
        at: Mapping[str, Any] | None = None,
        skip_bad_rows: bool = False,
        **columns: Unpack[TableArguments],
    ) -> tuple[InferenceResults, Array, Crystals, Arrays]:
        """Return the model's results, then the indices, crystals and conditions of the valid rows."""
        inputs = collect_inputs(items, **{key: str(name) for key, name in columns.items() if name})
        reader = ConditionReader(inputs, self.record.conditions)
        sources, conditions = reader.expand_rows(at or {})
        required_by = self.record.model if self._input_type == "structure" else None
        crystals = inputs.validate_crystals(
            structures_required_by=required_by, skip_bad_rows=skip_bad_rows
        )
        crystals = crystals if required_by else crystals.drop_structures()
        while True:
            valid_rows = np.flatnonzero(np.isin(sources, inputs.get_valid_rows()))
            valid_crystals = crystals.take(sources[valid_rows])
            values = {name: column[valid_rows] for name, column in conditions.items()}
            try:
                predicted = self._predict_in_chunks(valid_crystals, values)
                break
            except CrystalError as error:
                # The model rejected some rows: record their errors, and retry without them.
                row_errors = error.locate_row_errors(crystals)
                if not row_errors.keys() - inputs.row_errors.keys():
                    raise
                for row, message in row_errors.items():
                    inputs.add_row_error(row, message)
                inputs.validate_crystals(skip_bad_rows=skip_bad_rows)
        outputs = {
            name: _scatter_rows(v, valid_rows, len(sources)) for name, v in predicted.items()
        }
        messages = [f"{line}. Its prediction is left empty." for line in inputs.describe_bad_rows()]
        messages += reader.messages + self._domain.get_condition_warnings(values)
        unseen = self._domain.find_unseen_elements(valid_crystals)
        unseen = {int(valid_rows[row]): symbols for row, symbols in unseen.items()}
        input_ids = _convert_input_ids(items, inputs)
        ids = [input_ids[row] for row in sources]
        return (
            InferenceResults(ids, conditions | outputs, unseen, messages),
            valid_rows,
            valid_crystals,
            values,
        )

    def _predict_in_chunks(self, crystals: Crystals, conditions: Arrays) -> Arrays:
        chunks, annotations = [], self._kind.get_annotation_columns(crystals)
        with track_progress("Predicting", len(crystals)) as report:
            for rows in split_into_chunks(crystals.site_offsets, _SITES_PER_CHUNK):
                batch, values = crystals.take(rows), {n: v[rows] for n, v in conditions.items()}
                outputs = [member.predict(batch, values) for member in self._members]
                is_ensemble = len(outputs) > 1
                chunks.append(
                    self._kind.combine_predictions(outputs) if is_ensemble else outputs[0]
                )
                report(rows[-1] + 1, "")
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return columns | annotations


def _scatter_rows(values: Array, rows: Array, row_count: int) -> Array:
    """Return a column with `values` at `rows`, and NaN or an empty string elsewhere."""
    column = np.full(row_count, "" if values.dtype.kind in "UO" else np.nan, values.dtype)
    column[rows] = values
    return column


def _convert_input_ids(items: Any, inputs: ParsedRows) -> list[Any]:
    """Return the ids as integers if all are, unless a DataFrame, Series or table holds them as text."""
    has_text_index = (
        is_instance(items, "pandas", "Series") and items.index.inferred_type == "string"
    )
    has_text_column = any(
        isinstance(table, CrystalTable) and table.is_text_column(table.id_column)
        for _, table in inputs.tables
    )
    return inputs.ids if has_text_index or has_text_column else parse_ids(inputs.ids)


def load_model(
    run: RunPaths, *, device: str = "auto", plugins: Sequence[Plugin] = ()
) -> TrainedModel:
    """Load the saved model of a run, or an ensemble of several runs.

    Args:
        run: A run, a run directory, a directory of seeds or folds, or a list of these.
        device: "auto", "cpu" or "cuda".
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        A model with `predict` and `results` methods. A warning is issued if a user's plugin has
        changed since training.

    Raises:
        InputError: `device` is invalid, a run or its model cannot be loaded, or the runs differ
            in more than seed and fold.
    """
    check_device(device)
    return TrainedModel(open_runs(run), Registry(plugins), device)


def predict(
    run: RunPaths,
    items: Any,
    *,
    nearest: bool = False,
    device: str = "auto",
    plugins: Sequence[Plugin] = (),
    **settings: Unpack[PredictionArguments],
) -> "DataFrame":
    """Predict with a run's saved model, and return the table that `bench predict` prints.

    Args:
        run: A run or its directory. Several seeds or folds form an ensemble.
        items: One or a list of: a formula, a pymatgen, ASE or JARVIS object, a DataFrame, or
            the path of a structure file, directory or table.
        nearest: Add each row's nearest training row.
        device: "auto", "cpu" or "cuda".
        plugins: Paths of plugin files, or specs, to register.
        **settings: The keyword arguments below.

    Keyword Args:
        at: A value, or a list of values, for each condition that the items lack. A value
            such as "27 °C" is converted to the unit of the training data.
        skip_bad_rows: Leave the prediction of an invalid row empty instead of raising an error.
        formula: A table's column of crystals, if it cannot be inferred.
        id: A table's column of row ids.
        sheet: The sheet of a workbook.

    Returns:
        One row per crystal and combination of conditions, by id: the predictions in the task's
        unit, their 90% intervals or class probabilities, and applicability flags.

    Raises:
        InputError: A run cannot be loaded, or an item is unreadable or lacks a required input.
    """
    model = load_model(run, device=device, plugins=plugins)
    results = model.results(items, nearest=nearest, **settings)
    for message in results.messages:
        warnings.warn(message, stacklevel=2)
    return results.to_frame()


def featurize(
    featurizer: str,
    items: Any,
    *,
    plugins: Sequence[Plugin] = (),
    **columns: Unpack[TableArguments],
) -> InferenceResults:
    """Compute a featurizer's descriptors.

    Args:
        featurizer: A registered featurizer name.
        items: The crystals, as in `predict`.
        plugins: Paths of plugin files, or specs, to register.
        **columns: `formula`, `id` and `sheet`, as in `predict`.

    Returns:
        The ids, and one column of shape (rows,) per descriptor. `to_frame()` gives a DataFrame.

    Raises:
        InputError: The featurizer is unknown, or an item is unreadable or lacks a structure that
            the featurizer requires.
    """
    registry = Registry(plugins)
    spec = registry.get_featurizer(featurizer)
    inputs = collect_inputs(items, **{key: str(name) for key, name in columns.items() if name})
    needs_structures = spec.needs == "structure" and not spec.takes_formulas
    crystals = inputs.validate_crystals(
        structures_required_by=featurizer if needs_structures else None
    )
    with annotate_row_errors(inputs.locations, crystals):
        table = compute_features(registry, featurizer, crystals)
    names = resolve_callable(spec.load)().labels
    return InferenceResults(
        _convert_input_ids(items, inputs), dict(zip(names, table.T, strict=True))
    )
