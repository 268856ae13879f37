"""`bench report`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click

import harness
from harness.cli import options


@click.command(cls=options.StrictCommand)
@click.argument("runs", nargs=-1, required=True, type=options.PATH_TYPE, metavar="RUN...")
@click.option(
    "--out", type=options.PATH_TYPE, required=True, metavar="DIR", help="The output directory."
)
@click.option(
    "--explain",
    type=click.Choice(["best", "all", "none"]),
    default="best",
    show_default=True,
    help="The models to analyze by permutation importance and by retraining on fewer rows.",
)
@click.option("--published", is_flag=True, help="Include published results in the table.")
@options.device_option
@options.plugins_option
@options.data_directory_option
def report(out: Path, **request: Any) -> None:
    """Write a table, figures, analyses and BibTeX for a paper. RUN may be a directory of runs."""
    with contextlib.redirect_stdout(sys.stderr):  # reserve stdout for results
        harness.write_report(out=out, **request)
    click.echo((out / "table.md").read_text(encoding="utf-8"))
    click.echo(f"The full report is in {out / 'report.md'} and {out / 'report.tex'}")
