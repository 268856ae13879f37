"""Bond proxies estimated from a composition."""

import numpy as np

import harness
from harness import SYMBOLS, Array, Crystals

_ELEMENT_COUNT = 103
_PROXY_NAMES = (
    "inverse mass",
    "length",
    "frequency",
    "stiff frequency",
    "valence frequency",
    "cohesion",
)
_AGGREGATION_NAMES = (
    "pair mean",
    "ionic mean",
    "atom mean of partner mean",
    "atom max of partner mean",
)
_ROLE_INDICES = {"first anion": -1, "second anion": -2, "first cation": 0, "second cation": 1}
_ROLE_PROPERTIES = ("AtomicWeight", "CovalentRadius", "Electronegativity", "Column", "BoilingT")
_BULK_PROPERTIES = ("BulkModulus", "Polarizability", "FirstIonizationEnergy", "BoilingT", "Density")


def _compute_role_features(crystals: Crystals) -> list[Array]:
    """Return the fraction and properties of the two most and two least electronegative elements."""
    table = harness.element_properties(_ROLE_PROPERTIES)[crystals.elements]
    electronegativity = table[:, _ROLE_PROPERTIES.index("Electronegativity")]
    order = np.lexsort((electronegativity, crystals.element_rows))
    rows = np.column_stack([crystals.fractions, table])[order]
    return [
        rows[crystals.element_offsets[:-1] + index % crystals.element_counts]
        for index in _ROLE_INDICES.values()
    ]


class ElementPairs:
    labels = (
        *(f"fraction {symbol}" for symbol in SYMBOLS[1 : _ELEMENT_COUNT + 1]),
        "atoms per formula unit",
        "mean ionicity",
        *(f"{role} {name}" for role in _ROLE_INDICES for name in ("fraction", *_ROLE_PROPERTIES)),
        *(f"mean {name}" for name in _BULK_PROPERTIES),
        *(f"{average} {proxy}" for proxy in _PROXY_NAMES for average in _AGGREGATION_NAMES),
    )

    def __init__(self) -> None:
        names = ["AtomicWeight", "CovalentRadius", "Electronegativity", "BoilingT"]
        names += ["NValence", "NUnfilled"]
        mass, radius, pauling, boiling, filled, unfilled = harness.element_properties(names)[1:].T
        # Each proxy is (118, 118): the bond from the row's element to the column's.
        length = np.add.outer(radius, radius) / 100  # Å
        bonds = np.minimum(filled, unfilled).clip(0.5, 5)
        cohesion = np.sqrt(np.outer(boiling, boiling))
        self.ionicity = 1 - np.exp(-0.25 * np.subtract.outer(pauling, pauling) ** 2)
        self.proxies = [
            np.add.outer(1 / mass, 1 / mass) ** 0.5,
            length,
            (mass[:, None] * length**3) ** -0.5,
            (mass[:, None] * length**6) ** -0.5,
            (np.outer(bonds, bonds) / (mass[:, None] * length**4)) ** 0.5,
            (cohesion / (mass[:, None] * length**2)) ** 0.5,
        ]

    def __call__(self, crystals: Crystals) -> Array:
        fractions = crystals.fraction_matrix()[:, 1:]
        affinity = self.ionicity + 0.02  # favors ionic pairs; the offset avoids 0 / 0 for alloys
        normalizer = fractions @ affinity.T

        def average_pairs(values: Array) -> Array:
            return np.asarray((fractions * (fractions @ values.T)).sum(axis=1))

        columns = [
            fractions[:, :_ELEMENT_COUNT],
            crystals.count_basis_atoms("formula-unit"),
            average_pairs(self.ionicity),
            *_compute_role_features(crystals),
            fractions @ harness.element_properties(_BULK_PROPERTIES)[1:],
        ]
        for proxy in self.proxies:
            per_atom = fractions @ (affinity * proxy).T / normalizer
            columns += [
                average_pairs(proxy),
                average_pairs(affinity * proxy) / average_pairs(affinity),
                (fractions * per_atom).sum(axis=1),
                np.where(fractions > 0, per_atom, 0).max(axis=1),
            ]
        return np.column_stack(columns)
