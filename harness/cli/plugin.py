"""`bench plugin`."""

import shlex
from pathlib import Path
from typing import Any

import click

import harness
from harness.cli import options


@click.group(cls=options.StrictCommandGroup)
def plugin() -> None:
    """Create and check plugins."""


@plugin.command()
@click.argument("name")
@click.option("--out", type=options.PATH_TYPE, default=".", help="The parent directory of NAME.")
@click.option(
    "--kind",
    type=click.Choice(["regression", "classification"]),
    default="regression",
    show_default=True,
)
def new(name: str, out: Path, kind: str) -> None:
    """Write an installable package with a working model and its test."""
    from harness.plugin_tools.scaffold import DEMO_TASKS

    directory = shlex.quote(str(harness.new_plugin(name, out, kind).absolute()))
    steps = [
        f"pip install -e {directory}",
        f"bench plugin check {name}",
        f"bench run --model {name} --task {DEMO_TASKS[kind]}",
    ]
    click.echo("\n  ".join([f"Wrote {directory}. Next:", *steps]))


@plugin.command()
@click.argument("model")
@options.preset_option
@options.set_option
@options.device_option
@options.plugins_option
def check(**request: Any) -> None:
    """Check a model's outputs, seeding, saving and invariances, on small built-in data."""
    findings = harness.check_model(**request)
    for finding in findings:
        click.echo(finding)
    if failed := [finding for finding in findings if finding.status == "FAILED"]:
        raise harness.RunError(f"{len(failed)} of {len(findings)} checks failed")
