"""The adapter from a scikit-learn estimator to a `ModelSpec`."""

import json
import math
from typing import Any

from harness.registry.specs import ModelSpec
from harness.utils.storage import compute_digest


def _is_json_serializable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json_serializable, value))
    if isinstance(value, dict):
        return all(isinstance(k, str) and _is_json_serializable(v) for k, v in value.items())
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str | None)


def sklearn_model(
    name: str, estimator: Any, featurizer: str, *, trusted_types: tuple[str, ...] = ()
) -> ModelSpec:
    """Wrap a scikit-learn regressor or classifier as a model.

    Args:
        name: The model's name, as passed to `--model`.
        estimator: The estimator, which is cloned. Its JSON-serializable parameters become options
            that `--set` can change, except `random_state`, which is set to the run's seed.
        featurizer: The name of the featurizer that computes the input columns.
        trusted_types: Qualified names of types outside scikit-learn that loading a saved estimator
            may instantiate.

    Returns:
        A spec to pass to `harness.run`, or to return from a `bench_models` hook.
    """
    from pydantic import create_model
    from sklearn.base import clone, is_classifier

    from harness.toolkit.tabular.estimator import EstimatorOptions, SklearnModel
    from harness.toolkit.tabular.estimator_fingerprint import (
        FingerprintError,
        serialize_for_fingerprint,
    )

    template = clone(estimator)  # the caller may later modify `estimator` for another model
    parameters = template.get_params()
    defaults = {
        key: json.loads(json.dumps(value))
        for key, value in parameters.items()
        if _is_json_serializable(value)
        and not key.endswith("random_state")
        and not hasattr(EstimatorOptions, key)
    }
    fields: dict[str, Any] = {key: (Any, value) for key, value in defaults.items()}

    class AdaptedModel(SklearnModel):
        Options = create_model("Options", __base__=EstimatorOptions, **fields)

        def build_estimator(self) -> Any:
            # JSON has no tuples, and some parameters must be one. 1 and 1.0 can differ in meaning.
            overrides = {}
            for key, value in self.options.model_dump(include=set(defaults)).items():
                if repr(value) != repr(defaults[key]):
                    is_tuple = type(value) is list and type(parameters[key]) is tuple
                    overrides[key] = tuple(value) if is_tuple else value
            return clone(template).set_params(**overrides)

    AdaptedModel.featurizer, AdaptedModel.trusted_types = featurizer, trusted_types
    dependencies: list[Any] = []
    try:
        fingerprint = compute_digest(serialize_for_fingerprint(template, dependencies), featurizer)
    except FingerprintError:
        fingerprint = None
    return ModelSpec(
        name,
        AdaptedModel,
        f"{type(template).__name__} on {featurizer} features",
        kinds=("classification" if is_classifier(template) else "regression",),
        needs="composition",
        featurizers=(featurizer,),
        reads_conditions=True,
        recipe=fingerprint,
        made_from=tuple(dict.fromkeys(dependencies)),
    )
