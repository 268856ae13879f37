"""Synthetic files in the formats of the upstream datasets."""

import gzip
import json
import math
import zipfile

import numpy as np

from harness import SYMBOLS


def make_pymatgen_dict(symbols, frac_coords, lattice, **properties):
    sites = [
        {"species": [{"element": symbol, "occu": 1}], "abc": abc, "xyz": xyz, "label": symbol}
        | {"properties": properties}
        for symbol, abc, xyz in zip(
            symbols, frac_coords.tolist(), (frac_coords @ lattice).tolist(), strict=True
        )
    ]
    return {
        "@module": "pymatgen.core.structure",
        "@class": "Structure",
        "charge": None,
        "lattice": {"matrix": lattice.tolist()},
        "sites": sites,
    }


def generate_random_structures(count, **properties):
    """Yield `count` pymatgen dicts of 1 to 59 atoms on a perturbed grid."""
    rng = np.random.default_rng(0)
    grid = np.indices((4, 4, 4)).reshape(3, -1).T / 4
    for atom_count in rng.integers(1, 60, count):
        symbols = [SYMBOLS[z] for z in rng.choice(rng.integers(1, 84, 4), atom_count)]
        coords = rng.permutation(grid)[:atom_count] + rng.normal(0, 0.01, (atom_count, 3))
        yield make_pymatgen_dict(
            symbols, coords, 9 * np.eye(3) + rng.normal(0, 0.2, (3, 3)), **properties
        )


def write_matbench(path, rows, row_count):
    with gzip.open(path, "wt", compresslevel=1) as stream:
        stream.write(
            f'{{"index": {list(range(row_count))}, "columns": ["structure", "y"], "data": ['
        )
        for index, row in enumerate(rows):
            stream.write(", " * bool(index) + json.dumps(row))
        stream.write("]}")


def make_jarvis_entry(name, sodium_count=1, **overrides):
    """Return a chain of sodium atoms and one chlorine. `overrides` replace fields of `atoms`."""
    atoms = {
        "lattice_mat": np.diag([2.8 * (sodium_count + 1), 4, 4]).tolist(),
        "coords": [[2.8 * site, 0, 0] for site in range(sodium_count + 1)],
        "elements": ["Na"] * sodium_count + ["Cl"],
        "cartesian": True,
        "props": [""] * (sodium_count + 1),
    }
    extra_fields = {
        "slme": "na",
        "ehull": math.nan,
        "efg": [],
        "raw_files": [{"id": 1, "name": name}],
    }
    return {
        "jid": name,
        "formula": f"Na{sodium_count}Cl",
        "atoms": atoms | overrides,
        **extra_fields,
    }


def write_jarvis(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(path.stem, json.dumps(entries))
