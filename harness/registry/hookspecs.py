"""Plugin hook specifications. Hooks only register specs; they cannot change a split or a score."""

from collections.abc import Iterable

import pluggy

from harness.registry.specs import FeaturizerSpec, ModelSpec, TaskSpec

PROJECT_NAME = "matharness"

hookspec = pluggy.HookspecMarker(PROJECT_NAME)
hookimpl = pluggy.HookimplMarker(PROJECT_NAME)


@hookspec
def bench_models() -> Iterable[ModelSpec]:  # type: ignore[empty-body]
    """Return the models that this plugin provides."""


@hookspec
def bench_tasks() -> Iterable[TaskSpec]:  # type: ignore[empty-body]
    """Return the tasks that this plugin provides."""


@hookspec
def bench_featurizers() -> Iterable[FeaturizerSpec]:  # type: ignore[empty-body]
    """Return the featurizers that this plugin provides."""
