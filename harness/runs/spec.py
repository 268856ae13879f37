"""The JSON-serializable specification of a run."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from harness.data.custom.config import CustomDatasetConfig
from harness.data.custom.task import (
    TaskFile,
    build_custom_task,
    load_task_from_toml,
    read_task_file,
)
from harness.data.dataset import Dataset
from harness.data.splitting.constraints import create_split
from harness.data.splitting.folds import Split, override_split_name
from harness.models.model import DEFAULT_PRESET
from harness.registry.manager import Registry
from harness.registry.specs import TaskSpec
from harness.utils.validation import FrozenConfig

MAX_SEED = 2**31 - 1

_FILE_KEYS = ("data", "test_data")
_task_cache: ContextVar[dict[str, TaskSpec]] = ContextVar("task_cache")


@contextmanager
def cache_custom_task() -> Iterator[None]:
    """Cache the last custom task in this context, so that models and summaries parse it once."""
    token = _task_cache.set(_task_cache.get({}))
    try:
        yield
    finally:
        _task_cache.reset(token)


class TaskSource(FrozenConfig):
    """The source of a task: a registered name, a task file, or custom data."""

    task: str | None = None
    own: CustomDatasetConfig | None = None

    @property
    def has_files(self) -> bool:
        return self.task is None or self.task.lower().endswith(".toml")

    def resolve_paths(self, base_directory: Path, relative_to: Path | None = None) -> Self:
        """Resolve paths against `base_directory`, as absolute paths or relative to `relative_to`."""

        def resolve_path(text: str) -> str:
            # A symbolic link keeps its file name, which determines the format and the task name.
            path = base_directory / text
            path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
            return os.path.relpath(path, relative_to.resolve()) if relative_to else str(path)

        if self.own is None:
            return type(self)(task=resolve_path(self.task or "")) if self.has_files else self
        files = {key: tuple(map(resolve_path, getattr(self.own, key))) for key in _FILE_KEYS}
        return type(self)(own=self.own.model_copy(update=files))

    def has_files_in(self, working_directory: Path) -> bool:
        first = self.own.data[0] if self.own else self.task or ""
        return not self.has_files or (working_directory / first).exists()

    def load_task(self, registry: Registry) -> TaskSpec:
        if not self.has_files:
            return registry.get_task(self.task or "")
        cache, key = _task_cache.get({}), self.resolve_paths(Path()).model_dump_json()
        if key not in cache:
            cache.clear()
            path = Path(self.task or "")
            cache[key] = build_custom_task(self.own) if self.own else load_task_from_toml(path)
        return cache[key]

    def read_config(self) -> CustomDatasetConfig | None:
        """Return the settings of custom data or a task file, or None for a registered task."""
        return self.own or (read_task_file(Path(self.task or "")) if self.has_files else None)

    def resolve_split(self, dataset: Dataset, requested_name: str | None) -> Split:
        """Combine the requested split with this source's constraints, or raise `InputError`."""
        config = self.read_config()
        default_name = config.split_name if isinstance(config, TaskFile) else None
        name = override_split_name(default_name, requested_name) or dataset.task.splits[0]
        return create_split(dataset, name, config)

    def to_cli_arguments(self) -> list[str]:
        if self.own is None:
            return ["--task", self.task or ""]
        arguments = []
        for key, value in self.own.model_dump(exclude_defaults=True).items():
            if isinstance(value, dict):
                arguments += [f"--{key}", json.dumps(value)] if value else []
                continue
            flag = f"--{key.replace('_', '-')}"
            for item in value if isinstance(value, tuple) else [value]:
                arguments += [flag] if item is True else [flag, str(item)]
        return arguments


class SearchConfig(FrozenConfig):
    """A hyperparameter search, which each fold runs on its training rows."""

    trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None  # the total over all folds
    grid: dict[str, list[Any]] = {}  # replaces the model's search space

    def to_cli_flags(self) -> list[tuple[str, Any]]:
        axes = (f"{key}={json.dumps(values)[1:-1]}" for key, values in self.grid.items())
        return [("trials", self.trials), ("minutes", self.minutes), *(("grid", a) for a in axes)]


class SearchResult(FrozenConfig):
    """The options that one fold's search selected, and its trial count."""

    options: dict[str, Any]
    trials: int


class RunSpec(FrozenConfig):
    """The request for one model, common to all of its seeds and folds."""

    model: str
    origin: TaskSource
    split: str | None = None  # None selects the task's first split
    preset: str = DEFAULT_PRESET
    options: dict[str, Any] = {}  # overrides of the preset
    partial: bool = False
    ids_from: str | None = None  # a run, or a directory of folds, whose rows to use
    eval: Literal["test", "val"] = "test"
    plugins: tuple[str, ...] = ()  # file paths
    init_from: str | None = None  # a run whose weights initialize the model
    after_trials: NonNegativeInt = 0  # the number of trials that selected `options`
    search: SearchConfig | None = None

    def format_command(self, seeds: Sequence[int], fold: int | None = None) -> str:
        """Format the command line that requests this spec for `seeds`, on `fold` or on all folds."""
        flags = [
            ("split", self.split),
            ("preset", self.preset),
            *(("set", assignment) for assignment in format_option_assignments(self.options)),
            ("after-trials", self.after_trials or None),
            *(self.search.to_cli_flags() if self.search else ()),
            ("init-from", self.init_from),
            *(("plugin", plugin) for plugin in self.plugins),
            ("seeds", ",".join(map(str, seeds))),
            ("fold", fold),
            ("eval", "val" if self.eval == "val" else None),
            ("ids-from", self.ids_from),
        ]
        arguments = ["bench", "tune" if self.search else "run", "--model", self.model]
        arguments += self.origin.to_cli_arguments()
        for flag, value in flags:
            arguments += [] if value is None else [f"--{flag}", str(value)]
        return shlex.join([*arguments, "--partial"] if self.partial else arguments)


def format_seed_and_fold(seed: int, fold: int | None) -> str:
    return f"seed {seed}" + ("" if fold is None else f", fold {fold}")


def format_option_assignments(options: Mapping[str, Any]) -> list[str]:
    """Format `options` as the KEY=VALUE arguments of `--set`."""
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, default=repr)}"
        for key, value in sorted(options.items())
    ]
