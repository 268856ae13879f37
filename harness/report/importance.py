"""Permutation importance: the degradation of a saved model's score when an input is permuted."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas

from harness.crystals.container import Crystals
from harness.inference.saved_model import SavedModel, find_model_spec
from harness.kinds.metric import GroundTruth
from harness.kinds.pooling import FoldScorer
from harness.models.context import Context
from harness.registry.manager import Registry
from harness.registry.specs import resolve_callable
from harness.report.feature_groups import FeatureColumn, group_columns
from harness.report.inputs import ReportEntry
from harness.runs.run_directory import Run
from harness.utils.arrays import Array, Arrays
from harness.utils.progress import track_progress

_MIN_PERMUTATION_COUNT = 5  # over all folds
_MAX_PREDICTED_ROW_COUNT = 2000  # per input, over all its permutations
_MIN_ROWS_PER_PERMUTATION = 100  # unless the fold has fewer rows

InputKey = tuple[str, str]  # "features" or "condition", and its name


@dataclass
class _FeatureCache:
    """In-memory features of `crystals`, looked up by row key in place of running a featurizer."""

    crystals: Crystals | None = None
    rows_by_key: dict[str, int] = field(default_factory=dict)  # row key -> index in `crystals`
    tables: Arrays = field(default_factory=dict)  # by featurizer, filled on first request


@dataclass
class _CachedFeatureContext(Context):
    feature_cache: _FeatureCache = field(default_factory=_FeatureCache)

    def features(self, featurizer: str, crystals: Crystals) -> Array:
        cache = self.feature_cache
        rows = [cache.rows_by_key.get(key, -1) for key in crystals.compute_row_keys()]
        if cache.crystals is None or -1 in rows:
            return super().features(featurizer, crystals)
        if featurizer not in cache.tables:
            cache.tables[featurizer] = super().features(featurizer, cache.crystals)
        return np.asarray(cache.tables[featurizer][rows])


class _FoldPermuter:
    """A predictor of permuted inputs by one run's model, with one sample of its scored rows per permutation."""

    def __init__(
        self, report_entry: ReportEntry, run: Run, registry: Registry, device: str
    ) -> None:
        entry = report_entry.entry
        self._feature_cache, dataset = _FeatureCache(), entry.split.dataset
        create_context = partial(_CachedFeatureContext, feature_cache=self._feature_cache)
        self._model = SavedModel(run, registry, device, create_context)
        self._rng = np.random.default_rng(run.record.fold or 0)
        ids, self._sample_rows = self._sample_ids(report_entry, run)
        self._crystals = dataset.get_crystals(ids, self._model.input_type)
        self.conditions, labels = dataset.get_conditions(ids), dataset.labels.get_values(ids)
        groups = entry.split.get_group_indices(ids)
        self.ground_truths = [GroundTruth(labels[rows], groups[rows]) for rows in self._sample_rows]
        keys, first = np.unique(self._crystals.compute_row_keys(), return_index=True)
        self._feature_cache.rows_by_key = {key: row for row, key in enumerate(keys.tolist())}
        self._feature_cache.crystals = self._crystals.take(first)
        self.tables: Arrays = {}  # filled by the first prediction, for each featurizer used
        self.baseline_outcomes = self._predict_samples(lambda: (self.tables, self.conditions))

    def _sample_ids(self, report_entry: ReportEntry, run: Run) -> tuple[list[str], Array]:
        """Return the ids whose inputs are permuted, and the (permutations, rows) indices to score."""
        ids_by_fold = report_entry.entry.ids
        scored_ids, fold_count = ids_by_fold[run.record.fold], len(ids_by_fold)
        if report_entry.evaluation_set.scorer.is_pooled:
            # A sample could omit a rare class, and a fold of one row has nothing to permute.
            other_ids = sorted(set().union(*ids_by_fold.values()).difference(scored_ids))
            order = self._rng.permutation(len(other_ids))[:_MIN_ROWS_PER_PERMUTATION]
            rows = np.tile(np.arange(len(scored_ids)), (_MIN_PERMUTATION_COUNT, 1))
            return [*scored_ids, *(other_ids[row] for row in order)], rows
        repeats = math.ceil(_MIN_PERMUTATION_COUNT / fold_count)
        size = max(_MIN_ROWS_PER_PERMUTATION, _MAX_PREDICTED_ROW_COUNT // (fold_count * repeats))
        size = min(len(scored_ids), size)
        ids = [scored_ids[row] for row in self._rng.permutation(len(scored_ids))[: size * repeats]]
        # The samples overlap if there are too few rows.
        return ids, np.resize(np.arange(len(ids)), (repeats, size))

    def _predict_samples(self, get_inputs: Callable[[], tuple[Arrays, Arrays]]) -> list[Arrays]:
        """Predict each sample from the feature tables and conditions that `get_inputs` returns."""
        outcomes = []
        for rows in self._sample_rows:
            self._feature_cache.tables, conditions = get_inputs()
            row_conditions = {name: values[rows] for name, values in conditions.items()}
            outcomes.append(self._model.predict(self._crystals.take(rows), row_conditions))
        return outcomes

    def predict_permuted_features(self, columns: list[FeatureColumn]) -> list[Arrays]:
        """Permute `columns` among unique crystals, so all conditions of one get the same values."""
        # Another fold's model may be the only one that reads a featurizer.
        used_columns = [column for column in columns if column.featurizer in self.tables]
        featurizers = {column.featurizer for column in used_columns}

        def permute() -> tuple[Arrays, Arrays]:
            permutation = self._rng.permutation(len(self._feature_cache.rows_by_key))
            tables = self.tables | {name: self.tables[name].copy() for name in featurizers}
            for name, index, *_ in used_columns:
                tables[name][:, index] = tables[name][permutation, index]
            return tables, self.conditions

        return self._predict_samples(permute)

    def predict_permuted_condition(self, name: str) -> list[Arrays]:
        def permute() -> tuple[Arrays, Arrays]:
            values = self._rng.permutation(self.conditions[name])
            return self.tables, self.conditions | {name: values}

        return self._predict_samples(permute)


def _compute_losses(
    report_entry: ReportEntry, folds: list[_FoldPermuter], outcomes: list[list[Arrays]]
) -> Array:
    """Score `outcomes[fold][permutation]` as (samples, metrics), signed so that higher is worse."""
    kind, is_pooled = report_entry.evaluation_set.kind, report_entry.evaluation_set.scorer.is_pooled
    metrics, scores = kind.get_ranking_metrics(), []
    indices = list(range(len(folds)))
    for partition in [indices] if is_pooled else [[index] for index in indices]:
        for repeat in range(len(outcomes[0])):
            scorer = FoldScorer(kind, [folds[index].ground_truths[repeat] for index in partition])
            sample = [outcomes[index][repeat] for index in partition]
            scores.append([scorer.score(metric, sample) for metric in metrics])
    table = np.array(scores, float)
    return np.where([metric.higher_is_better for metric in metrics], -table, table)


def _iter_nonconstant_columns(
    folds: list[_FoldPermuter], registry: Registry
) -> Iterator[FeatureColumn]:
    for name in dict.fromkeys(name for fold in folds for name in fold.tables):
        featurizer = resolve_callable(registry.get_featurizer(name).load)()
        table = np.nan_to_num(np.vstack([f.tables[name] for f in folds if name in f.tables]))
        groups = getattr(featurizer, "groups", [None] * table.shape[1])
        for index in np.flatnonzero((table != table[0]).any(axis=0)).tolist():
            yield FeatureColumn(name, index, featurizer.labels[index], groups[index])


def compute_permutation_importance(
    report_entry: ReportEntry, registry: Registry, device: str
) -> pandas.DataFrame:
    """Return the first seed's importances, descending; empty without features or conditions."""
    record = report_entry.record
    if not (record.conditions or find_model_spec(record, registry).featurizers):
        return pandas.DataFrame()
    runs = report_entry.first_seed_runs
    folds = [_FoldPermuter(report_entry, run, registry, device) for run in runs]
    groups = group_columns(list(_iter_nonconstant_columns(folds, registry)))
    losses: dict[InputKey, Array] = {}
    baseline = _compute_losses(report_entry, folds, [fold.baseline_outcomes for fold in folds])
    with track_progress(f"Permuting the inputs of {report_entry.name}", len(groups)) as report:
        for name in folds[0].conditions:
            outcomes = [fold.predict_permuted_condition(name) for fold in folds]
            losses["condition", name] = _compute_losses(report_entry, folds, outcomes) - baseline
        for step, (name, columns) in enumerate(groups.items(), start=1):
            outcomes = [fold.predict_permuted_features(columns) for fold in folds]
            losses["features", name] = _compute_losses(report_entry, folds, outcomes) - baseline
            report(step, "")
    rows = []
    for index, metric in enumerate(report_entry.evaluation_set.kind.get_ranking_metrics()):
        series = {key: pandas.Series(losses[key][:, index]) for key in losses}
        rows += [
            report_entry.key_columns
            | {"metric": metric.name, "input": name, "input_kind": kind}
            | {"columns": len(groups[name]) if kind == "features" else 1}
            | {"such_as": groups[name][0].label if kind == "features" else name}
            | {"worsening": loss.mean(), "sd": loss.std(), "unit": metric.unit or ""}
            for (kind, name), loss in sorted(series.items(), key=lambda item: -item[1].mean())
        ]
    return pandas.DataFrame(rows)
