"""The schema of record.json: a run's request, identity and scores."""

from collections.abc import Iterable
from typing import Any, Final, Literal

from pydantic import BaseModel, ConfigDict

from harness.data.conditions import Condition
from harness.data.label_fingerprint import LabelFingerprint
from harness.kinds.kind import TargetSchema, create_kind
from harness.provenance.fingerprint import Provenance
from harness.runs.identity import RunKey
from harness.runs.spec import RunSpec, SearchConfig, SearchResult, TaskSource
from harness.utils.arrays import Arrays
from harness.utils.value_types import convert_names, parse_names

FORMAT_VERSION: Final = 3

Scores = dict[str, float | None]


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RowCount(_StoredModel):
    used: int
    total: int


class Coverage(_StoredModel):
    train: RowCount
    val: RowCount
    test: RowCount

    @property
    def is_partial(self) -> bool:
        return any(count.used < count.total for count in (self.train, self.val, self.test))

    def describe(self) -> str:
        parts = (
            f"{count.used:,} of {count.total:,} {subset}" for subset, count in self if count.total
        )
        return f"{'partial: ' if self.is_partial else ''}{', '.join(parts)} rows"


class Hardware(_StoredModel):
    cpu: str
    cores: int
    gpu: str | None = None

    def describe(self) -> str:
        return self.gpu or f"{self.cpu}, {self.cores} {'core' if self.cores == 1 else 'cores'}"


class DuplicateStatistics(_StoredModel):
    """The count of scored rows whose input duplicates a training row, and the scores without them."""

    count: int
    metrics_without: Scores


class ParentRunInfo(_StoredModel):
    """The run whose weights initialized this run."""

    path: str
    task: str
    weights: str  # a hash of its saved model
    elements: list[str]  # in the training rows of the parent and its ancestors
    # Counts of scored rows. Both are None if the parent's data was unavailable.
    overlap: int | None  # rows whose crystal is in the parent's training rows
    shared_compositions: int | None
    # Scored rows whose crystal is in the validation rows, which select epochs and options. It is
    # also None in a record that predates this field.
    validation_overlap: int | None = None

    def describe(self) -> str:
        prefix = f"Started from {self.path}, a run on {self.task}"
        if self.overlap is None:
            return f"{prefix}, whose overlap with the scored rows could not be counted."
        description = (
            f"{prefix}, which trained on {self.overlap:,} of the scored crystals, "
            f"and on the compositions of {self.shared_compositions:,}."
        )
        if count := self.validation_overlap:
            description += f" It was validated on {count:,} of the scored crystals."
        return description

    @property
    def is_free_of_overlap(self) -> bool:
        return self.overlap == 0 and not self.validation_overlap


class RunIdentity(_StoredModel):
    key: RunKey
    provenance: dict[str, Provenance]  # by the keys of `Plan.dependencies`


class PendingRunRecord(RunIdentity):
    """The identity and request of an unfinished run or a search."""

    model: str
    preset: str
    task: str
    split: str
    choice: SearchResult | None


class TrainingRecord(RunIdentity):
    """The fields that are available after training and prediction, before scoring."""

    code: str  # see `hash_model_code`
    device: str | None  # None if the model requested no device
    commit: str | None = None  # of the harness
    versions: dict[str, str]
    hardware: Hardware
    seconds: dict[str, float]  # by phase
    peak_memory_mb: int
    notes: dict[str, Any]


class RunRecord(TrainingRecord):
    format: Literal[1, 2, 3]  # the stored format; see `migrations`
    model: str
    preset: str
    task: str
    split: str
    seed: int
    fold: int | None = None
    folds: int = 1  # the number of folds in the split
    eval: Literal["test", "val"]
    options: dict[str, Any]
    changed_options: dict[str, Any]  # those that differ from the preset
    trials: int = 0  # the trial count of the search that selected the options, per fold
    search: SearchConfig | None = None  # set if each fold ran a separate search
    chosen_options: dict[str, Any] = {}  # selected by that search; `options` includes them
    parent: ParentRunInfo | None = None
    metrics: Scores  # on the test rows; empty when `eval` is val, or no row is held out
    val_metrics: Scores
    copies: DuplicateStatistics | None = None
    coverage: Coverage
    scored_on_training_data: bool
    scored_labels: LabelFingerprint | None = None
    outside_data: list[str] = []
    goal: TargetSchema
    conditions: list[Condition] = []
    text_columns: list[str] = []  # see `Catalog.text_columns`
    split_recipe: dict[str, Any]
    training_elements: list[str]
    remarks: list[str] = []  # messages from parsing the data
    skipped_rows: int = 0
    origin: TaskSource
    plugins: list[str]  # the --plugin paths, for display only: they are never imported
    files: dict[str, str]  # SHA-256 of every other file in the run directory, uncompressed
    finished: str  # ISO 8601, UTC

    @property
    def scores(self) -> Scores:
        """The scores on the subset that `eval` names."""
        return self.metrics if self.eval == "test" else self.val_metrics

    @property
    def shared_options(self) -> dict[str, Any]:
        """The options that are common to all folds: those not in `chosen_options`."""
        return {k: v for k, v in self.options.items() if k not in self.chosen_options}

    @property
    def is_free_of_parent_overlap(self) -> bool:
        """False if the parent's overlap is positive or unknown. The leaderboard then rejects the run."""
        return self.parent is None or self.parent.is_free_of_overlap

    def parse_values(self, column_name: str, names: Iterable[str]) -> dict[str, Any]:
        """Map the classes or categories `names` of a column to their types, or return {} for text."""
        return {} if column_name in self.text_columns else parse_names(names)

    def convert_classes(self, columns: Arrays) -> Arrays:
        """Return the predicted classes in `columns` that are booleans or numbers, as such."""
        names = create_kind(self.goal).prediction_columns()
        return {
            name: convert_names(columns[name], values)
            for name, target in zip(names, self.goal.targets, strict=False)
            if name in columns and (values := self.parse_values(target.name, target.classes))
        }

    @property
    def spec(self) -> RunSpec:
        return RunSpec(
            model=self.model,
            origin=self.origin,
            split=self.split,
            preset=self.preset,
            options=self.changed_options,
            partial=self.coverage.is_partial,
            eval=self.eval,
            plugins=tuple(self.plugins),
            init_from=self.parent.path if self.parent else None,
            after_trials=0 if self.search else self.trials,
            search=self.search,
        )
