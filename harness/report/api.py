"""The Python API of `bench report`. Each function takes runs and returns a DataFrame."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pandas import DataFrame

from harness.models.devices import check_device
from harness.registry.manager import Plugin
from harness.report.builder import (
    DEFAULT_WORST_ROW_COUNT,
    TEXT_FILE_NAMES,
    ExplainMode,
    Report,
    concatenate_frames,
)
from harness.report.error_analysis import GROUPINGS, TargetErrors, iter_target_errors
from harness.report.importance import compute_permutation_importance
from harness.report.inputs import ReportEntry, ReportInputs, RunsLike
from harness.report.learning_curve import DEFAULT_TRAIN_FRACTIONS, compute_scores_by_size
from harness.report.table import ResultsTable
from harness.utils.errors import InputError, make_unknown_name_error
from harness.utils.logging import logger
from harness.utils.managed_directory import ManagedDirectory
from harness.utils.paths import parse_path


def _select_property_entries(report_inputs: ReportInputs) -> list[ReportEntry]:
    entries = [entry for entry in report_inputs.report_entries if entry.predicts_properties]
    if not entries:
        tasks = ", ".join(dict.fromkeys(e.record.task for e in report_inputs.report_entries))
        raise InputError(f"runs must include a regression or classification task, got {tasks}")
    return entries


def _load_target_errors(runs: RunsLike, plugins: Sequence[Plugin]) -> Iterator[TargetErrors]:
    for entry in _select_property_entries(ReportInputs(runs, plugins)):
        yield from iter_target_errors(entry)


def results_table(
    runs: RunsLike, *, published: bool = False, plugins: Sequence[Plugin] = ()
) -> DataFrame:
    """Rescore runs from their predictions, and tabulate the models on each test set.

    Args:
        runs: Runs, or directories of runs. Runs without scores are skipped.
        published: Whether to add the published and quoted results on the same test sets.
        plugins: Plugins that define the tasks, if they are not installed.

    Returns:
        One row per test set, ranking metric and model, best first. Columns include `task`, `model`,
        `metric`, `score`, `unit`, the 95% interval (`interval_low`, `interval_high`), `best` and
        `tied_with_best`.

    Raises:
        InputError: No run has scores, or a run fails verification.
    """
    return ResultsTable(ReportInputs(runs, plugins), include_published=published).to_frame()


def worst_rows(
    runs: RunsLike, count: int = DEFAULT_WORST_ROW_COUNT, *, plugins: Sequence[Plugin] = ()
) -> DataFrame:
    """List the scored rows with the largest errors, for each model and target.

    Errors are averaged over seeds. Classification rows are ranked by the predicted probability of
    their true class, lowest first.

    Args:
        runs: Runs, or directories of runs.
        count: The maximum number of rows per model and target.
        plugins: Plugins that define the tasks, if they are not installed.

    Returns:
        The columns `task`, `split`, `part`, `model`, `target`, `id`, `formula`, `conditions`,
        `label`, `prediction`, `error` and `error_unit`; for classes, also `probability_of_label`.

    Raises:
        InputError: `count` is less than 1, or `runs` has no scored regression or classification run.
    """
    if count < 1:
        raise InputError(f"count must be at least 1, got {count}")
    return concatenate_frames(e.get_worst_rows(count) for e in _load_target_errors(runs, plugins))


def error_by(runs: RunsLike, grouping: str, *, plugins: Sequence[Plugin] = ()) -> DataFrame:
    """Compute the mean error in groups of scored rows, for each model and target.

    Args:
        runs: Runs, or directories of runs.
        grouping: "element" (a row counts for each of its elements), "element-count", or "label"
            (the class, or up to 5 quantile bins of a regression target).
        plugins: Plugins that define the tasks, if they are not installed.

    Returns:
        The columns `task`, `split`, `part`, `model`, `target`, `group`, `rows`, `error` (the MAE
        or the error rate) and `error_unit`; for regression, also `bias`, the mean signed error.

    Raises:
        InputError: `grouping` is unknown, or `runs` has no scored regression or classification run.
    """
    if grouping not in GROUPINGS:
        raise make_unknown_name_error("grouping", grouping, GROUPINGS)
    return concatenate_frames(e.aggregate_by(grouping) for e in _load_target_errors(runs, plugins))


def importance(
    runs: RunsLike, *, device: str = "auto", plugins: Sequence[Plugin] = ()
) -> DataFrame:
    """Compute the permutation importance of each condition and feature group.

    It uses the first seed's saved models. A model without features or conditions has no rows.

    Args:
        runs: Runs, or directories of runs.
        device: "auto", "cpu" or "cuda".
        plugins: Plugins that define the models and tasks, if they are not installed.

    Returns:
        One row per model, metric and `input`, most important first. `worsening` is the mean
        degradation of the score and `sd` its standard deviation over permutations, both in `unit`.

    Raises:
        InputError: `runs` has no scored regression or classification run, a model cannot be loaded,
            or `device` is unavailable.
    """
    check_device(device)
    inputs = ReportInputs(runs, plugins)
    return concatenate_frames(
        compute_permutation_importance(entry, inputs.registry, device)
        for entry in _select_property_entries(inputs)
    )


def error_against_size(
    runs: RunsLike,
    shares: Sequence[float] = DEFAULT_TRAIN_FRACTIONS,
    *,
    device: str = "auto",
    plugins: Sequence[Plugin] = (),
) -> DataFrame:
    """Retrain each model's first seed on nested subsets of its training rows, and score it.

    Scores are cached. A subset is skipped if it has fewer than 10 rows or if training on it fails.

    Args:
        runs: Runs, or directories of runs.
        shares: Fractions of the training rows, each strictly between 0 and 1.
        device: "auto", "cpu" or "cuda".
        plugins: Plugins that define the models and tasks, if they are not installed.

    Returns:
        One row per model, metric and `training_rows`, ending with the run's full size. `score` is
        the mean and `fold_sd` the standard deviation over folds, both in `unit`.

    Raises:
        InputError: `shares` or `device` is invalid, a model's plugin is missing, or `runs` has no
            scored regression or classification run.
    """
    check_device(device)
    entries = _select_property_entries(ReportInputs(runs, plugins))
    return concatenate_frames(
        compute_scores_by_size(entry, plugins, device, shares) for entry in entries
    )


def write_report(
    runs: RunsLike,
    out: str | Path,
    *,
    explain: ExplainMode = "best",
    published: bool = False,
    device: str = "auto",
    plugins: Sequence[Plugin] = (),
) -> DataFrame:
    """Write the results table, figures, analyses, references and a reproduction script.

    Args:
        runs: Runs, or directories of runs.
        out: The output directory. A previous report in it is replaced, and other files are kept.
        explain: The models that get `importance` and `error_against_size`: "all", "none", or "best"
            for each test set's best model, if it is saved and one seed took at most 120 s.
        published: Whether to add the published and quoted results to the table.
        device: "auto", "cpu" or "cuda", for the analyses that `explain` selects.
        plugins: Plugins that define the models and tasks, if they are not installed.

    Returns:
        The same table as `results_table`.

    Raises:
        InputError: An argument is invalid, or a file in `out` that the user created or modified
            would be overwritten.
    """
    if explain not in get_args(ExplainMode):
        raise make_unknown_name_error("`explain` value", explain, get_args(ExplainMode))
    check_device(device)
    directory = ManagedDirectory(parse_path(out, "out"), ".matharness-report.json", "--out")
    directory.check_no_overwrite(TEXT_FILE_NAMES)  # fails early; figure names are not known yet
    inputs = ReportInputs(runs, plugins)
    report = Report(inputs, explain=explain, include_published=published, device=device)
    directory.replace_files(report.render_files())
    for note in report.notes:
        logger.warning(note)
    return report.table.to_frame()
