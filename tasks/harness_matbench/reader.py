"""Matbench's crystals, labels, ids and folds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness import (
    FULL_OCCUPANCY,
    Array,
    Catalog,
    Crystal,
    Labels,
    build_catalog,
    compute_digest,
    from_occupancies,
    get_atomic_number,
    to_crystal,
)
from harness_matbench.rows import read_rows

_FOLD_COUNT, _SEED = 5, 18012019


def build_row_ids(dataset_name: str, row_count: int) -> list[str]:
    stem, width = dataset_name.replace("_", "-"), len(str(row_count))
    return [f"mb-{stem}-{row:0{width}}" for row in range(1, row_count + 1)]


def build_official_folds(ids: Sequence[str], labels: Array) -> list[dict[str, list[str]]]:
    """Reproduce the folds of Matbench's validation file, which are stratified for boolean labels."""
    from sklearn.model_selection import KFold, StratifiedKFold

    splitter = StratifiedKFold if labels.dtype == bool else KFold
    folds = splitter(_FOLD_COUNT, shuffle=True, random_state=_SEED).split(labels, labels)
    return [
        {"train": [ids[row] for row in train], "test": [ids[row] for row in test]}
        for train, test in folds
    ]


def _parse_composition(entry: Any) -> Crystal:
    if isinstance(entry, str):
        return to_crystal(entry)
    species = [item for site in entry["sites"] for item in site["species"]]
    return from_occupancies([(item["element"], item["occu"]) for item in species])


def _parse_crystal(entry: Any) -> Crystal:
    """Parse a formula or a pymatgen Structure's dict, without the cost of building the Structure."""
    if isinstance(entry, str):
        return to_crystal(entry)
    species = [site["species"][0] for site in entry["sites"]]
    if any(item["occu"] < FULL_OCCUPANCY for item in species):
        raise ValueError("a site is partly occupied")
    numbers = [get_atomic_number(item["element"]) for item in species]
    coords = [site["abc"] for site in entry["sites"]]
    return Crystal.from_sites(numbers, coords, entry["lattice"]["matrix"])


def read_crystals(paths: list[Path], dataset_name: str, row_count: str) -> Catalog:
    entries = (entry for entry, _ in read_rows(paths[0]))
    rows = zip(build_row_ids(dataset_name, int(row_count)), entries, strict=True)
    return build_catalog(rows, _parse_crystal, _parse_composition)


def read_labels(paths: list[Path], dataset_name: str) -> Labels:
    labels = np.array([label for _, label in read_rows(paths[0])])
    ids = build_row_ids(dataset_name, len(labels))
    return Labels(ids, labels.astype(float), {"official": build_official_folds(ids, labels)})


def compute_content_digest(path: Path) -> str:
    """Hash each row's atomic fractions and label, rounded to six decimals so that copies agree."""

    def normalize_row(entry: Any, label: Any) -> Any:
        amounts = _parse_composition(entry).composition
        total = sum(amounts.values())
        fractions = sorted((number, round(amount / total, 6)) for number, amount in amounts.items())
        return fractions, round(label, 6) + 0.0  # adding zero turns -0.0 into 0.0

    try:
        return compute_digest([normalize_row(*row) for row in read_rows(path)])
    except TypeError as error:
        raise ValueError("the file is not a Matbench table") from error
