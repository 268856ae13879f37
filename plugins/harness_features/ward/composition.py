"""The 145 descriptors that depend on the formula alone."""

from itertools import pairwise

import numpy as np

import harness
from harness import Array, Arrays, Crystals
from harness_features.ward.statistics import STATISTICS, compute_row_statistics
from harness_features.ward.tables import PROPERTIES

_NORM_ORDERS = (2, 3, 5, 7, 10)
_MAX_PARTIAL_SUM_COUNT = 200_000

LABELS = (
    *(f"{p}-norm" for p in (0, *_NORM_ORDERS)),
    *(f"MagpieData {stat} {name}" for name in PROPERTIES for stat in (*STATISTICS, "mode")),
    *(f"frac {orbital} valence electrons" for orbital in "spdf"),
    *("compound possible", "max ionic char", "avg ionic char"),
)


def compute_composition_descriptors(crystals: Crystals, tables: Arrays) -> Array:
    starts, fractions = crystals.element_offsets[:-1], crystals.fractions
    values = tables["magpie"][crystals.elements]
    statistics = compute_row_statistics(values, fractions, crystals.element_offsets)
    # The mode is the lowest value among the most abundant elements.
    max_amounts = np.maximum.reduceat(crystals.amounts, starts)[crystals.element_rows]
    is_mode = np.isclose(crystals.amounts, max_amounts)[:, None]
    modes = np.minimum.reduceat(np.where(is_mode, values, np.inf), starts)
    means = dict(zip(PROPERTIES, statistics[:, :, STATISTICS.index("mean")].T, strict=True))
    return np.column_stack(
        [
            crystals.element_counts,
            *(np.add.reduceat(fractions**p, starts) ** (1 / p) for p in _NORM_ORDERS),
            np.dstack([statistics, modes]).reshape(len(crystals), -1),
            *(means[f"N{orbital}Valence"] / means["NValence"] for orbital in "spdf"),
            _can_be_neutral(crystals, tables["oxidation_states"]),
            *_compute_ionic_character(crystals, tables["pauling"]),
        ]
    )


def _compute_ionic_character(crystals: Crystals, electronegativity: Array) -> tuple[Array, Array]:
    """Return the maximum and the fraction-weighted sum over each row's element pairs."""
    second, offsets = harness.gather_ragged(crystals.element_offsets, crystals.element_rows)
    first = np.repeat(np.arange(len(crystals.elements)), np.diff(offsets))
    values = electronegativity[crystals.elements]
    differences = values[first] - values[second]
    character, starts = 1 - np.exp(-0.25 * differences**2), offsets[crystals.element_offsets[:-1]]
    weighted = character * crystals.fractions[first] * crystals.fractions[second]
    return np.maximum.reduceat(character, starts), np.add.reduceat(weighted, starts) / 2


def _can_be_neutral(crystals: Crystals, oxidation_states: Array) -> list[bool]:
    """Return whether each row has a neutral assignment of one common oxidation state per element."""
    states = [row[~np.isnan(row)].tolist() for row in oxidation_states]
    pairs = zip(crystals.elements.tolist(), crystals.amounts.tolist(), strict=True)
    charges = [[state * amount for state in states[z]] for z, amount in pairs]
    offsets = crystals.element_offsets.tolist()
    results = [_has_zero_sum(charges[start:end]) for start, end in pairwise(offsets)]
    if failed := [row for row, result in enumerate(results) if result is None]:
        message = f"balancing its charges takes more than {_MAX_PARTIAL_SUM_COUNT:,} partial sums"
        raise harness.CrystalError(crystals, dict.fromkeys(failed, message))
    return [bool(result) for result in results]


def _has_zero_sum(candidate_charges: list[list[float]]) -> bool | None:
    if len(candidate_charges) == 1:
        return True
    if not all(candidate_charges):
        return False
    totals = {0.0}
    lowest, highest = sum(map(min, candidate_charges)), sum(map(max, candidate_charges))
    for charges in candidate_charges:
        # Keep only the partial sums that the remaining elements could still cancel.
        lowest, highest = lowest - min(charges), highest - max(charges)
        totals = {
            t + x for t in totals for x in charges if -highest - 1e-8 <= t + x <= 1e-8 - lowest
        }
        if len(totals) > _MAX_PARTIAL_SUM_COUNT:
            return None
    return bool(totals)
