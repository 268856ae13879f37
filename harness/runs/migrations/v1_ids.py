"""Map stored row ids to current ones. Format 1 numbered repeated formulas in label order."""

from pathlib import Path

from harness.data.custom.format1_ids import map_format1_ids
from harness.data.custom.task import read_task_file
from harness.runs.migrations.v2_tables import Format2Rows
from harness.runs.run_directory import IDS_FILE, Run


def get_id_mapping(run: Run, working_directory: Path = Path()) -> dict[str, str]:
    """Return the current id of each stored id that has changed."""
    origin = run.record.origin.resolve_paths(working_directory)
    if run.record.format > 1 or not origin.has_files or "#" not in run.read_verified_text(IDS_FILE):
        return {}
    return map_format1_ids(Format2Rows(origin.own or read_task_file(Path(origin.task or ""))))


def get_migrated_ids(run: Run, id_mapping: dict[str, str] | None = None) -> dict[str, list[str]]:
    mapping = get_id_mapping(run) if id_mapping is None else id_mapping
    if not mapping:
        return run.ids()
    return {subset: [mapping.get(name, name) for name in ids] for subset, ids in run.ids().items()}
