"""Read and write run directories."""

import datetime
import functools
import glob
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from harness.kinds.kind import create_kind
from harness.runs.migrations.v1 import migrate_record
from harness.runs.record import FORMAT_VERSION, RunRecord
from harness.utils import csv_io, storage
from harness.utils.arrays import Arrays
from harness.utils.errors import InputError
from harness.utils.paths import parse_path
from harness.utils.validation import validate_config
from harness.utils.value_types import ID_COLUMN, are_integer_ids, parse_ids

if TYPE_CHECKING:
    from pandas import DataFrame

RECORD_FILE = "record.json"
PREDICTIONS_FILE = "predictions.csv"
IDS_FILE = "ids.json"
CURVE_FILE = "curve.json"
MODEL_DIRECTORY = "model"
HOLDOUT_ERRORS_FILE = "held-out-errors.json"
TRAINING_ROWS_FILE = "training-rows.npz"
SKIPPED_ROWS_FILE = "skipped-rows.txt"
WORKING_DIRECTORY_FILE = "workdir.json"  # rewritten when the run is copied, so it has no checksum
TOP_LEVEL_FILES = (
    RECORD_FILE,
    PREDICTIONS_FILE,
    IDS_FILE,
    CURVE_FILE,
    HOLDOUT_ERRORS_FILE,
    TRAINING_ROWS_FILE,
    SKIPPED_ROWS_FILE,
    WORKING_DIRECTORY_FILE,
)
UNFINISHED_DIRECTORY = "_unfinished"
REPLACED_DIRECTORY = "_replaced"
SEARCHES_DIRECTORY = "_searches"
TENSORBOARD_DIRECTORY = "_tensorboard"
PENDING_RECORD_FILE = "begun.json"  # marks the directory of an unfinished run or a search


def format_predictions_csv(ids: Sequence[str], columns: Arrays) -> str:
    return "".join(csv_io.iter_csv_chunks(ids, columns))


def compute_checksums(directory: Path) -> dict[str, str]:
    excluded = (directory / RECORD_FILE, directory / WORKING_DIRECTORY_FILE)
    files = sorted(path for path in directory.rglob("*") if path.is_file() and path not in excluded)
    return {p.relative_to(directory).as_posix(): storage.compute_file_sha256(p) for p in files}


@functools.lru_cache(maxsize=8)
def _parse_ids(text: str) -> dict[str, list[str]]:
    """Parse ids.json. A leaderboard reads thousands of runs, and most of a task have equal ids."""
    return dict(json.loads(text))


@dataclass(frozen=True)
class Run:
    """A finished run, backed by its run directory.

    Attributes:
        path: The run directory.
        record: The contents of `record.json`: the request, the scores and the provenance.
        reused: Whether `harness.run` returned a stored run instead of training.
    """

    path: Path
    record: RunRecord
    reused: bool = False

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Open a run directory. This reads only `record.json`, and imports no plugin.

        Args:
            path: A run directory of format 1, 2 or 3.

        Returns:
            The run. A format-1 record is migrated in memory.

        Raises:
            InputError: `record.json` is missing, corrupt, or of a newer format.
        """
        directory, record_path = Path(path), Path(path, RECORD_FILE)
        if not record_path.is_file():
            nested_runs = ", ".join(map(str, find_runs(directory)[:5]))
            hint = f" Did you mean one of these? {nested_runs}" if nested_runs else ""
            raise InputError(f"{directory} is not a run directory: it has no {RECORD_FILE}.{hint}")
        try:
            values = dict(json.loads(storage.read_text(record_path)))
            values = migrate_record(values) if values.get("format") == 1 else values
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{record_path} is corrupt: {error!r}") from error
        if isinstance(version := values.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"{directory} has format {version}. Upgrade matharness to open it.")
        return cls(directory, validate_config(RunRecord, values, str(record_path)))

    @property
    def metrics(self) -> dict[str, float | None]:
        """The test scores by metric name. Empty with `evaluate="val"` or `fit_all=True`."""
        return self.record.metrics

    def to_json(self) -> dict[str, Any]:
        """Serialize the record.

        Returns:
            The fields of `record` as JSON values, plus `path`.
        """
        return {**self.record.model_dump(mode="json"), "path": str(self.path)}

    def read_verified_text(self, file_name: str) -> str:
        """Read a text file of the run, which may be gzipped, and verify its checksum.

        Args:
            file_name: The path relative to the run directory, without ".gz".

        Returns:
            The uncompressed text.

        Raises:
            InputError: The file is missing, or its checksum differs from the record.
        """
        path = self.path / file_name
        path = path if path.exists() else path.with_name(f"{file_name}.gz")
        text = storage.read_text(path)
        if hashlib.sha256(text.encode()).hexdigest() != self.record.files.get(file_name):
            raise InputError(
                f"{path} is edited or corrupt: its checksum differs from {RECORD_FILE}"
            )
        return text

    def ids(self) -> dict[str, list[str]]:
        """Read the row ids from `ids.json`.

        Returns:
            The ids of each subset: "train", "val", "test" and "pool" (unlabeled rows).

        Raises:
            InputError: The file is missing, or its checksum differs from the record.
        """
        text = self.read_verified_text(IDS_FILE)
        return {subset: list(ids) for subset, ids in _parse_ids(text).items()}

    def curve(self) -> list[dict[str, Any]]:
        """Read the learning curve from `curve.json`.

        Returns:
            The entries that the model logged, typically one per epoch with `epoch` and `loss`.

        Raises:
            InputError: The file is missing, or its checksum differs from the record.
        """
        return list(json.loads(self.read_verified_text(CURVE_FILE)))

    def predictions(self) -> tuple[list[str], Arrays]:
        """Read the predictions for the evaluated subset.

        Returns:
            The row ids, and one array of shape (n_rows,) per column of `predictions.csv`.
            Regression predictions are in the unit of the labels.

        Raises:
            InputError: `predictions.csv` is missing or corrupt.
        """
        text = self.read_verified_text(PREDICTIONS_FILE)
        text_columns = create_kind(self.record.goal).get_text_columns()
        try:
            return csv_io.from_csv(text, text_columns)
        except ValueError as error:
            raise InputError(f"{self.path / PREDICTIONS_FILE} is corrupt: {error}") from error

    def to_frame(self) -> "DataFrame":
        """Read the predictions as a DataFrame.

        Returns:
            The columns of `predictions`, indexed by row id. Ids and classes have the types of the
            task's table: integers, booleans or text.

        Raises:
            InputError: `predictions.csv` is missing or corrupt.
        """
        ids, columns = self.predictions()
        return csv_io.to_frame(
            self.convert_ids(ids), columns | self.record.convert_classes(columns)
        )

    def convert_ids(self, ids: Sequence[str]) -> list[Any]:
        """Convert stored ids, which are text, to the type of the task's id column.

        Args:
            ids: Ids from `ids` or `predictions`.

        Returns:
            Integers if all ids of the task are integers, and otherwise the same strings.

        Raises:
            InputError: `ids.json` is missing, or its checksum differs from the record.
        """
        is_text = ID_COLUMN in self.record.text_columns
        if is_text or not are_integer_ids(itertools.chain(*self.ids().values())):
            return list(ids)
        return parse_ids(ids)

    def get_working_directories(self) -> list[Path]:
        """List the candidate base directories of the relative paths in the record.

        Returns:
            Distinct absolute paths: those in `workdir.json`, then the current directory.
        """
        try:
            stored = json.loads((self.path / WORKING_DIRECTORY_FILE).read_bytes())
            paths = [self.path.resolve() / name for name in stored]
        except (OSError, ValueError, TypeError):
            paths = []
        return list(dict.fromkeys(path.resolve() for path in (*paths, Path())))

    def get_model_directory(self) -> Path:
        """Verify the checksums of the saved model.

        Returns:
            The `model` subdirectory of the run directory.

        Raises:
            InputError: A model file is missing or corrupt. Leaderboard results have no model.
        """
        directory, prefix = self.path / MODEL_DIRECTORY, f"{MODEL_DIRECTORY}/"
        expected = {k.removeprefix(prefix): sha for k, sha in self.record.files.items() if "/" in k}
        if expected and not directory.is_dir():
            raise InputError(f"{self.path} has no saved model. Leaderboard results omit it.")
        actual = compute_checksums(directory)
        if corrupt := [name for name, sha in expected.items() if actual.get(name) != sha]:
            raise InputError(f"{directory / corrupt[0]} is missing or corrupt")
        return directory

    def get_verified_path(self, file_name: str) -> Path | None:
        """Verify the checksum of an optional file.

        Args:
            file_name: The path relative to the run directory.

        Returns:
            The file's path, or None if the record does not list it.

        Raises:
            InputError: The file is missing, or its checksum differs from the record.
        """
        if file_name not in self.record.files:
            return None
        path = self.path / file_name
        if not path.is_file() or storage.compute_file_sha256(path) != self.record.files[file_name]:
            raise InputError(f"{path} is missing or corrupt")
        return path

    def verify_table_checksums(self) -> None:
        """Verify `predictions.csv`, `ids.json` and `curve.json`.

        Raises:
            InputError: A file is missing, or its checksum differs from the record.
        """
        for name in (PREDICTIONS_FILE, IDS_FILE, CURVE_FILE):
            self.read_verified_text(name)

    def verify_checksums(self) -> None:
        """Verify the tables, the saved model, the held-out errors and the training rows.

        Raises:
            InputError: A file is missing, or its checksum differs from the record.
        """
        self.verify_table_checksums()
        self.get_model_directory()
        for name in (HOLDOUT_ERRORS_FILE, TRAINING_ROWS_FILE):
            self.get_verified_path(name)


RunPaths = str | Path | Run | Iterable[str | Path | Run]


def list_paths(runs: RunPaths) -> list[Path]:
    """Convert one or more runs or paths to a list of paths."""
    items = [runs] if isinstance(runs, str | Path | Run) else runs
    return [
        item.path if isinstance(item, Run) else parse_path(item, "A run's path") for item in items
    ]


def find_runs(root: Path) -> list[Path]:
    """Find every finished run at or below `root`."""
    excluded = (UNFINISHED_DIRECTORY, REPLACED_DIRECTORY)

    def is_finished(directory: Path) -> bool:
        if storage.is_orphaned_backup(directory) and directory != root:
            directory = directory.parent
        parts = directory.relative_to(root).parts
        return not any(part.startswith(".") or part in excluded for part in parts)

    return sorted(filter(is_finished, (record.parent for record in root.rglob(RECORD_FILE))))


def resolve_run_directories(paths: RunPaths) -> list[Path]:
    """Find the runs in `paths`, skipping internal directories that a glob like runs/*/* matches."""
    roots, directories = list_paths(paths), []
    internal = {UNFINISHED_DIRECTORY, REPLACED_DIRECTORY, SEARCHES_DIRECTORY, TENSORBOARD_DIRECTORY}
    internal |= {"_logs", "_data"}
    for root in [root for root in roots if internal.isdisjoint(root.parts[-2:])] or roots:
        if not (runs := find_runs(root)):
            raise InputError(f"{root} is not a run directory, and contains no finished run")
        directories += runs
    return list({path.resolve(): path for path in directories}.values())


def open_runs(paths: RunPaths) -> list[Run]:
    """Open the runs at or below `paths`."""
    return [Run.open(path) for path in resolve_run_directories(paths)]


def build_run_path(
    task: str, model: str, preset: str, split: str, variant_hash: str, seed: int, fold: int | None
) -> Path:
    """Build a run's path in the output directory. `variant_hash` covers the rest of the request."""
    prefix = "_".join(storage.make_slug(name) for name in (model, preset, split))
    seed_directory = Path(storage.make_slug(task), f"{prefix}_{variant_hash[:8]}_seed{seed}")
    return seed_directory if fold is None else seed_directory / f"fold{fold}"


def get_lock_path(work_directory: Path) -> Path:
    """Return the lock file that a process holds while it writes to `work_directory`."""
    return work_directory.with_name(f"{work_directory.name}.lock")


def find_sibling_runs(run_directory: Path, fold: int | None) -> list[Path]:
    """Find the existing paths that equal `run_directory` except for the variant hash."""
    seed_directory = run_directory if fold is None else run_directory.parent
    prefix, _, seed = seed_directory.name.rsplit("_", 2)
    matches = seed_directory.parent.glob(f"{glob.escape(prefix)}_{'?' * 8}_{seed}")
    fold_path = run_directory.relative_to(seed_directory)
    return sorted(filter(Path.exists, (path / fold_path for path in matches)))


def record_working_directory(
    directory: Path, destination: Path, working_directory: Path, *, absolute: bool = False
) -> None:
    """Store in `directory` the path of `working_directory` relative to `destination`.

    The caller then moves `directory` to `destination`. `absolute` also stores the absolute path.
    """
    paths = [os.path.relpath(working_directory.resolve(), destination.resolve())]
    paths += [str(working_directory.resolve())] if absolute else []
    storage.write_text(directory / WORKING_DIRECTORY_FILE, json.dumps(paths))


def archive_run(run_directory: Path, root: Path, output_directory: Path | None = None) -> Path:
    """Move a run below `root` to `_replaced` in `output_directory`, which defaults to `root`."""
    archive = (output_directory or root) / REPLACED_DIRECTORY
    date, relative_path = datetime.date.today().isoformat(), run_directory.relative_to(root)
    candidates = (archive / f"{date}-{n}" / relative_path for n in itertools.count(1))
    destination = next(path for path in candidates if not path.exists())
    destination.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(run_directory, destination))
