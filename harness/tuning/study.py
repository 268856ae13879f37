"""One fold's search, as an Optuna study in a journal file that multiple processes share.

A running trial holds a file lock, which is recovered if its process dies. The next worker
resumes that trial after its last completed fit.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.samplers import TPESampler
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from harness.runs.plan import PlannedRun
from harness.runs.run_directory import SEARCHES_DIRECTORY, get_lock_path
from harness.runs.spec import SearchConfig
from harness.runs.user_files import JOURNAL_FILE
from harness.tuning.sampler import MAX_TRIAL_COUNT, SearchSpaceSampler
from harness.utils import storage
from harness.utils.locks import ProcessLock

_STUDY_NAME = "search"
_STARTUP_TRIAL_COUNT = 8  # random trials before the TPE sampler uses the scores


@dataclass(frozen=True)
class TrialResult:
    """The state, options and score of one trial."""

    fold: int | None
    number: int
    state: str  # complete, pruned, failed or running
    score: float | None  # for a pruned trial, its last intermediate score
    options: dict[str, Any]
    fit_intervals: list[list[float]]  # the start and end timestamps of each fit
    error: str

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.fit_intervals)


def get_search_directory(outer_run: PlannedRun, output_directory: Path) -> Path:
    return output_directory / SEARCHES_DIRECTORY / outer_run.get_relative_path(output_directory)


class FoldSearch:
    """The trials of one fold's search.

    The plan of `outer_run` has no budget, so a larger budget continues the same study.
    """

    def __init__(
        self,
        outer_run: PlannedRun,
        space: SearchSpaceSampler,
        search_config: SearchConfig,
        output_directory: Path,
    ) -> None:
        self.outer_run, self.space = outer_run, space
        self.directory = get_search_directory(outer_run, output_directory)
        self.metric = outer_run.plan.kind.get_ranking_metrics()[0]
        grid_size = len(space.grid_points) or MAX_TRIAL_COUNT
        self.max_trial_count = min(search_config.trials or MAX_TRIAL_COUNT, grid_size)
        minutes = search_config.minutes
        self.timeout_seconds = minutes and 60 * minutes / len(outer_run.plan.folds)
        # Optuna's default lock is not released when its process is killed.
        lock: Any = ProcessLock(self.directory / "study.lock")
        self._study_lock = lock
        self._trial_locks: dict[int, ProcessLock] = {}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with self._study_lock:
            _truncate_partial_line(journal_path := self.directory / JOURNAL_FILE)
            self._storage = JournalStorage(JournalFileBackend(str(journal_path), lock))
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=_STUDY_NAME,
                direction="maximize" if self.metric.higher_is_better else "minimize",
                load_if_exists=True,
            )

    def get_trial_results(self) -> list[TrialResult]:
        """Return the results of the first `max_trial_count` trials."""
        return [
            TrialResult(
                self.outer_run.fold,
                trial.number,
                "failed" if trial.state == TrialState.FAIL else trial.state.name.lower(),
                trial.value,
                trial.user_attrs.get("options", {}),
                [fit["span"] for fit in trial.user_attrs.get("fits", [])],
                trial.user_attrs.get("error", ""),
            )
            for trial in self.study.get_trials(deepcopy=False)[: self.max_trial_count]
        ]

    def get_best_trial(self) -> TrialResult | None:
        sign = -1 if self.metric.higher_is_better else 1
        complete = (trial for trial in self.get_trial_results() if trial.state == "complete")
        return min(complete, key=lambda trial: sign * (trial.score or 0), default=None)

    def _is_budget_exhausted(self, trial_results: list[TrialResult]) -> bool:
        if len(trial_results) >= self.max_trial_count:
            return True
        elapsed = last_end = 0.0  # `elapsed` is the length of the union of the fit intervals
        for start, end in sorted(span for trial in trial_results for span in trial.fit_intervals):
            elapsed, last_end = elapsed + max(0, end - max(start, last_end)), max(last_end, end)
        return self.timeout_seconds is not None and elapsed >= self.timeout_seconds

    def is_finished(self) -> bool:
        results = self.get_trial_results()
        return self._is_budget_exhausted(results) and all(t.state != "running" for t in results)

    def _get_trial_lock_path(self, trial_number: int) -> Path:
        return get_lock_path(self.get_scratch_directory(trial_number))

    def get_scratch_directory(self, trial_number: int) -> Path:
        return self.directory / f"trial{trial_number}"

    def wait_for_running_trials(self) -> None:
        for result in self.get_trial_results():
            if result.state == "running":
                lock_path = self._get_trial_lock_path(result.number)
                with storage.acquire_file_lock(lock_path, f"running trial {result.number}"):
                    pass

    @contextmanager
    def acquire_trial(self) -> Iterator[optuna.Trial | None]:
        """Lock and yield an orphaned trial, else a new one, or None if no trial is available."""
        with self._study_lock:
            trial = self._lock_next_trial()
        try:
            yield trial
        finally:
            if trial:
                self._trial_locks.pop(trial.number).release()

    def _lock_next_trial(self) -> optuna.Trial | None:
        results = self.get_trial_results()
        running = [result.number for result in results if result.state == "running"]
        for number in running + [len(results)] * (not self._is_budget_exhausted(results)):
            lock = ProcessLock(self._get_trial_lock_path(number))
            # Only a killed process can have left a new trial locked, so wait for its lease to expire.
            if not lock.acquire(timeout_seconds=0 if number in running else -1):
                continue
            # Seed each trial separately, so that resuming does not change the samples.
            self.study.sampler = TPESampler(seed=number, n_startup_trials=_STARTUP_TRIAL_COUNT)
            trial = self._resume_trial(number) if number in running else self.study.ask()
            if "options" not in trial.user_attrs:
                trial.set_user_attr("options", self.space.sample_options(trial))
            self._trial_locks[trial.number] = lock
            return trial
        return None

    def _resume_trial(self, trial_number: int) -> optuna.Trial:
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial_number)
        return optuna.Trial(self.study, trial_id)

    def finish_trial(
        self, trial: optuna.Trial, state: TrialState, score: float | None = None
    ) -> None:
        # Without the lock, another process could read it as running and then acquire its trial lock.
        with self._study_lock:
            self._trial_locks[trial.number].check_held()
            self.study.tell(trial, score, state)
        storage.remove_path(self.get_scratch_directory(trial.number))


def _truncate_partial_line(journal_path: Path) -> None:
    """Remove an incomplete last line, left by a full disk, that would corrupt the next entry."""
    if journal_path.exists() and not (content := journal_path.read_bytes()).endswith(b"\n"):
        os.truncate(journal_path, content.rfind(b"\n") + 1)
