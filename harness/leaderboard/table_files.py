"""The table files of a leaderboard directory, and the recognition of those without a manifest."""

import json
import re
from pathlib import Path

from harness.utils import csv_io
from harness.utils.managed_directory import ManagedDirectory

_MANIFEST_NAME = ".matharness-tables.json"
_CSV_NAME, _JSON_NAME = "leaderboard.csv", "leaderboard.json"

# The layout of each generated table, in every release.
_TABLE_PATTERNS = {
    "leaderboard.md": r"# Leaderboard\n\nMade by `bench leaderboard build`\..*\n"
    r"(\n(\|.*\n)+\n[^#|\n].*\n)?(\n## .+\n\n(\|.*\n)+(\n[^#|\n].*\n)?)+",
    "leaderboard.tex": r"% Needs \\usepackage\{booktabs,graphicx\}\.\n"
    r"(\n\\begin\{table\}\n([^%\n].*\n)+?\\end\{table\}\n)+",
    _CSV_NAME: r"task,split,test_set,test_rows,test_rows_in_split,.*\n(.+\n)+",
    _JSON_NAME: r'\[\n(\{"task": .*, "test_rows_in_split": .*\},?\n)+\]\n',
}


def _join_list(value: object) -> object:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _is_csv_consistent(csv_text: str, json_text: str) -> bool:
    try:
        rows = json.loads(json_text)
    except ValueError:
        return False
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells = ([_join_list(row.get(name)) for name in header] for row in rows)
    return csv_io.to_csv(header, cells) == csv_text


def _find_generated_tables(leaderboard_directory: Path) -> list[str]:
    """Name the tables with the generated layout. The CSV must also agree with the JSON."""
    texts = {}
    for name, pattern in _TABLE_PATTERNS.items():
        if (path := leaderboard_directory / name).is_file():
            text = path.read_text(encoding="utf-8", errors="replace")
            if re.fullmatch(pattern, text):
                texts[name] = text
    has_both = _CSV_NAME in texts and _JSON_NAME in texts
    if has_both and not _is_csv_consistent(texts[_CSV_NAME], texts[_JSON_NAME]):
        del texts[_CSV_NAME], texts[_JSON_NAME]
    return list(texts)


def open_table_directory(leaderboard_directory: Path) -> ManagedDirectory:
    """Return the directory of the tables. Releases up to 0.3 wrote them without a manifest."""
    has_manifest = (leaderboard_directory / _MANIFEST_NAME).exists()
    adopted_names = [] if has_manifest else _find_generated_tables(leaderboard_directory)
    return ManagedDirectory(leaderboard_directory, _MANIFEST_NAME, "--board", adopted_names)
