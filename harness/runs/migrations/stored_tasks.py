"""Load the task of a stored run with the table rules of the run's format."""

from pathlib import Path

from harness.data.custom.task import build_task_from_rows
from harness.registry.manager import Registry
from harness.registry.specs import TaskSpec
from harness.runs.migrations.v2_tables import Format2Rows
from harness.runs.spec import TaskSource


def uses_format2_rules(task_source: TaskSource, format_version: int) -> bool:
    return format_version <= 2 and task_source.has_files


def load_stored_task(
    task_source: TaskSource, format_version: int, registry: Registry
) -> tuple[TaskSpec, list[str]]:
    """Return the task, and sentences that name the cells which that format misread."""
    config = task_source.read_config() if uses_format2_rules(task_source, format_version) else None
    if config is None:
        return task_source.load_task(registry), []
    rows = Format2Rows(config)
    task = build_task_from_rows(rows, Path(task_source.task or "").stem)
    return task, rows.describe_misread_values()
