"""Execute one request for several models, sequentially."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Unpack

from harness.kinds.kind import Kind, TargetSchema, create_kind
from harness.models.model import DEFAULT_PRESET
from harness.registry.manager import Registry
from harness.registry.specs import ModelSpec
from harness.runs.api import execute_request
from harness.runs.failures import describe_failure
from harness.runs.model_config import get_cached_model_config
from harness.runs.request import Request, RunArguments, TaskLike, add_inline_specs
from harness.runs.run_directory import Run
from harness.utils.errors import InputError, RunError, format_error_list, make_unknown_name_error
from harness.utils.logging import logger

ModelSelector = str | Sequence[str | ModelSpec]

ALL_MODELS = "all"


@dataclass
class MultiModelResult:
    runs: list[Run] = field(default_factory=list)
    incompatible: dict[str, str] = field(default_factory=dict)  # model name: reason
    failed: dict[str, str] = field(default_factory=dict)


def is_multi_model(model: str) -> bool:
    return model == ALL_MODELS or "," in model


def _select_models(models: ModelSelector, registry: Registry) -> dict[str, str | ModelSpec]:
    if models == ALL_MODELS:
        return {entry.spec.name: entry.spec.name for entry in registry.list_entries("model")}
    items = filter(None, map(str.strip, models.split(","))) if isinstance(models, str) else models
    selected = {registry.get_model(m if isinstance(m, str) else m.name).name: m for m in items}
    if not selected:
        raise InputError(f"--model requires at least one model name, got {models!r}")
    return selected


def _get_option_names(name: str, registry: Registry, kind: Kind, preset: str) -> set[str]:
    try:
        config = get_cached_model_config(registry, registry.get_model(name), kind, preset, {})
        return set(config.options)
    except Exception:  # the model's run raises the same error, and reports it
        return set()


def run_multiple_models(
    models: ModelSelector, task: TaskLike | None = None, **arguments: Unpack[RunArguments]
) -> MultiModelResult:
    """Run each model with the options that it defines, and continue after a model fails."""
    request = Request(task, **arguments)
    registry = Registry(add_inline_specs(request.plugins, *models))
    kind = create_kind(TargetSchema.from_task(request.task_source.load_task(registry)))
    options, preset = arguments.get("options") or {}, arguments.get("preset", DEFAULT_PRESET)
    selected, result = _select_models(models, registry), MultiModelResult()
    option_names = {
        name: _get_option_names(name, registry, kind, preset) if options else set()
        for name in selected
    }
    if (known := set[str]().union(*option_names.values())) and (unknown := options.keys() - known):
        raise make_unknown_name_error("option of these models", min(unknown), known)
    errors = {}
    for name, model in selected.items():
        try:
            overrides = {key: value for key, value in options.items() if key in option_names[name]}
            result.runs += execute_request(request, model, options=overrides)
        except InputError as error:
            errors[name], result.incompatible[name] = str(error), describe_failure(error)
        except Exception as error:
            is_expected = isinstance(error, RunError | OSError)
            logger.warning(str(error) if is_expected else traceback.format_exc().rstrip())
            result.failed[name] = describe_failure(error)
    if len(errors) == len(selected):
        raise _build_incompatibility_error(errors, registry, kind)
    return result


def _build_incompatibility_error(
    reasons: Mapping[str, str], registry: Registry, kind: Kind
) -> InputError:
    """Merge `reasons`. One that all models of this kind share concerns the request or the data."""
    distinct = {
        r for name, r in reasons.items() if kind.schema.kind in registry.get_model(name).kinds
    }
    if len(distinct) == 1:
        return InputError(distinct.pop())
    lines = [f"{name}: {describe_failure(InputError(reason))}" for name, reason in reasons.items()]
    return InputError(format_error_list("No model can run", lines))
