"""matminer's element data as arrays indexed by atomic number."""

import warnings

import numpy as np

import harness
from harness import SYMBOLS, Arrays

PROPERTIES = (
    *("Number", "MendeleevNumber", "AtomicWeight", "MeltingT", "Column", "Row", "CovalentRadius"),
    "Electronegativity",
    *(f"N{orbital}{kind}" for kind in ("Valence", "Unfilled") for orbital in (*"spdf", "")),
    *("GSvolume_pa", "GSbandgap", "GSmagmom", "SpaceGroupNumber"),
)
_MAX_ATOMIC_NUMBER = 103  # beyond lawrencium, matminer's values are mostly imputed means


def load_element_tables() -> Arrays:
    """Return `magpie` (119, 22), `pauling` (119,), NaN-padded `oxidation_states` and the mask `known`."""
    return harness.cached_arrays("ward-tables", "elements", _read_matminer_tables)


def _read_matminer_tables() -> Arrays:
    from matminer.utils.data import MagpieData, PymatgenData
    from pymatgen.core import Element

    magpie, pymatgen = MagpieData(impute_nan=True), PymatgenData(impute_nan=True)
    tables = {
        "magpie": np.zeros((len(SYMBOLS), len(PROPERTIES))),
        "pauling": np.zeros(len(SYMBOLS)),
        "oxidation_states": np.full((len(SYMBOLS), 12), np.nan),
        "known": np.zeros(len(SYMBOLS), bool),
    }
    with warnings.catch_warnings(action="ignore"):
        for z in range(1, _MAX_ATOMIC_NUMBER + 1):
            element = Element.from_Z(z)
            states = pymatgen.get_oxidation_states(element)
            tables["magpie"][z] = [magpie.get_elemental_property(element, p) for p in PROPERTIES]
            tables["pauling"][z] = pymatgen.get_elemental_property(element, "X")
            tables["oxidation_states"][z, : len(states)] = states
            tables["known"][z] = True
    return tables
