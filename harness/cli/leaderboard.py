"""`bench leaderboard` and `bench compare`."""

import dataclasses
from typing import Any

import click

import harness
from harness.cli import options
from harness.cli.options import PATH_TYPE

_leaderboard_option = click.option(
    "--board",
    type=PATH_TYPE,
    default="leaderboard",
    show_default=True,
    help="The leaderboard directory.",
)


@click.group(cls=options.StrictCommandGroup)
def leaderboard() -> None:
    """Collect results, and build the leaderboard's tables and site."""


@leaderboard.command()
@click.argument("runs", nargs=-1, required=True, type=PATH_TYPE, metavar="RUN...")
@_leaderboard_option
@options.plugins_option
@options.data_directory_option
def add(**request: Any) -> None:
    """Verify runs, or directories of runs, and copy them without models to the leaderboard."""
    for path in harness.add_results(**request):
        click.echo(path)


@leaderboard.command()
@_leaderboard_option
@click.option("--results", type=PATH_TYPE, help="A directory of runs. [default: BOARD/results]")
@click.option("--readme", type=PATH_TYPE, help="A Markdown file whose summary table to update.")
@click.option("--docs", type=PATH_TYPE, help="A directory of Markdown pages to update.")
@click.option(
    "--project-url", metavar="URL", help="The site's project link. [default: the git remote]"
)
@click.option("--check", is_flag=True, help="Write nothing, and fail if the tables are stale.")
@options.plugins_option
@options.data_directory_option
def build(**request: Any) -> None:
    """Rescore every result, and write the tables and the site."""
    written = harness.build_leaderboard(**request)
    click.echo("The tables are up to date." if request["check"] else "\n".join(map(str, written)))


@leaderboard.command()
@click.argument("runs", nargs=-1, type=PATH_TYPE, metavar="[RUN]...")
@click.option("--published", metavar="NAME", help="A published model to score instead of runs.")
@options.score_ids_option
@options.plugins_option
@options.data_directory_option
@options.json_option
def rescore(as_json: bool, **request: Any) -> None:
    """Score an entry's stored predictions as the leaderboard does, averaged over seeds and folds."""
    from harness.evaluation.rescoring import format_rescore_result

    result = harness.rescore(**request)
    if as_json:
        options.print_json(result)
    else:
        click.echo(format_rescore_result(result))


@leaderboard.command()
@click.argument("earlier", type=PATH_TYPE)
@_leaderboard_option
def changes(**request: Any) -> None:
    """List the rows added, removed or changed since an EARLIER leaderboard.json, as Markdown."""
    click.echo(harness.board_changes(**request))


@click.command(cls=options.StrictCommand)
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--task", help="Required if neither entry is a run.")
@options.split_option
@click.option("--metric", help="[default: the leaderboard's ranking metric]")
@click.option(
    "--results",
    type=PATH_TYPE,
    default="leaderboard/results",
    help="The directory in which to look up model names.",
)
@options.plugins_option
@options.data_directory_option
@options.json_option
def compare(as_json: bool, **request: Any) -> None:
    """Test whether two entries differ, by a paired bootstrap.

    An entry is a run, a directory with one run per seed, a file of predictions, or the name of a
    published model or of a model on the leaderboard.
    """
    comparison = harness.compare(**request)
    if as_json:
        options.print_json(dataclasses.asdict(comparison))
    else:
        click.echo(comparison)
