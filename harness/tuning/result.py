"""The result of a search, as text, JSON or a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tabulate import tabulate

from harness.evaluation.ranking_cells import format_score
from harness.evaluation.run_summary import summarize_runs
from harness.evaluation.run_tables import serialize_runs
from harness.kinds.metric import Metric
from harness.registry.manager import Plugin
from harness.runs.run_directory import Run
from harness.runs.spec import format_option_assignments
from harness.tuning.study import FoldSearch, TrialResult

if TYPE_CHECKING:
    from pandas import DataFrame

_STATES = ("complete", "pruned", "failed", "running")
_MAX_DISPLAYED_TRIALS = 10


def _format_options(options: dict[str, Any]) -> str:
    return " ".join(format_option_assignments(options))


@dataclass(frozen=True)
class TuningResult:
    metric: Metric
    trials: list[TrialResult]  # sorted by fold, then best first
    best_trials: list[TrialResult]  # one per fold
    has_baseline: bool  # whether trial 0 has the preset's options
    command: str | None  # the final run's command, for a single split
    runs: Sequence[Run]  # the final runs, for a split with folds

    @classmethod
    def from_studies(
        cls, studies: Sequence[FoldSearch], command: str | None = None, runs: Sequence[Run] = ()
    ) -> Self:
        metric = studies[0].metric
        sign = -1 if metric.higher_is_better else 1
        trials = sorted(
            (trial for study in studies for trial in study.get_trial_results()),
            key=lambda t: (t.fold or 0, _STATES.index(t.state), sign * (t.score or 0)),
        )
        best_trials = list(filter(None, (study.get_best_trial() for study in studies)))
        return cls(metric, trials, best_trials, not studies[0].space.grid_points, command, runs)

    def _serialize_trial(self, trial_result: TrialResult) -> dict[str, Any]:
        return {
            "fold": trial_result.fold,
            "trial": trial_result.number,
            "state": trial_result.state,
            "chosen": trial_result in self.best_trials,
            "score": trial_result.score if trial_result.state == "complete" else None,
            "fits": len(trial_result.fit_intervals),
            "seconds": round(trial_result.seconds, 3),
            "error": trial_result.error,
        }

    def _serialize_summary(self) -> dict[str, Any]:
        options = self.best_trials[0].options if self.command else None
        return {"metric": self.metric.name, "options": options, "command": self.command}

    def to_json(self, plugins: Sequence[Plugin] = ()) -> dict[str, Any]:
        trials = [self._serialize_trial(t) | {"options": t.options} for t in self.trials]
        runs = serialize_runs(self.runs, plugins)
        return self._serialize_summary() | {"trials": trials, "runs": runs}

    def to_frame(self) -> "DataFrame":
        import pandas

        frame = pandas.DataFrame(map(self._serialize_trial, self.trials))
        options = pandas.DataFrame(trial.options for trial in self.trials)
        frame = frame.join(options, rsuffix="_option")
        frame.attrs = self._serialize_summary() | {"runs": [str(run.path) for run in self.runs]}
        return frame

    def describe(self, plugins: Sequence[Plugin] = ()) -> str:
        if self.runs:
            return f"{self._format_fold_table()}\n\n{summarize_runs(self.runs, plugins)}"
        complete = [trial for trial in self.trials if trial.state == "complete"]
        rows = [
            (t.number, self._format_trial_score(t), f"{t.seconds:,.1f}", _format_options(t.options))
            for t in complete[:_MAX_DISPLAYED_TRIALS]
        ]
        headers = ["Trial", f"Validation {self.metric.display_name}", "Seconds", "Options"]
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(s)} {s}" for s in _STATES if s in states)
        lines = [f"{len(states)} trials: {counts}. No test row was used."]
        lines += [
            f"Trial 0 is the untuned model, with score {self._format_trial_score(trial)}."
            for trial in complete
            if self.has_baseline and trial.number == 0
        ]
        lines += [f"Trial {t.number} failed: {t.error}" for t in self.trials if t.error][:3]
        table = tabulate(rows, headers, disable_numparse=True)
        return "\n".join([table, "", *lines, "", "For the final run:", self.command or ""])

    def _format_trial_score(self, trial_result: TrialResult) -> str:
        return format_score(trial_result.score or 0, has_unit=self.metric.unit is not None)

    def _format_fold_table(self) -> str:
        records = {run.record.fold: run.record for run in self.runs}
        scores = {(t.fold, repr(t.options)): self._format_trial_score(t) for t in self.best_trials}
        rows = [
            (
                fold,
                record.trials,
                scores.get((fold, repr(record.chosen_options)), ""),
                _format_options(record.chosen_options),
            )
            for fold, record in records.items()
        ]
        headers = ["Fold", "Trials", f"Validation {self.metric.display_name}", "Chosen"]
        return tabulate(rows, headers, disable_numparse=True)
