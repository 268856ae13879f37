"""Summaries of long error lists, grouped by message template."""

import re
from collections.abc import Iterable

from harness.readers.tables.cells import truncate_text

_MAX_UNGROUPED_ERRORS = 20
_MAX_EXAMPLES_PER_GROUP = 3
_MAX_ERROR_GROUPS = 15
MAX_ERROR_LENGTH = 500
# The variable parts of a message: quoted text, paths and numbers.
_VARIABLE_TEXT_PATTERN = re.compile(
    r"""'[^']*'|"[^"]*"|\S*[/\\]\S*|\S+\.[A-Za-z]\w+\S*|(?<![\w])-?\d[\d.,e+-]*"""
)


def get_error_template(message: str) -> str:
    return _VARIABLE_TEXT_PATTERN.sub("", message)


def summarize_errors(errors: Iterable[tuple[str, str]]) -> list[str]:
    """Format (location, message) pairs as lines. Above 20, give examples and a count per template."""
    lines: list[str] = []
    by_template: dict[str, list[str]] = {}
    for location, message in errors:
        message = truncate_text(message, MAX_ERROR_LENGTH)
        lines.append(f"{location}: {message}" if location else message)
        by_template.setdefault(get_error_template(message), []).append(lines[-1])
    if len(lines) <= _MAX_UNGROUPED_ERRORS:
        return lines
    lines, groups = [], sorted(by_template.values(), key=len, reverse=True)
    for group in groups[:_MAX_ERROR_GROUPS]:
        lines += group[:_MAX_EXAMPLES_PER_GROUP]
        if len(group) > _MAX_EXAMPLES_PER_GROUP:
            lines.append(f"  ... {len(group):,} errors of this type in total")
    if omitted := groups[_MAX_ERROR_GROUPS:]:
        lines.append(
            f"... and {sum(map(len, omitted)):,} more errors of {len(omitted):,} other types"
        )
    return lines
