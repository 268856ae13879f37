"""`bench leaderboard changes`: the differences between two versions of leaderboard.json."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from harness.evaluation.ranking_cells import format_score
from harness.rendering.markdown import escape_markdown, format_markdown_table
from harness.utils import storage
from harness.utils.errors import InputError

_ROW_KEY_FIELDS = ("model", "preset", "options", "version")

LeaderboardJsonRow = dict[str, Any]  # one row of leaderboard.json


def _read_leaderboard_rows(path: Path) -> dict[tuple[str, ...], LeaderboardJsonRow]:
    with storage.wrap_read_errors(path):
        rows = json.loads(storage.read_text(path))
    keys = {"task", "split", "test_set", "test_rows", "rank", "ranked_by", "model"}
    if not isinstance(rows, list) or not all(isinstance(r, dict) and keys <= {*r} for r in rows):
        raise InputError(
            f"{path} is not a leaderboard.json: expected a list of rows with {sorted(keys)}"
        )
    return {(r["test_set"], *(r.get(name, "") for name in _ROW_KEY_FIELDS)): r for r in rows}


def _format_score_and_rank(row: LeaderboardJsonRow | None) -> str:
    if row is None:
        return ""
    score = row.get(row["ranked_by"])
    text = "no score" if score is None else format_score(score)
    return f"{text} ({'rank ' + str(row['rank']) if row['rank'] else 'not ranked'})"


def _describe_change(old_row: LeaderboardJsonRow | None, new_row: LeaderboardJsonRow | None) -> str:
    if old_row is None or new_row is None:
        return "new" if old_row is None else "removed"
    if old_row.get(old_row["ranked_by"]) != new_row.get(new_row["ranked_by"]):
        return "new score"
    if old_row["rank"] == new_row["rank"]:
        return ""
    return "up" if (new_row["rank"] or 0) < (old_row["rank"] or 0) else "down"


def board_changes(earlier: str | Path, *, board: str | Path = "leaderboard") -> str:
    """List the leaderboard rows that were added, removed, or changed in score or rank.

    Args:
        earlier: The path of the previous `leaderboard.json`.
        board: The leaderboard directory that contains the current `leaderboard.json`.

    Returns:
        Markdown, with one table for each ranking that changed.

    Raises:
        InputError: Either file is unreadable or is not a `leaderboard.json`.
    """
    before = _read_leaderboard_rows(Path(earlier))
    after = _read_leaderboard_rows(Path(board) / "leaderboard.json")
    tables = defaultdict(list)
    for key in dict.fromkeys([*after, *before]):
        old, new = before.get(key), after.get(key)
        if (change := _describe_change(old, new)) and (row := new or old):
            title = f"{row['task']}, {row['split']} split, {row['test_rows']:,} test ids"
            tables[key[0], f"{title}, by {row['ranked_by']}"].append(
                {
                    "Model": " ".join(filter(None, key[1:4])),
                    "Change": change,
                    "Before": _format_score_and_rank(old),
                    "Now": _format_score_and_rank(new),
                }
            )
    for rows in tables.values():  # rows whose rank alone changed come last
        rows.sort(key=lambda row: row["Change"] in ("up", "down"))
    parts = [
        f"### {escape_markdown(title)}\n\n{format_markdown_table(rows)}"
        for (_, title), rows in tables.items()
    ]
    return "\n\n".join(["## What moved on the leaderboard", *(parts or ["Nothing."])])
