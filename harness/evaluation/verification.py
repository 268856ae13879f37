"""Checking stored results against the official labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.data.dataset import Dataset
from harness.data.label_fingerprint import LabelFingerprint
from harness.data.sources import SUBSET_NAMES
from harness.data.splitting.folds import Split
from harness.data.splitting.selection import is_scored_on_training_data
from harness.evaluation.split_leaks import find_split_leak
from harness.evaluation.submissions import Predictions
from harness.kinds.kind import Kind, TargetSchema, create_kind
from harness.registry.manager import FEATURES_STAGE_PREFIX, Plugin, Registry
from harness.runs.migrations.stored_tasks import load_stored_task, uses_format2_rules
from harness.runs.migrations.unimputed_rows import count_available_rows
from harness.runs.migrations.v1_ids import get_id_mapping, get_migrated_ids
from harness.runs.record import FORMAT_VERSION, RunRecord, Scores
from harness.runs.run_directory import Run
from harness.runs.spec import TaskSource
from harness.utils.arrays import Array
from harness.utils.errors import InputError, RunError, format_error_list, format_truncated_list

# Relative to the score or the label scale: copies of a data set differ in their last digits.
_SCORE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class VerifiedRun:
    """A run whose recorded scores match those recomputed from its predictions."""

    run: Run
    split: Split
    predictions: Predictions
    working_directory: Path  # the base of the relative paths in its record
    requires_structures: bool
    misread_notes: Sequence[str] = ()  # name the cells that the run's release read differently
    split_leak: str | None = None  # see `find_split_leak`


class RunVerifier:
    """A checker of runs against their tasks' labels, which caches data sets and splits."""

    def __init__(self, plugins: Sequence[Plugin] = ()) -> None:
        self.registry = Registry(plugins)
        self._datasets: dict[tuple[str, bool], Dataset] = {}
        self._misread_notes: dict[Dataset, list[str]] = {}
        self._splits: dict[tuple[Dataset, str], Split] = {}

    def load_split(
        self,
        task_source: TaskSource,
        split_name: str | None,
        working_directory: Path = Path(),
        format_version: int = FORMAT_VERSION,
    ) -> Split:
        task_source = task_source.resolve_paths(working_directory)
        key = (task_source.model_dump_json(), uses_format2_rules(task_source, format_version))
        if key not in self._datasets:
            task, notes = load_stored_task(task_source, format_version, self.registry)
            self._datasets[key] = Dataset(task)
            self._misread_notes[self._datasets[key]] = notes
        dataset = self._datasets[key]
        split_name = split_name or dataset.task.splits[0]
        if (dataset, split_name) not in self._splits:
            self._splits[dataset, split_name] = Split(dataset, split_name)
        return self._splits[dataset, split_name]

    def verify(self, run: Run) -> VerifiedRun:
        """Recompute the scores of `run`. Raise InputError if they or its ids are inconsistent.

        Custom data is looked up in the run's original working directory, then in the current one.
        """
        errors = []
        for workdir in run.get_working_directories():
            try:
                return self._verify_in_directory(run, workdir)
            except InputError as error:
                errors.append((not run.record.origin.has_files_in(workdir), error))
        raise min(errors, key=lambda pair: pair[0])[1]

    def _verify_in_directory(self, run: Run, working_directory: Path) -> VerifiedRun:
        record = run.record
        split = self.load_split(record.origin, record.split, working_directory, record.format)
        task, id_mapping = split.dataset.task, get_id_mapping(run, working_directory)
        used_ids, (ids, outcomes) = get_migrated_ids(run, id_mapping), run.predictions()
        ids = [id_mapping.get(name, name) for name in ids]
        run.curve()  # verifies the file's checksum
        if task.name != record.task:
            raise InputError(f"the record's task is {record.task}, but its origin is {task.name}")
        if sorted(ids) != sorted(set(used_ids[record.eval])):
            raise InputError(
                f"the predictions do not have exactly one row for each of the run's {record.eval} ids"
            )
        _check_ids(record, used_ids, split)
        labels = split.dataset.labels.get_values(ids)
        kind = create_kind(TargetSchema.from_task(task))
        expected = record.scored_labels
        if expected and not expected.matches(LabelFingerprint.from_labels(ids, labels)):
            raise InputError(
                f"the run was scored on other labels than this copy of {task.name} has"
            )
        for metric in kind.get_ranking_metrics():
            if not metric.can_score(outcomes):
                raise InputError(f"the predictions lack a column that {metric.name} requires")
        _check_scores(kind, record.scores, kind.compute_scores(outcomes, labels), labels)
        config = record.origin.resolve_paths(working_directory).read_config()
        return VerifiedRun(
            run,
            split,
            Predictions(ids, outcomes),
            working_directory,
            self._requires_structures(record),
            self._misread_notes[split.dataset],
            find_split_leak(split, used_ids, record.eval, config),
        )

    def _requires_structures(self, record: RunRecord) -> bool:
        """Return whether the run's model or featurizers require structures; False if unregistered."""
        featurizers = [stage.removeprefix(FEATURES_STAGE_PREFIX) for stage in record.provenance]
        try:
            model = self.registry.get_model(record.model).select_featurizers(featurizers)
            return self.registry.get_input_type(model) == "structure"
        except InputError:
            return False

    def verify_all(self, runs: Iterable[Path | Run]) -> list[VerifiedRun]:
        results, errors = [], []
        for run in runs:
            path = run.path if isinstance(run, Run) else run
            try:
                results.append(self.verify(run if isinstance(run, Run) else Run.open(path)))
            except InputError as error:
                errors.append(str(error) if str(path) in str(error) else f"{path}: {error}")
        if errors:
            raise RunError(format_error_list("These runs failed verification", errors))
        return results


def _check_ids(record: RunRecord, used_ids: dict[str, list[str]], split: Split) -> None:
    recorded, expected = (record.seed, record.fold), (record.key.seed, record.key.fold)
    if recorded != expected:
        raise InputError(f"the record's seed and fold are {recorded}, but its key has {expected}")
    for subset, coverage in record.coverage:
        if (id_count := len(used_ids[subset])) != coverage.used:
            raise InputError(
                f"the record has {coverage.used:,} {subset} rows, but {id_count:,} ids"
            )
    if (set(used_ids["pool"]) - set(used_ids["train"])) & {*used_ids["val"], *used_ids["test"]}:
        raise InputError("the pretraining pool contains validation or test rows")
    has_overlap = is_scored_on_training_data(used_ids[record.eval], used_ids["train"])
    if record.scored_on_training_data != has_overlap:
        raise InputError(f"scored_on_training_data must be {has_overlap} for the run's ids")
    (_check_derived_split if split.is_derived else _check_official_split)(record, used_ids, split)


def _check_allowed_ids(
    ids: Sequence[str], allowed_ids: Iterable[str], subset_name: str, split: Split
) -> None:
    if invalid_ids := sorted(set(ids).difference(allowed_ids)):
        examples = format_truncated_list(invalid_ids)
        raise InputError(f"these are not {subset_name} ids of the split {split.name}: {examples}")


def _check_official_split(record: RunRecord, used_ids: dict[str, list[str]], split: Split) -> None:
    if record.fold not in split.folds or record.folds != len(split.folds):
        raise InputError(
            f"the record has fold {record.fold} of {record.folds}, but the split {split.name} has the folds {list(split.folds)}"
        )
    fold = split.folds[record.fold]
    for subset in SUBSET_NAMES:
        # If the split has no validation rows, they are held out from its training rows.
        _check_allowed_ids(used_ids[subset], getattr(fold, subset) or fold.train, subset, split)
    if (total := record.coverage.test.total) != count_available_rows(
        record, split.dataset, fold.test
    ):
        raise InputError(
            f"the record has {total:,} test rows, but the split has {len(fold.test):,}"
        )


def _check_derived_split(record: RunRecord, used_ids: dict[str, list[str]], split: Split) -> None:
    """Check for leakage without regenerating the split, which depends on the copy of the data."""
    for subset in SUBSET_NAMES:
        _check_allowed_ids(used_ids[subset], split.dataset.labels.ids, subset, split)
    all_ids = [row_id for subset in SUBSET_NAMES for row_id in used_ids[subset]]
    if len(all_ids) > len(set(all_ids)):
        raise InputError(f"an id is in more than one subset of the split {split.name}")
    training_ids = [*used_ids["train"], *used_ids["val"], *used_ids["pool"]]
    training_keys = set(split.get_partition_keys(training_ids, record.split_recipe))
    test_keys = split.get_partition_keys(used_ids["test"], record.split_recipe)
    pairs = zip(used_ids["test"], test_keys, strict=True)
    if leaked_ids := [row_id for row_id, key in pairs if key in training_keys]:
        raise InputError(
            f"the split {split.name} keeps groups apart, but the run trained on the groups of "
            f"the test ids {format_truncated_list(leaked_ids)}"
        )


def _check_scores(
    kind: Kind, recorded_scores: Scores, recomputed_scores: Scores, labels: Array
) -> None:
    label_scale = min(1.0, float(np.nanmedian(np.abs(labels))))
    for name in sorted({*recorded_scores, *recomputed_scores}):
        recorded, actual = recorded_scores.get(name), recomputed_scores.get(name)
        if actual is None and name.startswith(("balanced_accuracy", "f1")):
            continue  # earlier releases recorded a balanced accuracy and an F1 for a single class
        is_unitless = name not in kind.metrics or kind.metrics[name].unit is None
        tolerance = _SCORE_TOLERANCE * (1 if is_unitless else label_scale) / 100
        if recorded != actual and (
            recorded is None
            or actual is None
            or not math.isclose(recorded, actual, rel_tol=_SCORE_TOLERANCE, abs_tol=tolerance)
        ):
            raise InputError(
                f"the recorded {name} is {recorded}, but the predictions give {actual} on this copy of the labels"
            )
