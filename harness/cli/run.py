"""`bench run` and `bench sweep`."""

import contextlib
import sys
from typing import Any

import click

import harness
from harness.cli import options
from harness.utils.logging import logger


@click.command(cls=options.StrictCommand)
@click.option("--model", required=True, help="A model name, a list such as A,B,C, or all.")
@options.run_request_options
@click.option(
    "--eval", "evaluate", type=click.Choice(["test", "val"]), default="test", show_default=True,
    help="The subset to score. val is for model selection, and predicts no test row.",
)  # fmt: skip
@click.option(
    "--after-trials", type=click.IntRange(min=0), default=0, metavar="N",
    help="The number of trials that selected these options, shown in result tables.",
)  # fmt: skip
@click.option("--tensorboard", is_flag=True, help="Write learning curves to OUT/_tensorboard.")
@click.option("--no-score", is_flag=True, help="Stop after predicting. Rerun without it to score.")
@click.option("--force", is_flag=True, help="Retrain even if a finished run is reusable.")
@options.json_option
def run(model: str, as_json: bool, no_score: bool, **request: Any) -> None:
    """Train models on every fold of a task, and score them."""
    from harness.evaluation.model_summary import format_multi_model_result
    from harness.evaluation.run_summary import summarize_runs
    from harness.evaluation.run_tables import serialize_runs
    from harness.runs.multi_model import MultiModelResult, is_multi_model, run_multiple_models
    from harness.runs.spec import cache_custom_task

    request["score"] = not no_score
    click.get_current_context().with_resource(cache_custom_task())
    with contextlib.redirect_stdout(sys.stderr):  # reserve stdout for results
        if is_multi_model(model):
            result = run_multiple_models(model, **request)
        else:
            result = MultiModelResult(harness.run(model, **request))
    if as_json:
        options.print_json(serialize_runs(result.runs, request["plugins"]))
        for name, reason in result.incompatible.items():
            logger.warning(f"Not run: {name}: {reason}")
    elif is_multi_model(model):
        click.echo(format_multi_model_result(result, request["plugins"]))
    elif result.runs:
        click.echo(summarize_runs(result.runs, request["plugins"]))
    if result.failed:
        raise harness.RunError(
            f"{', '.join(result.failed)} failed. Rerunning the command reuses the finished runs."
        )


@click.command(cls=options.StrictCommand)
@click.argument("suite", type=options.PATH_TYPE)
@options.executor_option
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    help="Concurrent local runs, which may share a GPU. [default: one per GPU, or one per two cores]",
)
@click.option(
    "--refresh", is_flag=True, help="Also replace leaderboard results whose code has changed."
)
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    help="A time limit. Rerun the command to resume.",
)
@click.option(
    "--no-score", "score", flag_value=False, default=True, help="Stop each run after predicting."
)
@click.option("--dry-run", is_flag=True, help="List the missing runs without starting them.")
@options.output_directory_option
@options.data_directory_option
def sweep(**request: Any) -> None:
    """Execute every missing run of a TOML suite."""
    from tabulate import tabulate

    from harness.evaluation.model_summary import format_multi_model_result
    from harness.runs.multi_model import MultiModelResult

    outcomes = harness.sweep(**request)
    rows = [(outcome.job.describe(), outcome.status, outcome.detail) for outcome in outcomes]
    click.echo(tabulate(rows, ["Run", "Status", ""], disable_numparse=True))
    runs = [harness.Run.open(o.detail) for o in outcomes if o.status in ("done", "skipped")]
    if runs and not request["dry_run"]:
        table = format_multi_model_result(MultiModelResult(runs), outcomes[0].job.spec.plugins)
        click.echo(f"\n{table}")
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        raise harness.RunError(
            f"{len(failed)} of {len(outcomes)} runs failed. Rerun to retry them."
        )
