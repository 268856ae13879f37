"""Options that several commands share."""

import json
import os
from collections import Counter
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from harness.utils.paths import parse_path


class _NonEmptyPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parse_path(value, param.get_error_hint(ctx) if param and ctx else "A path")
        return super().convert(value, param, ctx)


PATH_TYPE = _NonEmptyPath(path_type=Path)


class StrictCommand(click.Command):
    """A command that rejects a repeated single-value option, where click keeps the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        counts = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for flag, count in counts.items():
            if count > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                message = f"{flag.opts[0]} takes one value, but is given {count} times"
                raise click.UsageError(message, ctx)
        return super().parse_args(ctx, args)


class StrictCommandGroup(click.Group):
    command_class = StrictCommand


def _set_data_dir(ctx: click.Context, param: click.Parameter, directory: Path | None) -> None:
    if directory:
        os.environ["BENCH_DATA"] = str(directory)  # so that a sweep's workers inherit it


def _parse_key_value_pairs(pairs: tuple[str, ...]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not separator:
            raise click.BadParameter(f"expected KEY=VALUE, got {pair!r}")
        if key.strip() in texts:
            raise click.BadParameter(f"{key.strip()} is given twice")
        texts[key.strip()] = text
    return texts


def parse_value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def parse_settings(
    ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    return {key: parse_value(text) for key, text in _parse_key_value_pairs(pairs).items()}


def parse_lists(
    ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, list[str]]:
    texts = _parse_key_value_pairs(pairs)
    return {key: [item.strip() for item in text.split(",")] for key, text in texts.items()}


def parse_grid(
    ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, list[Any]]:
    """Parse each list as JSON before splitting it, since a value like [64, 64] contains a comma."""
    grid = {key: parse_value(f"[{text}]") for key, text in _parse_key_value_pairs(pairs).items()}
    return {
        key: grid[key] if isinstance(grid[key], list) else list(map(parse_value, items))
        for key, items in parse_lists(ctx, param, pairs).items()
    }


def _parse_seeds(ctx: click.Context, param: click.Parameter, text: str) -> list[int]:
    try:
        return [int(seed) for seed in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected integers such as 0,1,2, got {text!r}") from None


def compose_decorators(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, wrap: wrap(inner), reversed(decorators), command)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=1))


data_directory_option = click.option(
    "--data-dir",
    type=PATH_TYPE,
    callback=_set_data_dir,
    expose_value=False,
    help="The directory of source files. Overrides BENCH_DATA.",
)
plugins_option = click.option(
    "--plugin", "plugins", type=PATH_TYPE, multiple=True, help="A plugin's Python file. Repeatable."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
split_option = click.option("--split", help="One of the task's splits. [default: the first]")
preset_option = click.option("--preset", default="fast", show_default=True)
set_option = click.option(
    "--set",
    "options",
    multiple=True,
    callback=parse_settings,
    metavar="KEY=VALUE",
    help="Override a model option.",
)
fold_options = compose_decorators(
    click.option("--folds", type=int, metavar="K", help="Use grouped K-fold cross-validation."),
    click.option("--fold", type=int, metavar="N", help="Use only this fold (zero-based)."),
)
table_column_options = compose_decorators(
    click.option(
        "--formula", metavar="COLUMN", help="The column of crystals, if it cannot be inferred."
    ),
    click.option("--id", metavar="COLUMN", help="The column of row ids."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)
skip_bad_rows_option = click.option(
    "--skip-bad-rows", is_flag=True, help="Skip rows that cannot be read."
)
custom_data_options = compose_decorators(
    click.option(
        "--data",
        type=PATH_TYPE,
        multiple=True,
        help="A table, or a directory with id_prop.csv. Repeatable.",
    ),
    click.option(
        "--target", metavar="COLUMN", multiple=True, help="A column to predict. Repeatable."
    ),
    click.option(
        "--kind", metavar="KIND", help="regression or classification. [default: regression]"
    ),
    table_column_options,
    click.option(
        "--inputs",
        metavar="COLUMN",
        multiple=True,
        help="A condition column, such as temperature. Repeatable.",
    ),
    click.option(
        "--group",
        metavar="COLUMN",
        help="Rows with equal values stay in one subset. [default: the composition]",
    ),
    click.option(
        "--test-data",
        type=PATH_TYPE,
        multiple=True,
        help="A table of test rows. Excludes --split, --folds and --fit-all.",
    ),
    click.option(
        "--basis",
        type=click.Choice(["intensive", "cell", "formula-unit"]),
        help="The label's normalization basis. For a formula, cell means the unreduced formula. [default: intensive]",
    ),
    click.option(
        "--transform", type=click.Choice(["log10"]), help="Learn and score the label's logarithm."
    ),
    click.option("--unit", help="The unit of the labels."),
    click.option(
        "--minimum", type=float, help="A physical lower bound on the label, per atom of the basis."
    ),
    click.option("--maximum", type=float, help="The corresponding upper bound."),
    click.option(
        "--targets",
        type=json.loads,
        metavar="JSON",
        help='Settings by column, such as {"gap": {"unit": "eV"}}.',
    ),
    click.option(
        "--censored", type=click.Choice(["bound"]), help="Read a label such as <1E-10 as its bound."
    ),
    skip_bad_rows_option,
)
score_ids_option = click.option(
    "--ids-from", type=PATH_TYPE, metavar="RUN", help="Score only on the test ids of this run."
)
output_directory_option = click.option(
    "--out",
    type=PATH_TYPE,
    default="runs",
    show_default=True,
    help="The parent of the run directories.",
)
executor_option = click.option(
    "--executor", type=click.Choice(["local", "slurm"]), default="local", show_default=True
)
run_request_options = compose_decorators(
    click.option("--task", help="A task's name, or the path of a TOML task spec."),
    custom_data_options,
    split_option,
    fold_options,
    click.option("--fit-all", is_flag=True, help="Train on every row, with no test set."),
    preset_option,
    set_option,
    click.option(
        "--seeds",
        default="0",
        callback=_parse_seeds,
        show_default=True,
        help="Comma-separated seeds.",
    ),
    device_option,
    click.option(
        "--partial", is_flag=True, help="Use only the rows that have the model's input type."
    ),
    click.option(
        "--ids-from", type=PATH_TYPE, metavar="RUN", help="Use exactly the rows of an earlier run."
    ),
    click.option(
        "--init-from", type=PATH_TYPE, metavar="RUN", help="Fine-tune this run's weights."
    ),
    plugins_option,
    output_directory_option,
    data_directory_option,
)
