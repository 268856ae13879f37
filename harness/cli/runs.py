"""`bench runs` and `bench cache`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from harness.cli import options
from harness.utils import settings

_COLUMNS = ("state", "task", "model", "eval", "options", "trials", "score", "size", "path")

_filter_options = options.compose_decorators(
    click.argument("paths", nargs=-1, type=options.PATH_TYPE, metavar="[RUN]..."),
    *(
        click.option(f"--{name}", multiple=True, help="A name or a glob pattern. Repeatable.")
        for name in ("model", "task", "preset", "split")
    ),
    click.option("--eval", type=click.Choice(["test", "val"])),
    click.option("--seed", type=int, multiple=True),
    click.option("--fold", type=int, multiple=True),
    click.option(
        "--state",
        multiple=True,
        help="finished, replaced, unfinished, running, search or damaged. Repeatable.",
    ),
    options.output_directory_option,
    options.json_option,
)


def _format_size(byte_count: int) -> str:
    from rich.filesize import decimal

    return decimal(byte_count)


def _print_table(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> None:
    from tabulate import tabulate

    headers = [name for name in columns if any(row[name] not in (None, "") for row in rows)]
    if rows:
        cells = [[row[name] for name in headers] for row in rows]
        click.echo(tabulate(cells, [name.capitalize() for name in headers], disable_numparse=True))


def _print_runs(summaries: Sequence[Any], footer_template: str, as_json: bool) -> None:
    rows = [summary.to_json() for summary in summaries]
    if as_json:
        options.print_json(rows)
        return
    for row in rows:
        row["score"] = "" if row["score"] is None else f"{row['metric']} {row['score']:.4g}"
        row["score"] += " (pooled)" if row.get("pooled") else ""
        row["size"] = _format_size(row["bytes"])
    _print_table(rows, _COLUMNS)
    count = f"{len(rows):,} {'run' if len(rows) == 1 else 'runs'}"
    size = _format_size(sum(row["bytes"] for row in rows))
    click.echo(footer_template.format(f"{count}, {size}"))


@click.group(cls=options.StrictCommandGroup)
def runs() -> None:
    """List and remove runs."""


@runs.command("list")
@_filter_options
def list_runs(paths: Sequence[Path], out: Path, as_json: bool, **filters: Any) -> None:
    """List runs and searches, with their scores and sizes."""
    from harness.evaluation.run_tables import find_listed_runs

    _print_runs(find_listed_runs(paths or [out] * out.exists(), filters), "{}", as_json)


@runs.command()
@_filter_options
@click.option("--yes", is_flag=True, help="Remove the runs instead of listing them.")
@click.option("--include-leaderboard", is_flag=True, help="Also remove leaderboard results.")
def rm(
    paths: Sequence[Path],
    out: Path,
    as_json: bool,
    yes: bool,
    include_leaderboard: bool,
    **filters: Any,
) -> None:
    """Remove runs, except running ones. Files that you added to a run directory are kept."""
    from harness.runs.management import remove_run_files, select_runs_to_remove

    filters = {name: value or None for name, value in filters.items()}  # click passes () if unset
    summaries = select_runs_to_remove(paths, out, filters, include_leaderboard)
    for summary in summaries if yes else ():
        remove_run_files(summary)
    _print_runs(
        summaries, "Removed {}." if yes else "Would remove {}. Add --yes to do so.", as_json
    )


@click.group(cls=options.StrictCommandGroup)
def cache() -> None:
    """List and clear the cache."""


def _print_cache_namespaces(namespaces: Sequence[Any], action_text: str, as_json: bool) -> None:
    rows = [namespace.to_json() for namespace in namespaces]
    if as_json:
        options.print_json(rows)
        return
    for row in rows:
        row["size"] = _format_size(row["bytes"])
    _print_table(rows, ("group", "files", "size"))
    size = _format_size(sum(row["bytes"] for row in rows))
    click.echo(f"{size} {action_text} {settings.get_cache_directory()}")


@cache.command("list")
@options.json_option
def list_cache(as_json: bool) -> None:
    """List the groups of cached files, with their sizes."""
    from harness.runs.cache_management import list_cache_namespaces

    _print_cache_namespaces(list_cache_namespaces(), "in", as_json)


@cache.command()
@click.argument("groups", nargs=-1, metavar="[GROUP]...")
@options.json_option
def clear(groups: Sequence[str], as_json: bool) -> None:
    """Remove cache groups. The default is every group except downloads."""
    from harness.runs.cache_management import clear_cache_namespaces

    _print_cache_namespaces(clear_cache_namespaces(groups), "removed from", as_json)
