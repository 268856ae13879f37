"""Parsing Perov-5. `heat_ref`, `ind_gap` and the ids leak the labels, so models never receive them."""

import csv
from pathlib import Path

import numpy as np

from harness import SYMBOLS, Catalog, Crystal, Crystals, Labels, compute_digest, parse_cif

_HOLDOUT_ROW_COUNT = 3786


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, restval=""))


def _check_content(path: Path, expected_digest: str) -> None:
    """Check the ids and labels only, since copies differ in the last digit of an unused column."""
    rows = _read_rows(path)
    labels = [[round(float(row[c]), 3) + 0.0 for c in ("heat_all", "dir_gap")] for row in rows]
    ids = [int(row["material_id"]) for row in rows]
    if compute_digest(sorted(zip(ids, labels, strict=True))) != expected_digest:
        raise ValueError(f"the digest of its ids and labels is not {expected_digest}")


def check_train(path: Path) -> None:
    _check_content(path, "1288e3106cea88c81a55ac6ea2d33b62")


def check_val(path: Path) -> None:
    _check_content(path, "bfd26f7091414642cd05fd50862d835a")


def check_test(path: Path) -> None:
    _check_content(path, "1477df72f6869d9a5ce2dcc0bb7726f4")


def read_structures(paths: list[Path]) -> Catalog:
    """Read the structures, with sites sorted by electronegativity as in the MEIDNet study.

    The site order in the files would reveal which cation is A and which is B.
    """
    from pymatgen.core import Element

    rank = np.zeros(len(SYMBOLS), int)
    elements = sorted(Element.from_Z(z) for z in range(1, 84) if z not in (2, 10, 18))
    rank[[element.Z for element in elements]] = range(len(elements))

    def sort_sites(crystal: Crystal) -> Crystal:
        order = np.argsort(rank[crystal.numbers], kind="stable")
        frac_coords = crystal.frac_coords[order] % 1.0
        return Crystal.from_sites(crystal.numbers[order], frac_coords, crystal.lattice)

    rows = [row for path in paths for row in _read_rows(path)]
    crystals = Crystals.from_rows(sort_sites(parse_cif(row["cif"])) for row in rows)
    return Catalog([row["material_id"] for row in rows], crystals)


def read_labels(paths: list[Path], *columns: str) -> Labels:
    subsets = dict(zip(("train", "val", "test"), map(_read_rows, paths), strict=True))
    rows = [row for subset in subsets.values() for row in subset]
    rows.sort(key=lambda row: int(row["material_id"]))
    ids = [row["material_id"] for row in rows]
    # Reproducing the MEIDNet study's split requires NumPy's legacy generator.
    shuffled = [ids[index] for index in np.random.RandomState(0).permutation(len(ids))]
    train_ids, test_ids = shuffled[:-_HOLDOUT_ROW_COUNT], shuffled[-_HOLDOUT_ROW_COUNT:]
    splits = {
        "heldout": {"train": train_ids, "test": test_ids},
        "all": {"train": ids, "test": ids},
        "cdvae": {name: [row["material_id"] for row in subset] for name, subset in subsets.items()},
    }
    values = np.array([[float(row[column]) for column in columns] for row in rows])
    return Labels(ids, values, splits)
