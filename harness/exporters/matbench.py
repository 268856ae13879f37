"""Writing a Matbench submission: the results, their description and a reproduction script."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.evaluation.caveats import describe_run_caveats
from harness.evaluation.entries import group_runs
from harness.evaluation.verification import VerifiedRun
from harness.exporters import matbench_results
from harness.exporters.submitter import Submitter
from harness.runs.record import RunRecord
from harness.utils import storage
from harness.utils.errors import InputError

TITLE = "Matbench"
DIRECTORY_PREFIX = f"{matbench_results.BENCHMARK_NAME}_"

_SCRIPT_TEMPLATE = '''"""Reproduce this submission in the directory `repeated`. Requires matharness."""

import subprocess
import sys

COMMANDS = [
{}]

for arguments in COMMANDS:
    subprocess.run([sys.executable, "-m", "harness", *arguments], check=True)
'''
_INTERVAL_NOTE = (
    "The model's 90% intervals were widened to 95% as a normal distribution's would be."
)


def _group_by_dataset(results: Sequence[VerifiedRun]) -> dict[str, list[VerifiedRun]]:
    """Return each data set's folds in order. Require all folds, of one seed and one entry."""
    by_path = {result.run.path: result for result in results}
    by_dataset: dict[str, list[VerifiedRun]] = {}
    for entry in group_runs(results):
        task = entry.split.dataset.task
        if task.export_names["matbench"] in by_dataset or len(entry.predictions_by_seed) > 1:
            raise InputError(
                f"A submission must have one result for {task.name}, but these runs differ in their "
                "seed, options or code. Pass the directory of one seed."
            )
        by_dataset[task.export_names["matbench"]] = [by_path[run.path] for run in entry.runs]
    for folds in by_dataset.values():
        present = {result.run.record.fold for result in folds}
        if missing := [str(number) for number in folds[0].split.folds if number not in present]:
            raise InputError(
                f"A submission requires every fold, but {folds[0].run.record.task} lacks fold "
                f"{', '.join(missing)}. Run it without --fold, and pass the parent directory of the folds."
            )
    return dict(sorted(by_dataset.items()))


def _serialize_fold(result: VerifiedRun) -> dict[str, Any]:
    record, dataset = result.run.record, result.split.dataset
    ids, (target,) = result.split.folds[record.fold].test, dataset.task.target_list
    outcomes, is_classification = result.predictions.select_ids(ids), bool(target.classes)
    values = outcomes[f"p_{target.classes[1]}" if is_classification else "prediction"]
    uncertainty = None
    if "lower" in outcomes:
        interval = outcomes["lower"], outcomes["upper"]
        uncertainty = matbench_results.compute_uncertainties(ids, values, *interval, target.bounds)
    labels = dataset.labels.get_values(ids)[:, 0]
    return {
        "data": dict(zip(ids, values.tolist(), strict=True)),
        "parameters": {"preset": record.preset, "seed": record.seed, "options": record.options},
        "scores": matbench_results.compute_fold_scores(
            values, labels, is_classification=is_classification
        ),
        "uncertainty": uncertainty,
    }


def _render_script(records: Sequence[RunRecord]) -> str:
    runs = [record.spec.format_command([record.seed]) for record in records]
    commands = [[*shlex.split(command)[1:], "--out", "repeated-runs"] for command in runs]
    commands.append(["export", "repeated-runs", "--format", "matbench", "--out", "repeated"])
    return _SCRIPT_TEMPLATE.format("".join(f"    {arguments!r},\n" for arguments in commands))


def _build_submission_info(results: Sequence[VerifiedRun], submitter: Submitter) -> dict[str, Any]:
    """Return info.json. Matbench's submission test requires non-empty fields, except `notes`."""
    records = [result.run.record for result in results]
    notes = [
        "" if any(record.outside_data for record in records) else "Outside data: none.",
        *describe_run_caveats(results),
        f"Hardware: {'; '.join(sorted({record.hardware.describe() for record in records}))}.",
        _INTERVAL_NOTE if any("lower" in result.predictions.columns for result in results) else "",
        f"Contact: {submitter.email}" if submitter.email else "",
    ]
    model = records[0].model
    url_field = f", howpublished = {{\\url{{{submitter.url}}}}}" if submitter.url else ""
    versions = {pair for record in records for pair in record.versions.items()}
    return {
        "authors": submitter.name or "Unnamed",
        "algorithm": model,
        "algorithm_long": f"The model {model}, run with matharness. {submitter.url}".strip(),
        "bibtex_refs": f"@misc{{{storage.make_slug(model)}, title = {{{model}}}{url_field}}}",
        "notes": " ".join(filter(None, notes)),
        "requirements": {"python": sorted(f"{n}=={v}" for n, v in versions if n != "python")},
    }


def write_submission(
    results: Sequence[VerifiedRun], directory: Path, submitter: Submitter
) -> list[str]:
    """Write the submission into `directory`, and return the submitter's remaining steps."""
    by_dataset = _group_by_dataset(results)
    tasks = {dataset: list(map(_serialize_fold, folds)) for dataset, folds in by_dataset.items()}
    records = [folds[0].run.record for folds in by_dataset.values()]
    info = _build_submission_info(results, submitter)
    metadata = {key: info[key] for key in ("algorithm", "notes")}
    document = matbench_results.serialize_results(tasks, metadata)
    storage.write_text(directory / "results.json.gz", document)
    storage.write_text(directory / "info.json", json.dumps(info, indent=1) + "\n")
    storage.write_text(directory / "run.py", _render_script(records))
    plugins = sorted({plugin for record in records for plugin in record.plugins})
    outside_data = sorted({name for result in results for name in result.run.record.outside_data})
    return [
        *(f"check that {name} contains none of the tasks' materials" for name in outside_data),
        f"complete {'' if submitter.name else 'authors, '}algorithm_long and bibtex_refs in info.json",
        *(f"add {plugin}, which run.py requires" for plugin in plugins),
    ]
