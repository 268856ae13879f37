"""`bench export`: writing runs as a submission to another leaderboard."""

from collections.abc import Sequence
from pathlib import Path

from harness.evaluation.eligibility import Destination, check_publishable
from harness.evaluation.verification import RunVerifier
from harness.exporters import jarvis, matbench
from harness.exporters.submitter import Submitter
from harness.registry.manager import Plugin
from harness.runs.run_directory import RunPaths, open_runs
from harness.utils import storage
from harness.utils.errors import InputError, make_unknown_name_error
from harness.utils.logging import logger
from harness.utils.paths import parse_path

# Each module defines TITLE, DIRECTORY_PREFIX and write_submission.
_EXPORTERS = {"jarvis": jarvis, "matbench": matbench}


def export(
    run: RunPaths,
    format_name: str = "jarvis",
    *,
    out: str | Path | None = None,
    team: str = "",
    email: str = "",
    url: str = "",
    plugins: Sequence[Plugin] = (),
) -> Path:
    """Write runs of one model as a submission to another leaderboard.

    Args:
        run: One or more runs, run directories, or directories that contain runs. "jarvis" accepts
            one run, and "matbench" all folds of one seed for each task.
        format_name: "jarvis" or "matbench".
        out: The output directory, which must not exist. The default is the format's prefix
            followed by the model's name, in the current directory.
        team: The name of the submitting team or authors.
        email: The submitter's email address.
        url: The URL of the submitter's code.
        plugins: Paths of plugin files, or specs, to register.

    Returns:
        The output directory.

    Raises:
        InputError: `format_name` is unknown, `out` exists, or the runs fail verification, are of
            several models or seeds, or do not cover the benchmark's whole test set.
        RunError: A run's test labels may have leaked into training, the destination does not accept
            its external training data, the runs contain a duplicate, or the task's data cannot be
            downloaded.
    """
    if format_name not in _EXPORTERS:
        raise make_unknown_name_error("format", format_name, _EXPORTERS)
    out = None if out is None else parse_path(out, "out")
    exporter, verifier = _EXPORTERS[format_name], RunVerifier(plugins)
    runs = open_runs(run)
    if len(models := sorted({item.record.model for item in runs})) != 1:
        raise InputError(f"A submission must be of one model, got {', '.join(models) or 'none'}")
    directory = Path(out or exporter.DIRECTORY_PREFIX + storage.make_slug(models[0]))
    if directory.exists():
        raise InputError(f"{directory} already exists. Pass another directory as --out.")
    results = [verifier.verify(item) for item in runs]
    check_publishable(results, Destination(exporter.TITLE, format_name), verifier.registry)
    with storage.write_atomically(directory) as partial:
        remaining_steps = exporter.write_submission(results, partial, Submitter(team, email, url))
    if remaining_steps:
        logger.info(f"Before you submit {directory}: {'; '.join(remaining_steps)}.")
    return directory
