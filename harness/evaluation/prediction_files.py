"""Reading external prediction files: tables of ids and predictions, and Matbench results."""

import gzip
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.data.splitting.folds import Split
from harness.evaluation.submissions import (
    Predictions,
    get_test_ids,
    parse_submission,
    read_submission,
)
from harness.kinds.kind import TargetSchema, create_kind
from harness.readers.tables.table import InputTable
from harness.utils import limits, storage
from harness.utils.errors import InputError, format_truncated_list, raise_for_errors

_GZIP_MAGIC = b"\x1f\x8b"


def _read_decompressed(path: Path, max_bytes: int) -> bytes:
    """Read gzipped or uncompressed bytes: Matbench 0.6 writes uncompressed JSON to a .gz path."""
    with path.open("rb") as stream:
        is_gzip = stream.read(2) == _GZIP_MAGIC
    with gzip.open(path) if is_gzip else path.open("rb") as stream:
        return stream.read(max_bytes)


def is_matbench_results_file(path: Path) -> bool:
    try:
        return b'"MatbenchBenchmark"' in _read_decompressed(path, 4096)
    except (OSError, *storage.CORRUPT_FILE_ERRORS):
        return False  # `read_table` reports the error


def _read_matbench_json(path: Path) -> Any:
    try:
        limits.check_file_size(path)
        content = _read_decompressed(path, limits.MAX_UNPACKED_BYTES + 1)
        limits.check_unpacked_size(path, len(content))
        return json.loads(content)
    except InputError:
        raise
    except (OSError, *storage.CORRUPT_FILE_ERRORS) as error:
        raise InputError(
            f"{path}: the file cannot be read as Matbench results ({error})"
        ) from error


def read_matbench_predictions(
    path: Path, dataset_name: str, test_ids: Sequence[Sequence[str]], *, is_classification: bool
) -> InputTable:
    """Return `id` and `prediction` for all folds. A classifier's prediction is the probability of True."""
    document = _read_matbench_json(path)
    try:
        if dataset_name not in (tasks := document["tasks"]):
            raise InputError(
                f"{path} has no results for {dataset_name}, only for {', '.join(tasks)}"
            )
        results = tasks[dataset_name]["results"]
        folds = [dict(results.get(f"fold_{n}", {}).get("data", {})) for n in range(len(test_ids))]
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path}: the file is valid JSON, but not Matbench results") from error
    errors = [
        f"{path}, fold {index}: {message}"
        for index, (fold, ids) in enumerate(zip(folds, test_ids, strict=True))
        for message in _find_prediction_errors(fold, ids, is_classification)
    ]
    raise_for_errors(errors)
    rows = [[name, repr(float(value) + 0.0)] for fold in folds for name, value in fold.items()]
    return InputTable(path, ["id", "prediction"], rows, list(range(1, len(rows) + 1)))


def _find_prediction_errors(
    predictions: Mapping[str, Any], expected_ids: Sequence[str], is_classification: bool
) -> list[str]:
    def is_valid(value: Any) -> bool:
        if is_classification:
            return isinstance(value, int | float) and 0 <= value <= 1
        return type(value) in (int, float) and abs(value) < 1e308

    expected = "true, false or a probability" if is_classification else "a finite number"
    missing_ids = [row_id for row_id in expected_ids if row_id not in predictions]
    invalid_ids = [row_id for row_id, value in predictions.items() if not is_valid(value)]
    errors = {
        f"of {len(expected_ids):,} test ids are missing": missing_ids,
        "ids are not in its test set": sorted(predictions.keys() - set(expected_ids)),
        f"predictions are not {expected}": invalid_ids,
    }
    return [
        f"{len(ids):,} {text}: {format_truncated_list(ids)}" for text, ids in errors.items() if ids
    ]


def read_prediction_file(path: Path, split: Split, ids: Sequence[str]) -> Predictions:
    """Read a file in either format. It must cover `ids`, and may contain other test ids of `split`."""
    task = split.dataset.task
    kind = create_kind(TargetSchema.from_task(task))
    if not is_matbench_results_file(path):
        return read_submission(path, kind, ids, get_test_ids(split))
    if "matbench" not in task.export_names or split.name != task.splits[0]:
        raise InputError(
            f"{path} contains Matbench results, but {task.name} with the split {split.name} is not "
            "a Matbench benchmark"
        )
    table = read_matbench_predictions(
        path,
        task.export_names["matbench"],
        [fold.test for fold in split.folds.values()],
        is_classification=bool(task.target_list[0].classes),
    )
    return parse_submission(table, kind, ids, get_test_ids(split))
