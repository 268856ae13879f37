"""`bench data`."""

from collections.abc import Iterator
from typing import Any

import click

import harness
from harness.cli import options
from harness.utils.errors import format_truncated_list

_MAX_LISTED_CAUSES = 10


@click.group(cls=options.StrictCommandGroup)
def data() -> None:
    """Fetch, prepare and audit a task's data."""


@data.command()
@click.argument("task")
@options.plugins_option
@options.data_directory_option
def fetch(**request: Any) -> None:
    """Download and verify a task's files, including published predictions."""
    for path in harness.fetch_data(**request):
        click.echo(path)


@data.command()
@click.argument("task")
@click.option("--model", help="Also cache this model's features and element tables.")
@options.split_option
@options.preset_option
@options.set_option
@options.plugins_option
@options.data_directory_option
def prepare(**request: Any) -> None:
    """Parse a task into the cache, which can then be copied to an offline machine."""
    click.echo(harness.prepare_data(**request))


@data.command()
@click.argument("suites", nargs=-1, required=True, type=options.PATH_TYPE, metavar="SUITE...")
@click.option("--out", type=options.PATH_TYPE, default="bench-cache.tar.gz", show_default=True)
@click.option("--features/--no-features", default=True, help="Include the featurizers' outputs.")
@options.data_directory_option
def pack(**request: Any) -> None:
    """Write an archive of everything that an offline machine needs to run the suites."""
    click.echo(harness.pack_suite(**request))


@data.command()
@click.argument("task", required=False)
@options.custom_data_options
@options.split_option
@options.fold_options
@options.plugins_option
@options.data_directory_option
@options.json_option
def audit(as_json: bool, **request: Any) -> None:
    """Report overlap between subsets, coverage, label statistics and the suggested basis."""
    report = harness.audit(**request)
    if as_json:
        options.print_json(report)
    else:
        click.echo("\n\n".join(_iter_audit_paragraphs(report)))


def _format_table(title: str, rows: dict[str, dict[str, Any]]) -> str:
    from tabulate import tabulate

    records = [{title: name, **row} for name, row in rows.items()]
    return tabulate(records, "keys", floatfmt=".4g", intfmt=",")


def _format_skipped_rows(skipped: dict[str, Any]) -> str:
    causes = list(skipped["causes"].items())
    lines = [f"Rows skipped: {skipped['count']:,}. --json lists them. An example of each cause:"]
    lines += [f"{count:>9,}  {cause}" for cause, count in causes[:_MAX_LISTED_CAUSES]]
    if omitted := causes[_MAX_LISTED_CAUSES:]:
        lines.append(f"{sum(count for _, count in omitted):>9,}  of {len(omitted):,} other causes")
    return "\n".join(lines)


def _iter_audit_paragraphs(report: dict[str, Any]) -> Iterator[str]:
    fold = "" if report["fold"] is None else f", fold {report['fold']}"
    yield f"{report['task']}, {report['split']} split{fold}"
    yield from report["remarks"]
    if report["skipped"]["count"]:
        yield _format_skipped_rows(report["skipped"])
    yield _format_table("Coverage", report["coverage"])
    yield _format_table("Labels", report["labels"])
    if report["conditions"]:
        yield _format_table("Conditions", report["conditions"])
    shared = report["shared"]
    counts = {pair: {key: len(ids) for key, ids in shared[pair].items()} for pair in shared}
    yield _format_table("Rows of the second subset duplicated in the first", counts)
    for pair, overlap in shared.items():
        if overlap["ids"]:
            yield f"Ids in both {pair}: {format_truncated_list(list(map(str, overlap['ids'])), 10)}"
    for target, basis in report["bases"].items():
        errors = ", ".join(f"{name} {error:.4g}" for name, error in basis["linear_mae"].items())
        yield (
            f"{target}: the labels suggest the basis {basis['suggested']}; the task declares {basis['declared']}.\n"
            f"Leave-one-out MAE of a linear model with each basis: {errors}.\n"
            "For a row with only a formula, cell means the unreduced formula."
        )
