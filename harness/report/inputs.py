"""The runs of a report, verified against their labels and grouped into named entries."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.evaluation.entries import Entry, describe_options, group_runs
from harness.evaluation.ranking import EvaluationSet
from harness.evaluation.ranking_cells import format_ranges, format_version
from harness.evaluation.verification import RunVerifier
from harness.kinds.multi_output import MultiOutputKind
from harness.models.model import DEFAULT_PRESET
from harness.registry.manager import Plugin
from harness.runs.record import RunRecord
from harness.runs.run_directory import Run, open_runs
from harness.runs.spec import format_option_assignments
from harness.utils.errors import InputError
from harness.utils.logging import logger

RunsLike = Run | str | Path | Iterable[Run | str | Path]


@dataclass(frozen=True, eq=False)
class ReportEntry:
    """One model's seeds and folds on one task."""

    name: str  # unique among the entries of its task
    entry: Entry
    working_directory: Path  # the base of the relative paths in its records

    @property
    def record(self) -> RunRecord:
        return self.entry.runs[0].record

    @property
    def first_seed_runs(self) -> list[Run]:
        """The runs of the first seed, one per fold."""
        return self.entry.runs[: len(self.entry.ids)]

    @cached_property
    def evaluation_set(self) -> EvaluationSet:
        return EvaluationSet(self.entry.split, self.entry.ids)

    @property
    def predicts_properties(self) -> bool:
        return isinstance(self.evaluation_set.kind, MultiOutputKind)

    @property
    def key_columns(self) -> dict[str, str]:
        """The leading columns that identify this entry in every analysis."""
        record = self.record
        return {"task": record.task, "split": record.split, "part": record.eval, "model": self.name}


def _get_base_name_parts(record: RunRecord) -> list[str]:
    return [
        record.model,
        "" if record.preset == DEFAULT_PRESET else record.preset,
        "tuned" if record.trials else "",
        "fine-tuned" if record.parent else "",
    ]


_DISAMBIGUATORS: Sequence[Callable[[Entry, RunRecord], str]] = (
    lambda entry, record: " ".join(format_option_assignments(record.changed_options)),
    lambda entry, record: describe_options(record),
    lambda entry, record: f"{record.trials} trials" if record.trials else "",
    lambda entry, record: f"from {record.parent.task}" if record.parent else "",
    lambda entry, record: f"{record.coverage.train.used:,} training rows",
    lambda entry, record: f"folds {format_ranges([fold or 0 for fold in entry.ids])}",
    lambda entry, record: format_version(record),
    lambda entry, record: str(entry.runs[0].path),
)


def _build_unique_names(entries: Sequence[Entry]) -> list[str]:
    """Name each entry consistently across tasks, adding only details that resolve a collision."""
    records = [entry.runs[0].record for entry in entries]
    names = list(map(_get_base_name_parts, records))
    for disambiguate in _DISAMBIGUATORS:
        suffixes, by_test_set = list(map(disambiguate, entries, records)), defaultdict(set)
        for name, record, suffix in zip(names, records, suffixes, strict=True):
            by_test_set[tuple(name), record.task, record.split, record.eval].add(suffix)
        ambiguous = {key[0] for key, variants in by_test_set.items() if len(variants) > 1}
        for name, suffix in zip(names, suffixes, strict=True):
            if tuple(name) in ambiguous:
                name.append(suffix)
    pairs = [(model, ", ".join(filter(None, details))) for model, *details in names]
    return [f"{model} ({detail})" if detail else model for model, detail in pairs]


class ReportInputs:
    def __init__(self, runs: RunsLike, plugins: Sequence[Plugin] = ()) -> None:
        self.paths = [runs] if isinstance(runs, Run | str | Path) else list(runs)
        all_runs = open_runs(self.paths)
        scored = [run for run in all_runs if run.record.scores]
        if not scored:
            raise InputError("Nothing to report: none of the runs has held-out rows")
        if skipped_count := len(all_runs) - len(scored):
            logger.warning(f"Runs skipped because they have no held-out rows: {skipped_count:,}")
        verifier = RunVerifier(plugins)
        self.plugins, self.registry = plugins, verifier.registry
        self.results = verifier.verify_all(scored)
        workdirs = {result.run.path: result.working_directory for result in self.results}
        entries = sorted(group_runs(self.results), key=lambda entry: entry.runs[0].record.task)
        self.report_entries = [
            ReportEntry(name, entry, workdirs[entry.runs[0].path])
            for name, entry in zip(_build_unique_names(entries), entries, strict=True)
        ]
        self._entries_by_run_path = {e.entry.runs[0].path: e for e in self.report_entries}

    def get_report_entry(self, entry: Entry | None) -> ReportEntry | None:
        """Return the report entry of `entry`, or None for a published model."""
        return self._entries_by_run_path[entry.runs[0].path] if entry and entry.runs else None
