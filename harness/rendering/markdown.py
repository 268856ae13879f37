"""Markdown escaping and tables."""

import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

# An underscore inside a word is already literal.
_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def escape_markdown(text: str) -> str:
    """Return `text` as one line that Markdown renders literally."""
    escaped = _SPECIAL_CHARACTERS.sub(r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_markdown_grid(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """Format cells that are already escaped as a table."""
    return tabulate(body, header, "github", disable_numparse=True)


def format_markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Escape `rows`, which map column names to text, and format them as a table."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    body = [[escape_markdown(row.get(name, "")) for name in names] for row in rows]
    return format_markdown_grid(list(map(escape_markdown, names)), body)
