"""Construction of a task from a custom table, specified by CLI flags or a TOML file."""

from dataclasses import replace
from pathlib import Path

from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.rows import CustomRows
from harness.data.splitting.folds import PREDEFINED, resolve_split_name
from harness.readers.structures.reader import get_file_id
from harness.readers.tables.cells import normalize_column_name
from harness.readers.tables.headers import ID_PROP_FILE_NAME
from harness.registry.specs import Source, TaskSpec
from harness.utils.validation import read_toml

_MAX_TARGETS_IN_TASK_NAME = 3


class TaskFile(CustomDatasetConfig):
    """The keys of a TOML task file. Its paths are relative to that file."""

    name: str | None = None
    summary: str = ""
    citation: str = ""
    split: str | None = None
    folds: int | None = None
    fit_all: bool = False

    @property
    def split_name(self) -> str | None:
        return resolve_split_name(self.split, self.folds, self.fit_all)


def read_task_file(path: Path) -> TaskFile:
    """Read a task file, and prefix its relative data paths with the file's directory."""
    config = read_toml(TaskFile, path)
    paths = {
        key: tuple(str(path.parent / name) for name in getattr(config, key))
        for key in ("data", "test_data")
    }
    return config.model_copy(update=paths)


def load_task_from_toml(path: Path) -> TaskSpec:
    return build_task_from_rows(CustomRows(read_task_file(path)), path.stem)


def build_custom_task(config: CustomDatasetConfig, name: str | None = None) -> TaskSpec:
    return build_task_from_rows(CustomRows(config), name)


def build_task_from_rows(rows: CustomRows, default_name: str | None) -> TaskSpec:
    config = rows.config
    task = TaskSpec(
        (isinstance(config, TaskFile) and config.name) or default_name or _derive_task_name(rows),
        Source(lambda paths: rows.to_catalog(), ()),
        Source(lambda paths: rows.to_labels(), ()),
        tuple(column.target for column in rows.label_columns),
        kind=config.kind,
        basis=config.basis,
        bounds=(config.minimum, config.maximum),
        splits=(PREDEFINED if rows.subset_names else "group" if rows.groups else "composition",),
    )
    if not isinstance(config, TaskFile):
        return task
    splits = tuple(dict.fromkeys([config.split_name or task.splits[0], *task.splits]))
    return replace(task, summary=config.summary, citation=config.citation, splits=splits)


def _derive_task_name(rows: CustomRows) -> str:
    """Join the first file's stem, any sheet name and the target names, as in `gaps-gap`."""
    path = rows.tables.tables[0].path
    is_id_prop = path.name.lower() == ID_PROP_FILE_NAME
    source = path.resolve().parent.name if is_id_prop else get_file_id(path)
    targets = [column.target.name for column in rows.label_columns]
    if len(targets) > _MAX_TARGETS_IN_TASK_NAME:
        targets = [targets[0], f"and-{len(targets) - 1}-more"]
    sheet = [normalize_column_name(rows.config.sheet)] if rows.config.sheet else []
    return "-".join([Path(source).stem, *sheet, *targets])
