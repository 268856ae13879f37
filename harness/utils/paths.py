"""Validation of path arguments."""

from pathlib import Path

from harness.utils.errors import InputError


def parse_path(value: str | Path, parameter_name: str) -> Path:
    """Convert `value` to a path. Reject a blank one: `Path("")` is the working directory."""
    if not str(value).strip():
        raise InputError(
            f"{parameter_name} must not be empty, got {str(value)!r}. "
            "Pass a path, or '.' for the working directory."
        )
    return Path(value)
