"""Load a model class, and resolve the properties of it that planning requires."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from harness.kinds.kind import Kind
from harness.models.model import Model
from harness.provenance.cache import cached_arrays, pack_json, unpack_json
from harness.provenance.fingerprint import CodeDependencies
from harness.registry.manager import Registry
from harness.registry.specs import InputType, ModelSpec, combine_input_types, resolve_callable
from harness.utils.arrays import Arrays
from harness.utils.errors import InputError
from harness.utils.storage import compute_digest


def check_model_compatibility(spec: ModelSpec, kind: Kind | None = None) -> None:
    if kind and kind.schema.kind not in spec.kinds:
        kinds = " and ".join(spec.kinds)
        raise InputError(f"{spec.name} is a model for {kinds} tasks, not {kind.schema.kind}")
    spec.check_installed()


def load_model_class(spec: ModelSpec, kind: Kind | None = None) -> type[Model]:
    check_model_compatibility(spec, kind)
    try:
        model_class = resolve_callable(spec.load)
    except (ImportError, OSError, AttributeError) as error:
        raise InputError(f"The plugin of {spec.name} failed to load: {error!r}") from error
    base = kind.model_base if kind else Model
    if not (isinstance(model_class, type) and issubclass(model_class, base)):
        raise InputError(f"The class of {spec.name} must inherit harness.{base.__name__}")
    if abstract_methods := sorted(model_class.__abstractmethods__):
        raise InputError(f"The class of {spec.name} must define {', '.join(abstract_methods)}")
    if not issubclass(model_class.Options, base.Options):
        raise InputError(f"The Options of {spec.name} must inherit harness.{base.Options.__name__}")
    return model_class


@dataclasses.dataclass(frozen=True)
class ResolvedModelConfig:
    """A model's properties under one preset and one set of options, as JSON values."""

    options: dict[str, Any]
    changed_options: dict[str, Any]
    has_serializable_options: bool  # for other objects, only the type name is recorded
    input_type: InputType
    formula_featurizers: list[str]  # the optional featurizers used on composition-only tasks
    structure_featurizers: list[str]
    requires_unlabeled_data: bool
    requires_validation: bool
    uses_all_cores: bool
    supports_fine_tuning: bool
    search_space: dict[str, Any]  # by option: a list of values, or the fields of a Range


def _to_serializable(values: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Convert `values` to JSON values, and return whether the conversion was lossless."""
    objects = []

    def format_type(value: Any) -> str:
        objects.append(value)
        return f"<{type(value).__name__}>"

    return json.loads(json.dumps(to_jsonable_python(values, fallback=format_type))), not objects


def resolve_model_config(
    registry: Registry, spec: ModelSpec, kind: Kind, preset: str, overrides: Mapping[str, Any]
) -> ResolvedModelConfig:
    model_class = load_model_class(spec, kind)
    options = model_class.resolve_options(preset, overrides, spec.name)
    values, is_lossless = _to_serializable(options.model_dump())
    defaults = _to_serializable(model_class.resolve_options(preset, {}, spec.name).model_dump())[0]
    return ResolvedModelConfig(
        values,
        {key: value for key, value in values.items() if value != defaults[key]},
        is_lossless,
        combine_input_types(registry.get_input_type(spec), kind.get_input_type(options)),
        list(options.chosen_featurizers(False)),
        list(options.chosen_featurizers(True)),
        options.wants_pool(),
        options.wants_validation(),
        model_class.fills_cores,
        model_class.fine_tunes,
        _to_serializable(model_class.search_space)[0],
    )


def get_cached_model_config(
    registry: Registry, spec: ModelSpec, kind: Kind, preset: str, overrides: Mapping[str, Any]
) -> ResolvedModelConfig:
    """Resolve through the cache, so that reusing a run does not import the model's libraries."""

    def compute() -> Arrays:
        config = resolve_model_config(registry, spec, kind, preset, overrides)
        return {"traits": pack_json(dataclasses.asdict(config))}

    check_model_compatibility(spec, kind)
    model = registry.get_dependencies("model", spec.name)
    values, is_lossless = _to_serializable(overrides)
    code = CodeDependencies((*model.entry_points, __name__, type(kind)), model.referenced_objects)
    input_type, schema = registry.get_input_type(spec), kind.schema.model_dump(mode="json")
    key = compute_digest(code.signature, spec.name, spec.recipe, input_type, schema, preset, values)
    arrays = cached_arrays("models", key, compute, stage=code) if is_lossless else compute()
    return ResolvedModelConfig(**unpack_json(arrays["traits"]))
