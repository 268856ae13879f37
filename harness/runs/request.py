"""Parse a caller's arguments into plans."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from harness.data.custom.config import CustomDataArguments, CustomDatasetConfig
from harness.data.dataset import Dataset
from harness.data.splitting.folds import Split, resolve_split_name
from harness.readers.tables.dataframes import is_dataframe, save_dataframe
from harness.registry.manager import Plugin, Registry
from harness.registry.specs import ModelSpec, TaskSpec
from harness.runs.executor import ExecutionOptions
from harness.runs.plan import Plan
from harness.runs.run_directory import Run
from harness.runs.spec import MAX_SEED, RunSpec, TaskSource
from harness.utils import settings
from harness.utils.errors import InputError
from harness.utils.paths import parse_path
from harness.utils.validation import validate_config

TaskLike = str | Path | TaskSpec


class RequestArguments(CustomDataArguments, total=False):
    """The keyword arguments of `harness.run` that `harness.tune` also accepts."""

    split: str | None
    folds: int | None
    fold: int | None
    fit_all: bool
    preset: str
    options: Mapping[str, Any] | None
    seeds: Iterable[int]
    partial: bool
    ids_from: str | Path | None
    init_from: str | Path | Run | None
    plugins: Sequence[Plugin]
    device: str
    out: str | Path
    force: bool


class RunArguments(RequestArguments, total=False):
    """All keyword arguments of `harness.run`."""

    after_trials: int
    evaluate: Literal["test", "val"]
    score: bool
    tensorboard: bool


class Request:
    """The parsed arguments of one call, from which each of its models is planned."""

    def __init__(self, task: TaskLike | None, **arguments: Unpack[RunArguments]) -> None:
        values: dict[str, Any] = dict(arguments)

        def extract_keys(*keys: str) -> dict[str, Any]:
            return {key: values.pop(key) for key in keys if key in values}

        self.seeds, self.fold = validate_seeds(values.pop("seeds", [0])), values.pop("fold", None)
        self.plugins = add_inline_specs(values.pop("plugins", ()), task)
        execution = extract_keys("device", "score", "force", "tensorboard")
        output_directory = parse_path(values.pop("out", "runs"), "out")
        self.execution_options = ExecutionOptions(output_directory, **execution)
        folds, fit_all = values.pop("folds", None), values.pop("fit_all", False)
        self._fields = extract_keys("preset", "partial", "after_trials") | {
            "split": resolve_split_name(values.pop("split", None), folds, fit_all),
            "options": dict(values.pop("options", None) or {}),
            "eval": values.pop("evaluate", "test"),
            "plugins": [str(plugin) for plugin in self.plugins if isinstance(plugin, str | Path)],
        }
        for key, run in extract_keys("ids_from", "init_from").items():
            self._fields[key] = run and str(run.path if isinstance(run, Run) else run)
        self.task_source = build_task_source(
            task, values, self.execution_options.output_directory / "_data"
        )

    def create_plan(self, model: str | ModelSpec, **spec_fields: Any) -> Plan:
        """Resolve the request for `model`; `spec_fields` override fields of its `RunSpec`."""
        name = model.name if isinstance(model, ModelSpec) else model
        fields = {**self._fields, "model": name, "origin": self.task_source, **spec_fields}
        specs = [p for p in add_inline_specs(self.plugins, model) if not isinstance(p, str | Path)]
        return Plan(validate_config(RunSpec, fields, "The run"), specs)


def build_task_source(
    task: TaskLike | None, custom_data: Mapping[str, Any], frame_directory: Path
) -> TaskSource:
    """Validate the source of a task, and store any DataFrame as a file in `frame_directory`."""
    values = dict(custom_data)
    for key in ("data", "test_data"):
        if (tables := values.get(key)) is not None:
            tables = tables if isinstance(tables, list | tuple) else [tables]
            values[key] = [
                str(save_dataframe(t, frame_directory) if is_dataframe(t) else t) for t in tables
            ]
    values = {k: v for k, v in values.items() if v is not False and v not in (None, (), [])}
    if task is None and "data" not in values:
        raise InputError("Either --task, or --data with --target, is required")
    if task is None:
        return TaskSource(own=validate_config(CustomDatasetConfig, values, "Custom data"))
    if unknown := values.keys() - CustomDatasetConfig.model_fields.keys():
        raise InputError(f"Unknown argument {min(unknown)!r}")
    if "data" in values:
        raise InputError("--task and --data are mutually exclusive")
    if flags := " and ".join(f"--{key.replace('_', '-')}" for key in values):
        raise InputError(
            f"{flags} can only be used with --data. With --task, the task defines these settings."
        )
    return TaskSource(task=task.name if isinstance(task, TaskSpec) else str(task))


def add_inline_specs(plugins: Sequence[Plugin], *candidates: object) -> list[Plugin]:
    """Return `plugins` extended with the `candidates` that are model or task specs."""
    return [*plugins, *(item for item in candidates if isinstance(item, ModelSpec | TaskSpec))]


def find_task(
    task: TaskLike | None, plugins: Sequence[Plugin] = (), **custom_data: Any
) -> TaskSpec:
    source = build_task_source(task, custom_data, settings.get_cache_directory() / "frames")
    return source.load_task(Registry(add_inline_specs(plugins, task)))


def find_split(
    task: TaskLike | None, name: str | None, plugins: Sequence[Plugin] = (), **custom_data: Any
) -> Split:
    """Load the task, and resolve the split `name` as a run would."""
    source = build_task_source(task, custom_data, settings.get_cache_directory() / "frames")
    dataset = Dataset(source.load_task(Registry(add_inline_specs(plugins, task))))
    return source.resolve_split(dataset, name)


def validate_seeds(requested_seeds: Iterable[int]) -> list[int]:
    seeds = list(requested_seeds)
    if not seeds or len(set(seeds)) < len(seeds) or min(seeds) < 0 or max(seeds) > MAX_SEED:
        raise InputError(f"--seeds must be distinct integers from 0 to {MAX_SEED}, got {seeds}")
    return seeds
