"""`bench tune`."""

import contextlib
import sys
from typing import Any

import click

from harness.cli import options


@click.command(cls=options.StrictCommand)
@click.option("--model", required=True)
@click.option(
    "--trials", type=click.IntRange(min=1), help="Trials per fold. [default: 30, or the full grid]"
)
@click.option("--minutes", type=float, help="The time limit for starting trials, over all folds.")
@click.option(
    "--grid",
    multiple=True,
    callback=options.parse_grid,
    metavar="KEY=V1,V2",
    help="Values to try, instead of the model's search space. Repeatable.",
)
@options.run_request_options
@options.executor_option
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    help="Concurrent trials. [default: one per core, one on a GPU, or 8 on Slurm]",
)
@click.option(
    "--slurm",
    multiple=True,
    callback=options.parse_settings,
    metavar="KEY=VALUE",
    help="A key of a suite's [slurm] table, such as gpus=1. Repeatable.",
)
@click.option("--force", is_flag=True, help="Restart the search without its earlier trials.")
@options.json_option
def tune(as_json: bool, **request: Any) -> None:
    """Search for a model's options, without using the test rows.

    With a single split, it prints the command for the final run. With folds, each fold searches on
    its training rows, and is then scored with the options that it selected.
    """
    from harness.runs.spec import cache_custom_task
    from harness.tuning.api import search_and_run

    click.get_current_context().with_resource(cache_custom_task())
    with contextlib.redirect_stdout(sys.stderr):  # reserve stdout for results
        result = search_and_run(**request)
    if as_json:
        options.print_json(result.to_json(request["plugins"]))
    else:
        click.echo(result.describe(request["plugins"]))
