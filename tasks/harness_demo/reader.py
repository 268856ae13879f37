"""Parsing the file that `generate.py` writes."""

import json
from pathlib import Path

import numpy as np

from harness import Catalog, Crystal, Crystals, Labels


def read_structures(paths: list[Path]) -> Catalog:
    entries = json.loads(paths[0].read_bytes())
    rows = (Crystal.from_sites(e["numbers"], e["frac_coords"], e["lattice"]) for e in entries)
    return Catalog([entry["id"] for entry in entries], Crystals.from_rows(rows))


def read_labels(paths: list[Path]) -> Labels:
    entries = json.loads(paths[0].read_bytes())
    return Labels([e["id"] for e in entries], np.array([e["heat_capacity"] for e in entries]))


def read_classes(paths: list[Path]) -> Labels:
    labels = read_labels(paths)
    atom_counts = read_structures(paths).crystals.count_basis_atoms("formula-unit")
    return Labels(labels.ids, labels.values / atom_counts > 18)
