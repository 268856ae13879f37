"""User-facing exceptions: `InputError` (exit code 2) and `RunError` (exit code 1)."""

import difflib
from collections.abc import Iterable, Sequence

MAX_LISTED_ERRORS = 200


class InputError(ValueError):
    """An argument or input file is invalid. The message names it and the reason."""


class RunError(RuntimeError):
    """A run, download or check failed although its input was valid."""


def format_error_list(title: str, errors: Sequence[str]) -> str:
    lines = [f"  {error}" for error in errors[:MAX_LISTED_ERRORS]]
    if len(errors) > len(lines):
        lines.append(f"  ... and {len(errors) - len(lines):,} more")
    return "\n".join([f"{title}:", *lines])


def raise_for_errors(errors: Sequence[str]) -> None:
    if len(errors) == 1:
        raise InputError(errors[0])
    if errors:
        raise InputError(format_error_list(f"{len(errors):,} errors", errors))


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    choices = sorted(valid_names)
    close_matches = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return InputError(f"Unknown {category} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    return ", ".join(names[:max_count]) + (", ..." if len(names) > max_count else "")
