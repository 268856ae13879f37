"""`bench export`."""

from pathlib import Path
from typing import Any

import click

import harness
from harness.cli import options


@click.command(cls=options.StrictCommand)
@click.argument("runs", nargs=-1, required=True, type=options.PATH_TYPE, metavar="RUN...")
@click.option("--format", "format_name", type=click.Choice(["jarvis", "matbench"]), required=True)
@click.option(
    "--out",
    type=options.PATH_TYPE,
    help="The output directory. [default: matharness_MODEL, or matbench_v0.1_MODEL]",
)
@click.option("--team", default="", help="The team name in the submission's metadata.")
@click.option("--email", default="", help="The contact address in the submission's metadata.")
@click.option("--url", default="", help="The URL of the model's source code.")
@options.plugins_option
@options.data_directory_option
def export(runs: tuple[Path, ...], **request: Any) -> None:
    """Write runs as a submission to the JARVIS-Leaderboard or to Matbench.

    For jarvis, RUN is one run. For matbench, each RUN is the directory of one task's folds.
    """
    click.echo(harness.export(runs, **request))
