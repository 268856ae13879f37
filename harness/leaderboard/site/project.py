"""Resolving the project URL that the site links to."""

import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from harness.utils.errors import InputError

# Matches scheme://[credentials@]host[:port]/path, and git's scp-like [user@]host:path.
_GIT_REMOTE_PATTERN = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://)?(?:[^/]*@)?(?P<host>[\w-]+(?:\.[\w-]+)+)"
    r"(?(scheme)(?P<port>:\d+)?/|:)(?P<path>[\w./~-]+?)(?:\.git)?/?"
)


def to_web_url(remote: str) -> str:
    """Convert a git remote to a web URL without credentials. Return "" for a local path."""
    if not (match := _GIT_REMOTE_PATTERN.fullmatch(remote)):
        return ""
    is_web = (match["scheme"] or "").startswith("http")
    origin = f"{match['scheme']}://{match['host']}{match['port'] or ''}"
    return f"{origin if is_web else 'https://' + match['host']}/{match['path'].lstrip('/')}"


def resolve_project_url(project_url: str | None, leaderboard_directory: Path) -> str:
    """Return `project_url` unless it is None, else the URL of the `origin` remote, else ""."""
    if project_url is not None:
        if project_url and urlsplit(project_url).scheme not in ("http", "https"):
            raise InputError(
                f"--project-url must start with https:// or http://, got {project_url!r}"
            )
        return project_url
    directory = leaderboard_directory.resolve()
    directory = next(path for path in (directory, *directory.parents) if path.is_dir())
    command = ["git", "config", "--get", "remote.origin.url"]
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        return to_web_url(process.stdout.strip())
    except OSError:  # git is not installed
        return ""
