"""Element properties as arrays."""

from collections.abc import Sequence

import numpy as np

from harness.crystals.elements import SYMBOLS
from harness.provenance.cache import cached_arrays
from harness.utils.arrays import Array, Arrays


def _read_magpie() -> Arrays:
    from matminer.utils.data import MagpieData

    tables = MagpieData(impute_nan=True).all_elemental_props
    return {
        name: np.array([0.0, *(values[symbol] for symbol in SYMBOLS[1:])], float)
        for name, values in tables.items()
        if name != "OxidationStates"
    }


def element_properties(names: Sequence[str]) -> Array:
    """Look up element properties in matminer's Magpie tables.

    Args:
        names: Magpie property names, such as "AtomicWeight". "OxidationStates" is not available.

    Returns:
        (119, len(names)) values in Magpie's units, indexed by atomic number. Row 0 is zero, and a
        missing value is imputed with the property's mean.

    Raises:
        KeyError: A name is unknown.
    """
    tables = cached_arrays("elements", "magpie", _read_magpie)
    return np.column_stack([tables[name] for name in names])
