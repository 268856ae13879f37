"""Fingerprints of scikit-learn estimators, so that different estimators never share a run key."""

import hashlib
import inspect
import sys
from functools import partial
from typing import Any

import numpy as np


class FingerprintError(Exception):
    """An object's state cannot be determined by introspection."""


def serialize_for_fingerprint(value: Any, dependencies: list[Any]) -> Any:
    """Convert `value` to nested lists of strings, appending its classes and functions to `dependencies`."""

    def serialize_all(items: Any) -> list[Any]:
        return [serialize_for_fingerprint(item, dependencies) for item in items]

    value_type = type(value)
    if value_type in (type(None), bool, int, float, complex, str, bytes, range, slice):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return ["array", serialize_all(value.ravel()), str(value.shape)]
        return [str(value.dtype), str(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]
    if value_type in (list, tuple):
        return [value_type.__name__, serialize_all(value)]
    if value_type in (set, frozenset):
        return ["set", sorted(serialize_all(value), key=str)]
    if value_type is dict:
        return ["dict", sorted(serialize_all(value.items()), key=str)]
    if value_type is partial:
        return ["partial", serialize_all([value.func, value.args, value.keywords])]
    if inspect.isclass(value) or inspect.isfunction(value):
        dependencies.append(value)
        return [value.__module__, value.__qualname__]
    if _is_compiled_function(value):
        return [value.__module__, value.__name__]
    return serialize_all([value_type, _get_state(value)])


def _is_compiled_function(value: Any) -> bool:
    """Return whether `value` is a stateless module-level callable, such as `numpy.log1p`."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return callable(value) and getattr(module, getattr(value, "__name__", ""), None) is value


def _get_state(value: Any) -> dict[str, Any]:
    from sklearn.base import BaseEstimator

    # A custom `__sklearn_clone__`, as in `FrozenEstimator`, may preserve fitted state.
    default_clone = BaseEstimator.__sklearn_clone__
    if getattr(type(value), "__sklearn_clone__", default_clone) is default_clone:
        if hasattr(value, "get_params"):
            # The run's seed overrides `random_state`.
            return {k: v for k, v in value.get_params(deep=False).items() if k != "random_state"}
        if type(value).__module__.startswith("sklearn.model_selection."):  # a splitter
            return dict(vars(value))
    raise FingerprintError
