"""Leaderboard entries: runs that differ only in seed and fold, or one set of external predictions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.data.download import UnavailableError, fetch_file
from harness.data.splitting.folds import Split
from harness.evaluation.prediction_files import read_prediction_file
from harness.evaluation.submissions import Predictions, get_test_ids
from harness.evaluation.verification import VerifiedRun
from harness.registry.specs import PublishedPredictions
from harness.runs.record import RunRecord
from harness.runs.run_directory import Run
from harness.runs.spec import format_option_assignments
from harness.utils import storage
from harness.utils.arrays import Arrays
from harness.utils.errors import RunError
from harness.utils.logging import logger

FoldIds = Mapping[int | None, Sequence[str]]  # the scored ids of each fold


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    split: Split
    ids: FoldIds
    predictions_by_seed: list[dict[int | None, Predictions]]  # indexed by [seed][fold]
    runs: list[Run] = field(default_factory=list)  # empty for a published model
    published: PublishedPredictions | None = None
    requires_structures: bool = False  # False for a published model, whose inputs are unknown
    misread_notes: Sequence[str] = ()  # see `VerifiedRun`
    split_leak: str | None = None  # that of the first run that has one

    @cached_property
    def key(self) -> str:
        """An identifier that depends on neither the rank nor the seeds."""
        stem = "_".join(
            map(to_file_name, (self.split.dataset.task.name, self.split.name, self.name))
        )
        if not self.runs:
            return f"{stem}_published"
        record = self.runs[0].record
        key = f"{stem}_{compute_variant_hash(record)[:8]}"
        has_all_folds = len(self.ids) == record.folds
        return key if has_all_folds else f"{key}_{storage.compute_digest(list(self.ids))[:4]}"

    def contains_ids(self, ids: FoldIds) -> bool:
        return all(
            fold in self.ids and (self.ids[fold] == row_ids or {*self.ids[fold]} >= {*row_ids})
            for fold, row_ids in ids.items()
        )

    def select_outcomes(self, ids: FoldIds) -> list[list[Arrays]]:
        """Return the outcomes for `ids`, indexed by [seed][fold]."""
        return [
            [seed[fold].select_ids(row_ids) for fold, row_ids in ids.items()]
            for seed in self.predictions_by_seed
        ]


def to_file_name(name: str) -> str:
    """Return a slug of `name` that stays distinct on case-insensitive file systems."""
    slug = storage.make_slug(name)
    return slug if slug == slug.lower() else f"{slug.lower()}-{storage.compute_digest(name)[:6]}"


def compute_variant_hash(record: RunRecord) -> str:
    """Return a hash that is equal for all seeds and folds of one entry."""
    key = record.key
    return storage.compute_digest(
        key.asked, key.rows, key.labels.short_hash, record.code, record.shared_options
    )


def are_same_entry(first: RunRecord, second: RunRecord) -> bool:
    same_code = (first.code, first.shared_options) == (second.code, second.shared_options)
    return same_code and first.key.is_replicate_of(second.key)


def _group_by_variant(results: Iterable[VerifiedRun]) -> list[list[VerifiedRun]]:
    by_hash: dict[tuple[str, ...], list[list[VerifiedRun]]] = defaultdict(list)
    for result in sorted(results, key=lambda r: (r.run.record.seed, r.run.record.fold or 0)):
        record = result.run.record
        bucket = by_hash[record.model, record.key.asked, record.key.rows, record.code]
        if variant := next((f for f in bucket if are_same_entry(f[0].run.record, record)), None):
            variant.append(result)
        else:
            bucket.append([result])
    return [variant for _, bucket in sorted(by_hash.items()) for variant in bucket]


def group_runs(results: Iterable[VerifiedRun]) -> list[Entry]:
    """Group runs into entries. Seeds with different sets of folds form separate entries."""
    entries = []
    for variant in _group_by_variant(results):
        by_seed: dict[int, dict[int | None, VerifiedRun]] = defaultdict(dict)
        for result in variant:
            record = result.run.record
            if (first := by_seed[record.seed].setdefault(record.fold, result)) is not result:
                raise RunError(
                    f"{first.run.path} and {result.run.path} are the same run. Remove one."
                )
        for folds in dict.fromkeys(map(tuple, by_seed.values())):
            seeds = [seed for seed in by_seed.values() if tuple(seed) == folds]
            leaks = (result.split_leak for seed in seeds for result in seed.values())
            entry = Entry(
                variant[0].run.record.model,
                variant[0].split,
                {fold: sorted(result.predictions.ids) for fold, result in seeds[0].items()},
                [{fold: result.predictions for fold, result in seed.items()} for seed in seeds],
                [result.run for seed in seeds for result in seed.values()],
                requires_structures=variant[0].requires_structures,
                misread_notes=variant[0].misread_notes,
                split_leak=next(filter(None, leaks), None),
            )
            entries.append(entry)
    return entries


def create_submitted_entry(
    name: str, split: Split, predictions: Predictions, published: PublishedPredictions | None = None
) -> Entry:
    ids = {number: sorted(fold.test) for number, fold in split.folds.items()}
    return Entry(name, split, ids, [dict.fromkeys(ids, predictions)], published=published)


def load_published_entries(split: Split, *, required: bool) -> list[Entry]:
    """Fetch and read the published predictions for `split`.

    Unless `required`, the first unavailable file is logged, and it and the later files are skipped.
    """
    entries = []
    for spec in (spec for spec in split.dataset.task.published if spec.split == split.name):
        try:
            path = fetch_file(spec.file)
        except UnavailableError as error:
            if required:
                raise
            logger.warning(f"Some published predictions are skipped: {error}")
            break
        predictions = read_prediction_file(path, split, get_test_ids(split))
        entries.append(create_submitted_entry(spec.name, split, predictions, spec))
    return entries


def describe_options(record: RunRecord) -> str:
    """Format the options that differ from the preset, `per_atom` where it applies, and data flags."""
    options = dict(record.changed_options)
    is_extensive = any(target.basis != "intensive" for target in record.goal.targets)
    if "per_atom" in record.shared_options and is_extensive:
        options["per_atom"] = record.options["per_atom"]
    if record.origin.own and record.origin.own.basis != "intensive":
        options["basis"] = record.origin.own.basis
    if record.conditions:
        options["inputs"] = ",".join(condition.name for condition in record.conditions)
    if record.parent:
        options["init_from"] = record.parent.task
    if record.search:
        options["searched"] = ",".join(sorted(record.chosen_options))
    return " ".join(format_option_assignments(options))


def build_reproduction_command(runs: Sequence[Run], ids_from: Path) -> str:
    """Return the command that retrains an entry on the same rows.

    `ids_from` is the directory of `runs[0]`. The other folds must be its siblings.
    """
    record, folds = runs[0].record, {run.record.fold for run in runs}
    source = ids_from.parent if len(folds) > 1 else ids_from
    spec = record.spec.model_copy(update={"partial": False, "ids_from": source.as_posix()})
    return spec.format_command(sorted({run.record.seed for run in runs}))
