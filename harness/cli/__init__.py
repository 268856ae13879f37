"""The `bench` command. Each subcommand is a thin layer over a function that `harness` exports."""

import _thread
import errno
import signal
import sys
import threading
import warnings
from typing import Any

import click

from harness.cli import (
    catalog,
    data,
    export,
    inference,
    leaderboard,
    plugin,
    report,
    run,
    runs,
    tune,
)
from harness.utils.errors import InputError, RunError
from harness.utils.logging import logger


def _log_warning(message: Warning | str, *warning_details: Any) -> None:
    logger.warning(f"Warning: {message}")


def _handle_unraisable_exception(unraisable: Any) -> None:
    """Re-raise a KeyboardInterrupt from a finalizer, which Python would print and ignore."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    timer = threading.Timer(0.01, _thread.interrupt_main)
    timer.daemon = True
    timer.start()


class _BenchGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sys.unraisablehook = _handle_unraisable_exception
        try:
            return self.main(*args, **kwargs)
        except SystemExit:
            # The exit code is final, so ignore SIGINT during interpreter shutdown.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _log_warning  # type: ignore[assignment]
                return super().invoke(ctx)
        except (InputError, RunError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise  # click exits silently on a broken pipe
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if isinstance(error, InputError) else 1  # type: ignore[misc]
            raise failure from error


@click.group(cls=_BenchGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="matharness")
def main() -> None:
    """Train, score and rank machine-learning models of materials."""


for _command in (
    catalog.list_command,
    catalog.info,
    run.run,
    run.sweep,
    tune.tune,
    runs.runs,
    runs.cache,
    inference.predict,
    inference.featurize,
    inference.score,
    leaderboard.leaderboard,
    leaderboard.compare,
    export.export,
    report.report,
    data.data,
    plugin.plugin,
):
    main.add_command(_command)
