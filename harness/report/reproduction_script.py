"""The shell script that reproduces a report from the source data."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.report.inputs import ReportEntry, ReportInputs

_SCRIPT_HEADER = """\
#!/bin/sh
# Retrains every model and writes a report. The optional argument is the output directory.
# Paths are relative to the directory in which the original report was generated.
set -e
out=${1:-repeated}
"""


def _iter_training_commands(report_entry: ReportEntry, plugins: Sequence[str]) -> Iterator[str]:
    record, runs = report_entry.record, report_entry.entry.runs
    directory = report_entry.working_directory
    is_cwd = directory == Path().resolve()

    def resolve_path(path: str) -> str:
        return path if is_cwd else os.path.relpath(directory / path)

    # The rows of a partial run depend on the copy of the data, so their ids come from the run.
    is_partial = any(run.record.coverage.is_partial for run in runs)
    has_all_folds = len(report_entry.first_seed_runs) == record.folds and not is_partial
    for run in report_entry.first_seed_runs[: 1 if has_all_folds else None]:
        changes = {
            "origin": record.origin if is_cwd else record.origin.resolve_paths(directory, Path()),
            "init_from": record.parent and resolve_path(record.parent.path),
            "plugins": tuple(plugins or map(resolve_path, record.plugins)),
            "partial": False,
            "ids_from": os.path.relpath(run.path) if is_partial else None,
        }
        seeds = sorted({run.record.seed for run in runs})
        fold = None if has_all_folds else run.record.fold
        yield record.spec.model_copy(update=changes).format_command(seeds, fold)


def render_script(report_inputs: ReportInputs, flags: Sequence[str]) -> str:
    """Return the text of repeat.sh. `flags` are passed to its `bench report` command."""
    plugins = [str(plugin) for plugin in report_inputs.plugins if isinstance(plugin, str | Path)]
    lines = [
        f'{line} --out "$out/runs"'
        for entry in report_inputs.report_entries
        for line in _iter_training_commands(entry, plugins)
    ]
    arguments = [*flags, *(argument for plugin in plugins for argument in ("--plugin", plugin))]
    report = f'bench report "$out/runs" --out "$out/report" {shlex.join(arguments)}'.rstrip()
    return "\n".join([_SCRIPT_HEADER, *lines, report]) + "\n"
