"""`bench predict`, `bench featurize` and `bench score`."""

import contextlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import click

import harness
from harness.cli import options
from harness.utils.logging import logger


def _contains_runs(argument: str) -> bool:
    from harness.runs.run_directory import find_runs

    # Path.is_dir raises an error for a formula that exceeds the file name length limit.
    return os.path.isdir(argument) and bool(find_runs(Path(argument)))  # noqa: PTH112


def _split_runs_and_inputs(arguments: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    count = 1 + len(list(itertools.takewhile(_contains_runs, arguments[1:])))
    if count == len(arguments):
        raise click.UsageError(
            "Missing INPUT after the runs: pass a file, a directory or a formula"
        )
    return arguments[:count], arguments[count:]


@click.command(cls=options.StrictCommand)
@click.argument("arguments", nargs=-1, required=True, metavar="RUN... INPUT...")
@click.option(
    "--at",
    multiple=True,
    callback=options.parse_lists,
    metavar="NAME=V1,V2",
    help="Values of a condition, for inputs that lack it. A unit, as in 27°C, is converted.",
)
@click.option("--nearest", is_flag=True, help="Report each row's nearest training row.")
@options.table_column_options
@options.skip_bad_rows_option
@options.device_option
@options.plugins_option
def predict(
    arguments: tuple[str, ...], device: str, plugins: tuple[Path, ...], **settings: Any
) -> None:
    """Predict with a run's model, as CSV. Several seeds or folds form an ensemble.

    An INPUT is a structure file, a directory of them, a table or a formula. The columns lower and
    upper hold a 90% interval, and flags lists how a row differs from the training rows.
    """
    runs, inputs = _split_runs_and_inputs(arguments)
    with contextlib.redirect_stdout(sys.stderr):
        predictor = harness.load_model(runs, device=device, plugins=plugins)
        results = predictor.results(inputs, **settings)
    for message in results.get_warnings():
        logger.warning(f"Warning: {message}")
    sys.stdout.writelines(results.iter_csv_blocks())


@click.command(cls=options.StrictCommand)
@click.option("--featurizer", default="ward", show_default=True)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@options.table_column_options
@options.plugins_option
def featurize(featurizer: str, inputs: tuple[str, ...], **settings: Any) -> None:
    """Compute descriptors, as CSV.

    An INPUT is a structure file, a directory of them, a table or a formula.
    """
    with contextlib.redirect_stdout(sys.stderr):
        results = harness.featurize(featurizer, inputs, **settings)
    sys.stdout.writelines(results.iter_csv_blocks())


@click.command(cls=options.StrictCommand)
@click.option("--task", required=True)
@click.argument("path", type=options.PATH_TYPE, metavar="FILE")
@options.split_option
@options.score_ids_option
@options.plugins_option
@options.data_directory_option
@options.json_option
def score(as_json: bool, **request: Any) -> None:
    """Score external predictions: a table of id and prediction, or Matbench results."""
    from tabulate import tabulate

    from harness.evaluation.ranking_cells import format_score

    result = harness.score(**request)
    if as_json:
        options.print_json(result)
        return
    coverage, deviations = result["coverage"]["test"], result["fold_deviations"]
    row_counts = f"{coverage['used']:,} of {coverage['total']:,} test rows"
    click.echo(f"{result['task']}, {result['split']} split, {row_counts}")
    rows = []
    for name, value in result["metrics"].items():
        if value is not None:
            deviation = f"± {format_score(deviations[name], value)}" if name in deviations else ""
            rows.append((name, format_score(value), deviation))
    click.echo(tabulate(rows, tablefmt="plain", disable_numparse=True))
    for caveat in result["caveats"]:
        click.echo(caveat)
