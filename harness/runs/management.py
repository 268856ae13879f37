"""List and remove the runs in an output directory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from harness.kinds.kind import create_kind
from harness.runs import run_directory as layout
from harness.runs.record import PendingRunRecord
from harness.runs.run_directory import Run, RunPaths, list_paths
from harness.runs.spec import format_option_assignments
from harness.runs.user_files import list_run_file_names, list_work_paths
from harness.utils.errors import InputError, make_unknown_name_error
from harness.utils.locks import find_locks, is_locked
from harness.utils.logging import logger
from harness.utils.paths import parse_path

if TYPE_CHECKING:
    from pandas import DataFrame

STATES = ("finished", "replaced", "unfinished", "running", "search", "damaged")


class RunFilters(TypedDict, total=False):
    """The keyword arguments that select runs. `harness.list_runs` documents them."""

    model: str | Sequence[str] | None
    task: str | Sequence[str] | None
    preset: str | Sequence[str] | None
    split: str | Sequence[str] | None
    eval: str | Sequence[str] | None
    seed: int | str | Sequence[int | str] | None
    fold: int | str | Sequence[int | str] | None
    state: str | Sequence[str] | None


_FILTER_NAMES = tuple(RunFilters.__annotations__)


@dataclass
class RunSummary:
    path: str
    state: str
    task: str = ""
    model: str = ""
    preset: str = ""
    split: str = ""
    eval: str = ""
    seed: int | None = None
    fold: int | None = None
    options: str = ""
    trials: int | None = None
    metric: str = ""
    score: float | None = None
    seconds: float | None = None
    finished: str = ""
    bytes: int = 0
    managed_files: list[Path] = field(default_factory=list)  # the files that the harness wrote

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "managed_files"}


def _list_files(directory: Path) -> list[Path]:
    """List files recursively, without following symbolic links."""
    return [Path(parent, name) for parent, _, names in os.walk(directory) for name in names]


def _summarize_finished_run(run_directory: Path) -> RunSummary | None:
    try:
        record = Run.open(run_directory).record
    except InputError:
        # Other programs also write files named record.json, so require the other run files.
        model_directory = run_directory / layout.MODEL_DIRECTORY
        required_names = (layout.IDS_FILE, layout.CURVE_FILE, layout.MODEL_DIRECTORY)
        if not all((run_directory / name).exists() for name in required_names):
            return None
        paths = [path for name in layout.TOP_LEVEL_FILES if (path := run_directory / name).exists()]
        paths += [] if model_directory.is_symlink() else _list_files(model_directory)
        return RunSummary(str(run_directory), "damaged", managed_files=paths)
    metric = create_kind(record.goal).get_ranking_metrics()[0].name
    managed_names = list_run_file_names(run_directory, record)
    return RunSummary(
        str(run_directory),
        "replaced" if layout.REPLACED_DIRECTORY in run_directory.absolute().parts else "finished",
        **{name: getattr(record, name) for name in _FILTER_NAMES[:-1]},
        options=" ".join(format_option_assignments(record.changed_options | record.chosen_options)),
        trials=record.trials or None,
        metric=metric if record.scores else "",
        score=record.scores.get(metric),
        seconds=round(sum(record.seconds.values()), 2),
        finished=record.finished,
        managed_files=[
            path
            for path in _list_files(run_directory)
            if path.relative_to(run_directory).as_posix() in managed_names
        ],
    )


def _summarize_pending_run(work_directory: Path) -> RunSummary | None:
    path = work_directory / layout.PENDING_RECORD_FILE
    try:
        pending = PendingRunRecord.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    parts = work_directory.absolute().parts
    locks = [layout.get_lock_path(work_directory), *find_locks(work_directory)]
    state = "search" if layout.SEARCHES_DIRECTORY in parts else "unfinished"
    if layout.REPLACED_DIRECTORY in parts:
        state = "replaced"
    if any(map(is_locked, locks)):
        state = "running"
    fields = {name: getattr(pending, name) for name in ("model", "task", "preset", "split")}
    fields |= {"seed": pending.key.seed, "fold": pending.key.fold}
    work_paths = list_work_paths(work_directory)
    files = [path for path in work_paths if not path.is_dir()]
    files += [file for path in work_paths if not path.is_symlink() for file in _list_files(path)]
    return RunSummary(str(work_directory), state, **fields, managed_files=files)


def _iter_run_summaries(root: Path) -> Iterator[RunSummary]:
    for directory, subdirectories, file_names in os.walk(root):
        summary = None
        if layout.PENDING_RECORD_FILE in file_names:
            summary = _summarize_pending_run(Path(directory))
        elif layout.RECORD_FILE in file_names:
            summary = _summarize_finished_run(Path(directory))
        subdirectories[:] = [] if summary else sorted(n for n in subdirectories if n[0] != ".")
        if summary:
            summary.bytes = sum(map(_get_file_size, summary.managed_files))
            yield summary


def _get_file_size(path: Path) -> int:
    with suppress(FileNotFoundError):  # a running job may have deleted the file
        return path.lstat().st_size
    return 0


def find_run_summaries(paths: RunPaths, filters: Mapping[str, Any]) -> list[RunSummary]:
    """Find the runs that match `filters`, each a value, a glob pattern or a list of them."""
    if unknown := filters.keys() - set(_FILTER_NAMES):
        raise make_unknown_name_error("filter", min(unknown), _FILTER_NAMES)
    filter_patterns = {
        name: [str(pattern) for pattern in (value if isinstance(value, list | tuple) else [value])]
        for name, value in filters.items()
        if value not in (None, (), [])
    }
    if unknown := set(filter_patterns.get("state", ())) - set(STATES):
        raise make_unknown_name_error("state", min(unknown), STATES)
    summaries: dict[Path, RunSummary] = {}
    for root in list_paths(paths):
        if not root.is_dir():
            raise InputError(f"{root} is not a directory")
        summaries |= {Path(s.path).resolve(): s for s in _iter_run_summaries(root)}

    def is_match(summary: RunSummary, name: str) -> bool:
        value, patterns = str(getattr(summary, name)), filter_patterns[name]
        return value in patterns or any(fnmatchcase(value, pattern) for pattern in patterns)

    return [s for s in summaries.values() if all(is_match(s, name) for name in filter_patterns)]


def _is_leaderboard_result(summary: RunSummary) -> bool:
    """Recognize a result by its gzipped predictions, or by its location in a built leaderboard."""
    if summary.state not in ("finished", "damaged"):
        return False
    directory = Path(summary.path)
    return directory / f"{layout.PREDICTIONS_FILE}.gz" in summary.managed_files or any(
        parent.name == "results" and parent.with_name("leaderboard.json").exists()
        for parent in directory.resolve().parents
    )


def select_runs_to_remove(
    paths: Sequence[Path],
    output_directory: str | Path,
    filters: Mapping[str, Any],
    include_leaderboard: bool = False,
) -> list[RunSummary]:
    root = parse_path(output_directory, "out")
    for name, value in filters.items():
        values = value if isinstance(value, list | tuple) else [value]
        if not values or not all(str(item).strip() for item in values):
            raise InputError(f"The filter {name} must not be empty, got {value!r}")
    if not paths and all(value is None for value in filters.values()):
        raise InputError(f"Pass run paths or a filter. To remove all runs, pass {root}.")
    matches = [s for s in find_run_summaries(paths or [root], filters) if s.state != "running"]
    summaries = [s for s in matches if include_leaderboard or not _is_leaderboard_result(s)]
    if result_count := len(matches) - len(summaries):
        message = (
            f"Leaderboard results are kept ({result_count:,} found). "
            "Pass --include-leaderboard to remove them."
        )
        if not summaries:
            raise InputError(message)
        logger.warning(message)
    return summaries


def remove_run_files(summary: RunSummary) -> None:
    """Remove `summary.managed_files`. Files that a user added are kept, with their directories."""
    directory = Path(summary.path)
    # Remove the record last, so that an interrupted removal can be repeated.
    record_names = (layout.RECORD_FILE, layout.PENDING_RECORD_FILE)
    for path in sorted(summary.managed_files, key=lambda path: path.name in record_names):
        path.unlink(missing_ok=True)
    for parent, _, _ in os.walk(directory, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()
    if summary.fold is not None and directory.name == f"fold{summary.fold}":
        with suppress(OSError):
            directory.parent.rmdir()


def _to_frame(summaries: Sequence[RunSummary]) -> "DataFrame":
    import pandas

    columns = list(RunSummary("", "").to_json())
    return pandas.DataFrame([summary.to_json() for summary in summaries], columns=columns)


def remove_runs(
    paths: RunPaths = (),
    *,
    out: str | Path = "runs",
    yes: bool = False,
    include_leaderboard: bool = False,
    **filters: Unpack[RunFilters],
) -> "DataFrame":
    """Remove the matching runs, except running ones. Files that a user added are kept.

    Args:
        paths: One or more runs, or directories to search recursively.
        out: The directory to search if `paths` is empty.
        yes: Remove the runs. If false, only list them.
        include_leaderboard: Also remove leaderboard results, which are kept by default.
        **filters: The filters of `list_runs`.

    Returns:
        The matching runs, with the columns of `list_runs`.

    Raises:
        InputError: Neither `paths` nor a filter is given, one of them is empty or invalid, or
            only leaderboard results match.
    """
    summaries = select_runs_to_remove(list_paths(paths), out, filters, include_leaderboard)
    for summary in summaries if yes else ():
        remove_run_files(summary)
    return _to_frame(summaries)
