"""One-line summaries of errors that must not abort the remaining runs or trials."""

from harness.utils.errors import InputError, RunError

_MAX_MESSAGE_LENGTH = 300


def describe_failure(error: Exception) -> str:
    name = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    text = " ".join(f"{name}{error}".split())
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:_MAX_MESSAGE_LENGTH]} ..."
