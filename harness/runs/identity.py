"""Run identity, shared by reuse, resuming, sweeps and the leaderboard.

The key identifies the request and the data. The provenance identifies the code.
"""

from collections.abc import Mapping
from typing import Any, Self

from harness.data.label_fingerprint import LabelFingerprint
from harness.kinds.kind import TargetSchema
from harness.provenance.fingerprint import CodeDependencies, Provenance
from harness.utils.storage import compute_digest
from harness.utils.validation import FrozenConfig

HARNESS_DEPENDENCIES_KEY = "run"


class RunKey(FrozenConfig):
    asked: str  # a hash of the request, excluding the seed and the fold
    rows: str  # a hash of the ids, content and groups of every fold
    labels: LabelFingerprint
    seed: int
    fold: int | None

    def is_replicate_of(self, other: Self) -> bool:
        """Return whether the keys match, ignoring `seed` and `fold`."""
        is_same_request = (self.asked, self.rows) == (other.asked, other.rows)
        return is_same_request and self.labels.matches(other.labels)

    def matches(self, other: Self) -> bool:
        return self.is_replicate_of(other) and (self.seed, self.fold) == (other.seed, other.fold)

    def describe_difference(self, other: Self) -> str | None:
        if self.matches(other):
            return None
        if self.rows != other.rows:
            return "the rows differ"
        return "the labels differ" if self.asked == other.asked else "the task differs"


def hash_request(
    model: str,
    estimator_fingerprint: str | None,
    preset: str,
    changed_options: Mapping[str, Any],
    task: str,
    schema: TargetSchema | None,
    split: str,
    evaluated_subset: str,
    **extra_fields: Any,
) -> str:
    """Hash a run request. Falsy values of `extra_fields` do not affect the hash."""
    model_fields = (model, estimator_fingerprint, preset, changed_options)
    task_fields = (task, schema and schema.model_dump(mode="json"), split, evaluated_subset)
    extras = sorted((name, value) for name, value in extra_fields.items() if value)
    return compute_digest(*model_fields, *task_fields, *extras)


def get_invalidation_reason(
    dependencies: Mapping[str, CodeDependencies],
    provenance: Mapping[str, Provenance],
    *,
    check_libraries: bool = True,
) -> str | None:
    """Return the first change since `provenance` was recorded, or None."""
    if dependencies.keys() != provenance.keys():
        return "its code dependencies have changed"
    for name, code in dependencies.items():
        if change := code.describe_code_change(provenance[name]):
            return change
        if check_libraries and (change := provenance[name].describe_library_change()):
            return change
    return None


def hash_model_code(provenance: Mapping[str, Provenance]) -> str:
    """Hash only the plugin, its featurizers and the toolkit modules that they import."""

    def is_model_code(module: str) -> bool:
        return module.partition(".")[0] != "harness" or module.startswith("harness.toolkit.")

    fingerprints = {}
    for name, entry in provenance.items():
        if name != HARNESS_DEPENDENCIES_KEY:
            sources = {
                module: sha for module, sha in entry.sources.items() if is_model_code(module)
            }
            fingerprints[name] = [entry.signature, sources, *sorted(entry.opened.values())]
    return compute_digest(fingerprints)
