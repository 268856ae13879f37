"""Loading a run's saved model, which requires only the run directory and the model's plugin."""

import warnings
from collections.abc import Callable

from harness.crystals.container import Crystals
from harness.data.conditions import add_encoded_conditions
from harness.kinds.kind import ModelFactory, create_kind
from harness.models.context import Context, ProblemShape
from harness.models.model import DEFAULT_PRESET
from harness.registry.manager import FEATURES_STAGE_PREFIX, Registry
from harness.registry.specs import ModelSpec, combine_input_types
from harness.runs.migrations import v1
from harness.runs.model_config import load_model_class
from harness.runs.record import RunRecord
from harness.runs.run_directory import Run
from harness.utils.arrays import Arrays
from harness.utils.errors import InputError


class SavedModel:
    def __init__(
        self,
        run: Run,
        registry: Registry,
        device: str,
        context_factory: Callable[..., Context] = Context,
    ) -> None:
        self.record = record = run.record
        spec, self.kind = find_model_spec(record, registry), create_kind(record.goal)
        model_class = load_model_class(spec, self.kind)
        if change := _describe_plugin_change(record, spec, registry):
            warnings.warn(
                f"The plugin of {spec.name} differs from the one used in training: {change}. "
                "Its predictions may differ from the scored ones.",
                stacklevel=4,
            )
        # The record lists every option that existed at training time. A newer option takes its class
        # default, which preserves the old behavior, instead of the preset's current value.
        options = model_class.resolve_options(DEFAULT_PRESET, record.options, spec.name)
        self.input_type = combine_input_types(
            registry.get_input_type(spec), self.kind.get_input_type(options)
        )
        condition_count = sum(len(condition.column_names) for condition in record.conditions)
        problem = ProblemShape(conditions=condition_count)
        context = context_factory(record.seed, device, registry, spec.featurizers, problem=problem)
        factory = ModelFactory(model_class, options, context, spec.joint_targets)
        self.model = self.kind.build_model(factory)
        directory = run.get_model_directory()
        try:
            self.model.load(directory)
        except InputError:
            raise
        except Exception as error:  # libraries raise different types, and a plugin may have changed
            raise InputError(f"{record.model} cannot load {directory}: {error!r}") from error

    def predict(self, crystals: Crystals, conditions: Arrays) -> Arrays:
        crystals = add_encoded_conditions(crystals, self.record.conditions, conditions)
        return self.kind.predict(self.model, crystals)


def find_model_spec(record: RunRecord, registry: Registry) -> ModelSpec:
    """Return the spec of the run's model, with the optional featurizers that the run used."""
    featurizers = [stage.removeprefix(FEATURES_STAGE_PREFIX) for stage in record.provenance]
    try:
        return registry.get_model(record.model).select_featurizers(featurizers)
    except InputError as error:
        if not record.plugins:
            raise
        raise InputError(
            f"{record.model} came from the plugin file {', '.join(record.plugins)}. Code is never "
            "loaded from a run directory: pass that file with --plugin if you trust it."
        ) from error


def _describe_plugin_change(record: RunRecord, spec: ModelSpec, registry: Registry) -> str | None:
    """Describe how a user's plugin differs from the code that trained the run, if it does."""
    if registry.get_entry("model", spec.name).distribution == "matharness":
        return None  # releases keep the stored runs of built-in models compatible
    stages = registry.get_model_dependencies(spec)
    if not all(stage.signature for stage in stages.values()):
        return None
    if record.format == 1:
        is_unchanged = record.code == v1.hash_code(registry, "model", spec.name)
        return None if is_unchanged else "its code has changed"
    for name, stage in stages.items():
        if name not in record.provenance:
            return "its featurizers have changed"
        if change := stage.describe_code_change(record.provenance[name], ignored_package="harness"):
            return change
    return None
