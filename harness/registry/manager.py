"""Plugin discovery, and lookup of specs by name."""

import functools
import importlib.metadata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from harness.provenance.fingerprint import CodeDependencies
from harness.registry import hookspecs
from harness.registry.plugin_loader import import_plugin_file, reset_plugin_imports
from harness.registry.specs import (
    FeaturizerSpec,
    InputType,
    ModelSpec,
    TaskSpec,
    combine_input_types,
)
from harness.utils.errors import InputError, make_unknown_name_error

Spec = ModelSpec | TaskSpec | FeaturizerSpec
Plugin = str | Path | Spec  # a Python file, or an inline spec

FEATURES_STAGE_PREFIX = "features: "  # followed by a featurizer's name, in a record's provenance
CATEGORIES: dict[str, type[Spec]] = {
    "model": ModelSpec,
    "task": TaskSpec,
    "featurizer": FeaturizerSpec,
}


@dataclass(frozen=True)
class Registration:
    """A spec and the plugin that registered it.

    Attributes:
        spec: The `ModelSpec`, `TaskSpec` or `FeaturizerSpec`.
        plugin: The entry point name, the plugin file's path, or "the caller" for an inline spec.
        module: The name of the registering module. None for an inline spec.
        distribution: The name of the installed distribution that provides the plugin, if any.
        version: The version of that distribution.
    """

    spec: Any
    plugin: str
    module: str | None = None
    distribution: str | None = None
    version: str | None = None


@functools.cache
def _load_entry_points() -> list[importlib.metadata.EntryPoint]:
    entry_points = importlib.metadata.entry_points(group=hookspecs.PROJECT_NAME)
    return sorted(entry_points, key=lambda entry_point: entry_point.name)


@functools.cache
def _get_name_and_version(distribution: importlib.metadata.Distribution | None) -> tuple[str, ...]:
    return (distribution.name, distribution.version) if distribution else ()


class Registry:
    """The models, tasks and featurizers of all installed plugins, and of `plugins`.

    Args:
        plugins: Paths of plugin files, or specs, to register in addition.

    Attributes:
        load_errors: The error message of each installed plugin that failed to load, by name.

    Raises:
        InputError: A file in `plugins` cannot be loaded.
    """

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.load_errors: dict[str, str] = {}
        self._entries: dict[str, dict[str, list[Registration]]] = {c: {} for c in CATEGORIES}
        self._dependencies: dict[tuple[str, str], CodeDependencies] = {}
        for entry_point in _load_entry_points():
            try:
                name_and_version = _get_name_and_version(entry_point.dist)
                self._add_module(entry_point.name, entry_point.load(), *name_and_version)
            except Exception as error:
                self.load_errors[entry_point.name] = f"{type(error).__name__}: {error}"
        plugins = list(plugins)
        if any(isinstance(plugin, str | Path) for plugin in plugins):
            reset_plugin_imports()
        for plugin in plugins:
            if not isinstance(plugin, str | Path):
                self._add_entry(Registration(plugin, "the caller"))
                continue
            try:
                self._add_module(str(plugin), import_plugin_file(Path(plugin)))
            except Exception as error:
                message = error if isinstance(error, InputError) else repr(error)
                raise InputError(f"Plugin {plugin} cannot be loaded: {message}") from error

    def _add_module(self, name: str, module: Any, *name_and_version: str) -> None:
        manager = pluggy.PluginManager(hookspecs.PROJECT_NAME)
        manager.add_hookspecs(hookspecs)
        manager.register(module, name)
        hook_names = [f"bench_{category}s" for category in CATEGORIES]
        hooks = manager.get_hookcallers(module) or []
        if not hooks:
            raise InputError(f"no hook found. Mark one of {', '.join(hook_names)} with @hookimpl.")
        specs = []
        for hook in hooks:
            if hook.name not in hook_names:
                raise make_unknown_name_error("hook", hook.name, hook_names)
            for result in hook():
                specs += [result] if isinstance(result, Spec) else list(result)
        for spec in specs:
            if not isinstance(spec, Spec):
                raise InputError(f"a hook returned {spec!r}, not a model, task or featurizer spec")
        module_name = getattr(module, "__name__", None)
        for spec in specs:
            self._add_entry(Registration(spec, name, module_name, *name_and_version))

    def _add_entry(self, entry: Registration) -> None:
        category = next(c for c, cls in CATEGORIES.items() if isinstance(entry.spec, cls))
        entries = self._entries[category].setdefault(entry.spec.name, [])
        if not any(other.spec == entry.spec for other in entries):
            entries.append(entry)

    def list_entries(self, category: str) -> list[Registration]:
        """List the registrations of one category.

        Args:
            category: "model", "task" or "featurizer".

        Returns:
            The registrations sorted by name, including those with conflicting names.
        """
        by_name = self._entries[category]
        return [entry for name in sorted(by_name) for entry in by_name[name]]

    def find_name_conflicts(self) -> dict[tuple[str, str], str]:
        """Find the names under which several different specs are registered.

        Returns:
            An error message for each conflicting (category, name).
        """
        return {
            (category, name): f"The {category} name {name!r} is registered by the plugins "
            f"{' and '.join(entry.plugin for entry in entries)}. Rename one, or remove it."
            for category, by_name in self._entries.items()
            for name, entries in by_name.items()
            if len(entries) > 1
        }

    def get_entry(self, category: str, name: str) -> Registration:
        """Look up a registration by name.

        Args:
            category: "model", "task" or "featurizer".
            name: The spec's name.

        Returns:
            The spec, with the plugin that registered it.

        Raises:
            InputError: `name` is unknown, or several different specs have it.
        """
        if conflict := self.find_name_conflicts().get((category, name)):
            raise InputError(conflict)
        if name not in self._entries[category]:
            lines = [str(make_unknown_name_error(category, name, self._entries[category]))]
            lines += [f"Plugin {p} failed to load: {e}" for p, e in self.load_errors.items()]
            raise InputError("\n".join(lines))
        return self._entries[category][name][0]

    def get_model(self, name: str) -> ModelSpec:
        """Look up a model.

        Args:
            name: The model's name.

        Returns:
            Its spec.

        Raises:
            InputError: `name` is unknown or ambiguous.
        """
        spec: ModelSpec = self.get_entry("model", name).spec
        return spec

    def get_task(self, name: str) -> TaskSpec:
        """Look up a task.

        Args:
            name: The task's name.

        Returns:
            Its spec.

        Raises:
            InputError: `name` is unknown or ambiguous.
        """
        spec: TaskSpec = self.get_entry("task", name).spec
        return spec

    def get_featurizer(self, name: str) -> FeaturizerSpec:
        """Look up a featurizer.

        Args:
            name: The featurizer's name.

        Returns:
            Its spec.

        Raises:
            InputError: `name` is unknown or ambiguous.
        """
        spec: FeaturizerSpec = self.get_entry("featurizer", name).spec
        return spec

    def get_input_type(self, model: ModelSpec) -> InputType:
        """Return the input type that a model and its featurizers require together.

        Args:
            model: The model's spec.

        Returns:
            "nothing", "composition" or "structure".
        """
        input_types = [self.get_featurizer(name).needs for name in model.featurizers]
        return combine_input_types(model.needs, *input_types)

    def get_dependencies(self, category: str, name: str) -> CodeDependencies:
        """Return the code dependencies of a model or featurizer.

        Args:
            category: "model" or "featurizer".
            name: The spec's name.

        Returns:
            The spec's class, registering module and declared files.
        """
        if (category, name) not in self._dependencies:
            entry = self.get_entry(category, name)
            spec = entry.spec
            # A dynamically created class is identified by its base class and `made_from`.
            entry_point = spec.load.__base__ if getattr(spec, "recipe", None) else spec.load
            self._dependencies[category, name] = CodeDependencies(
                (entry_point, *filter(None, [entry.module])),
                getattr(spec, "made_from", ()),
                spec.files,
            )
        return self._dependencies[category, name]

    def get_model_dependencies(self, model: ModelSpec) -> dict[str, CodeDependencies]:
        """Return the code dependencies of a model and its featurizers.

        Args:
            model: The spec of a registered model.

        Returns:
            Dependencies by stage: "fit", and "features: NAME" for each featurizer.
        """
        features = {
            FEATURES_STAGE_PREFIX + n: self.get_dependencies("featurizer", n)
            for n in model.featurizers
        }
        return {"fit": self.get_dependencies("model", model.name), **features}

    def list_outside_data(self, model: ModelSpec) -> list[str]:
        """List the external training data of a model and its featurizers.

        Args:
            model: The model's spec.

        Returns:
            The distinct `outside_data` names, sorted.
        """
        specs = [model, *map(self.get_featurizer, model.featurizers)]
        return sorted({name for spec in specs for name in spec.outside_data})  # type: ignore[attr-defined]
