"""Suite files, and their expansion into run specs."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from harness.data.splitting.folds import resolve_split_name
from harness.runs.spec import MAX_SEED, RunSpec, TaskSource
from harness.utils.paths import parse_path
from harness.utils.validation import FrozenConfig, read_toml


class RunGroup(FrozenConfig):
    """A `[[runs]]` table. It defines one run per combination of its lists and fold."""

    models: list[str] = Field(min_length=1)
    tasks: list[str] = Field(min_length=1)
    presets: list[str] = ["fast"]
    splits: list[str] = []  # if empty, each task's default split
    folds: int | None = None  # overrides the split's fold count
    seeds: list[Annotated[int, Field(ge=0, le=MAX_SEED)]] = [0]
    options: dict[str, Any] = {}
    partial: bool = False
    eval: Literal["test", "val"] = "test"


class SlurmConfig(FrozenConfig):
    partition: str | None = None
    account: str | None = None
    minutes: int = Field(default=240, gt=0)
    cpus: int = Field(default=4, gt=0)
    gpus: NonNegativeInt = 0
    memory_gb: int = Field(default=16, gt=0)
    at_once: int = Field(default=64, gt=0)
    setup: list[str] = []  # shell lines before each job, such as `module load cuda`
    sbatch: dict[str, str | int | bool] = {}  # additional sbatch options


class Suite(FrozenConfig):
    runs: list[RunGroup] = Field(min_length=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    plugins: list[str] = []
    board: str | None = None  # a leaderboard directory: its runs are skipped, and new ones added
    slurm: SlurmConfig = SlurmConfig()


def read_suite(path: Path) -> Suite:
    """Read a suite file, resolving its paths relative to the directory of `path`."""
    suite = read_toml(Suite, path)

    def resolve_path(name: str) -> str:
        return str(path.parent / name)

    groups = []
    for group in suite.runs:
        tasks = [resolve_path(t) if t.lower().endswith(".toml") else t for t in group.tasks]
        groups.append(group.model_copy(update={"tasks": tasks}))
    plugins = list(map(resolve_path, suite.plugins))
    board = suite.board
    if board is not None:
        board = str(path.parent / parse_path(board, f"{path}: board"))
    return suite.model_copy(update={"runs": groups, "plugins": plugins, "board": board})


def iter_run_specs(suite: Suite) -> Iterator[tuple[RunSpec, list[int]]]:
    """Yield each run spec of `suite` with its seeds. Its folds are known only after planning."""
    for group in suite.runs:
        splits: list[str | None] = [*group.splits] or [None]
        combinations = itertools.product(group.tasks, splits, group.models, group.presets)
        for task, split, model, preset in combinations:
            spec = RunSpec(
                model=model,
                origin=TaskSource(task=task),
                split=resolve_split_name(split, group.folds),
                preset=preset,
                options=group.options,
                partial=group.partial,
                eval=group.eval,
                plugins=tuple(suite.plugins),
            )
            yield spec, group.seeds
