"""Writing a run as a contribution to the JARVIS-Leaderboard."""

import datetime
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

from harness.evaluation.caveats import describe_run_caveats
from harness.evaluation.entries import build_reproduction_command
from harness.evaluation.verification import VerifiedRun
from harness.exporters.submitter import Submitter
from harness.runs.run_directory import IDS_FILE, format_predictions_csv
from harness.utils import storage
from harness.utils.errors import InputError

TITLE = "JARVIS-Leaderboard"
DIRECTORY_PREFIX = "matharness_"


def write_submission(
    results: Sequence[VerifiedRun], directory: Path, submitter: Submitter
) -> list[str]:
    """Write the submission into `directory`, and return the submitter's remaining steps."""
    if len(results) > 1:
        raise InputError(f"A {TITLE} contribution must be one run, got {len(results)}")
    result, (author, email, url) = results[0], submitter
    record, predictions = result.run.record, result.predictions
    benchmark = result.split.dataset.task.export_names["jarvis"]
    seconds = round(math.fsum(record.seconds.values()), 1)
    metadata = {
        "model_name": record.model,
        "team_name": author or record.model,
        "author_email": email,
        "project_url": url,
        "git_url": [url] if url else [],
        "date_submitted": datetime.date.today().strftime("%m-%d-%Y"),
        "time_taken_seconds": {f"{benchmark}.csv.zip": seconds},
        "software_used": ", ".join(f"{name} {value}" for name, value in record.versions.items()),
        "hardware_used": record.hardware.describe(),
        "notes": " ".join(describe_run_caveats(results)),
    }
    command = build_reproduction_command([result.run], Path("source_run"))
    files = {
        "metadata.json": json.dumps(metadata, indent=1) + "\n",
        "run.sh": f"#!/bin/bash\n# Requires matharness. Run it in this directory.\n{command}\n",
        "source_run/record.json": storage.read_text(result.run.path / "record.json"),
        f"source_run/{IDS_FILE}.gz": result.run.read_verified_text(IDS_FILE),
    }
    for name, text in files.items():
        storage.write_text(directory / name, text)
    table = format_predictions_csv(
        predictions.ids, {"prediction": predictions.columns["prediction"]}
    )
    with zipfile.ZipFile(directory / f"{benchmark}.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{benchmark}.csv", table)
    return [] if email and url else ["fill in author_email and the URLs in metadata.json"]
