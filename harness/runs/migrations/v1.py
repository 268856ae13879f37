"""Open format-1 runs. The record is migrated in memory, and no file is modified."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.data.dataset import Dataset
from harness.data.sources import SUBSET_NAMES, SubsetIds
from harness.kinds.kind import TargetSchema
from harness.provenance.fingerprint import get_module_name
from harness.provenance.import_graph import get_top_level_name, locate_module
from harness.registry.manager import Registry
from harness.registry.specs import InputType, Target
from harness.runs.identity import hash_request
from harness.utils.storage import compute_digest, compute_file_sha256


def migrate_record(stored_record: Mapping[str, Any]) -> dict[str, Any]:
    target, origin = stored_record["target"], stored_record["origin"]
    bounds = tuple(target["bounds"])
    targets = [
        Target(name, unit, target["basis"], bounds) for name, unit in target["units"].items()
    ]
    schema = TargetSchema(kind=target["kind"], targets=tuple(targets), scoring=target["scoring"])
    model, preset, overrides, task, split = (
        stored_record[name] for name in ("model", "preset", "changed_options", "task", "split")
    )
    subset = stored_record["eval"]
    key = {
        "asked": hash_request(model, None, preset, overrides, task, schema, split, subset),
        "rows": stored_record["fingerprint"],  # which covers the labels too
        "labels": {"pattern": "", "sums": []},
        "seed": stored_record["seed"],
        "fold": None,
    }
    custom_data = {k: v for k, v in origin.items() if v is not None and k != "task"}
    return {
        **stored_record,
        "key": key,
        "goal": schema,
        "origin": {"own": custom_data} if custom_data else {"task": origin["task"]},
        "provenance": {},
        "device": "cuda" if stored_record["hardware"].get("gpu") else None,
    }


def hash_rows(
    dataset: Dataset,
    stored_ids: SubsetIds,
    ids: SubsetIds,
    input_type: InputType,
    schema: TargetSchema,
) -> str:
    """Compute the format-1 `key.rows` of the rows `ids` in `dataset`."""
    first = schema.targets[0]
    target = {
        "kind": schema.kind,
        "units": {target.name: target.unit for target in schema.targets},
        "basis": first.basis,
        "bounds": schema.model_dump(mode="json")["targets"][0]["bounds"],
        "scoring": schema.scoring,
    }
    return compute_digest(
        dict(stored_ids),
        [
            dataset.get_crystals(ids[subset], input_type).compute_fingerprint()
            for subset in (*SUBSET_NAMES, "pool")
        ],
        [dataset.labels.get_values(ids[subset]).tolist() for subset in SUBSET_NAMES],
        target,
    )


def hash_code(registry: Registry, category: str, name: str) -> str:
    """Compute the format-1 `code` of a plugin, which hashes entire packages."""
    entry_points = registry.get_dependencies(category, name).entry_points
    packages = {get_top_level_name(get_module_name(entry_point)) for entry_point in entry_points}
    package_hashes = []
    for file in {locate_module(package) or Path() for package in packages}:
        files = sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]
        checksums = [compute_file_sha256(path) for path in files if path.is_file()]
        package_hashes.append(compute_digest(checksums))
    featurizers = getattr(registry.get_entry(category, name).spec, "featurizers", ())
    featurizer_hashes = [hash_code(registry, "featurizer", f) for f in featurizers]
    return compute_digest(compute_digest(sorted(package_hashes)), featurizer_hashes)
