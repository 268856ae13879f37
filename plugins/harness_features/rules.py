"""Chemical heuristics of a composition: charge balance, electron counts, orbitals and alloying."""

import warnings

import numpy as np

import harness
from harness import SYMBOLS, Array, Arrays, Crystals

_ELEMENT_COUNT = 103  # tabulated elements; heavier ones are neutral and have no orbitals
_OXIDATION_STATE_COUNT = 4  # candidate oxidation states per element
_MAX_VARIED_ELEMENT_COUNT = 4  # the most abundant elements; the others use their first state
_ORBITAL_COUNT = 4  # highest-energy orbitals per atom
_ROWS_PER_CHUNK = 5000
_LABELS_BY_GROUP = {
    "charge balance": (
        *(f"least {sign}charge, {states} states" for states in ("common", "known") for sign in ("", "signed ")),
        "charge with the highest cation states",
        "charge with the lowest cation states",
    ),
    "electron counts": (
        "odd electrons per formula unit",
        "group electrons per atom",
        "group electrons per anion",
        "group electrons per late main-group atom",
        "group electrons per transition metal",
    ),
    "atomic orbitals": (
        *(f"{level} level's {name}" for level in ("highest full", "lowest empty") for name in ("energy", "angular momentum")),
        "gap between levels",
        "filling of the last level",
    ),
    "alloying": (
        "mixing enthalpy",
        "deviation of mixing enthalpy",
        "least pair enthalpy",
        "mixing entropy",
        "size mismatch",
        "skew of sizes",
        "ratio of the extreme sizes",
    ),
}  # fmt: skip


def _read_tables() -> Arrays:
    """Return element tables from pymatgen and matminer, indexed by atomic number."""
    from matminer.utils.data import MixingEnthalpy
    from pymatgen.core import Element

    count = len(SYMBOLS)
    tables = {name: np.zeros((count, _OXIDATION_STATE_COUNT)) for name in ("common", "known")}
    tables |= {"levels": np.zeros((count, _ORBITAL_COUNT, 3)), "mixing": np.zeros((count, count))}
    tables["radius"] = harness.element_properties(["CovalentRadius"])[:, 0] / 100
    enthalpies = MixingEnthalpy(impute_nan=False)
    elements = list(map(Element, SYMBOLS[1 : _ELEMENT_COUNT + 1]))
    with warnings.catch_warnings(action="ignore"):  # pymatgen warns about each missing value
        for element in elements:
            common, number = list(element.common_oxidation_states) or [0], element.Z
            known = list(dict.fromkeys([*common, *element.icsd_oxidation_states]))
            for name, states in (("common", common), ("known", known)):
                tables[name][number] = np.resize(states, _OXIDATION_STATE_COUNT)
            if (radius := element.metallic_radius) and radius > 0:
                tables["radius"][number] = radius
            filled = {f"{n}{shape}": k for n, shape, k in element.full_electronic_structure}
            levels = sorted((element.atomic_orbitals or {}).items(), key=lambda level: -level[1])
            for index, (name, energy) in enumerate(levels[:_ORBITAL_COUNT]):
                tables["levels"][number, index] = energy, "spdf".index(name[1]), filled.get(name, 0)
            tables["mixing"][number, 1 : _ELEMENT_COUNT + 1] = [
                enthalpies.get_mixing_enthalpy(element, other) for other in elements
            ]
    np.fill_diagonal(tables["mixing"], 0)
    return {name: np.nan_to_num(table) for name, table in tables.items()}


def _pad_compositions(crystals: Crystals) -> tuple[Array, Array]:
    """Return zero-padded (rows, max elements) atomic numbers and fractions, most abundant first."""
    matrix = crystals.fraction_matrix()
    order = np.argsort(-matrix.round(9), axis=1, kind="stable")
    order = order[:, : crystals.element_counts.max()]
    fractions = np.take_along_axis(matrix, order, axis=1)
    return order * (fractions > 0), fractions


class ChemicalRules:
    labels = tuple(label for labels in _LABELS_BY_GROUP.values() for label in labels)
    groups = tuple(group for group, labels in _LABELS_BY_GROUP.items() for _ in labels)

    def __init__(self) -> None:
        self.tables = harness.cached_arrays("elements", "rules", _read_tables)
        self.electronegativity, self.periodic_group = harness.element_properties(
            ["Electronegativity", "Column"]
        ).T

    def __call__(self, crystals: Crystals) -> Array:
        starts = range(_ROWS_PER_CHUNK, len(crystals), _ROWS_PER_CHUNK)
        chunks = np.split(np.arange(len(crystals)), starts)
        return np.vstack([self._featurize_chunk(crystals.take(rows)) for rows in chunks])

    def _featurize_chunk(self, crystals: Crystals) -> Array:
        numbers, fractions = _pad_compositions(crystals)
        electronegativity = self.electronegativity[numbers]
        is_anion = electronegativity == electronegativity.max(axis=1, keepdims=True)
        electrons = (numbers * fractions).sum(axis=1) * crystals.count_basis_atoms("formula-unit")
        return np.column_stack(
            [
                *self._compute_charge_features(numbers, fractions, is_anion),
                np.abs((electrons + 1) % 2 - 1),
                *self._compute_electron_counts(numbers, fractions, is_anion),
                *self._compute_orbital_features(numbers, fractions),
                *self._compute_alloy_features(numbers, fractions),
            ]
        )

    def _compute_charge_features(
        self, numbers: Array, fractions: Array, is_anion: Array
    ) -> list[Array]:
        """Return net charges per atom. An insulator usually has a charge-neutral assignment."""
        columns = []
        for name in ("common", "known"):
            # (rows, elements, states)
            charges = self.tables[name][numbers] * fractions[..., None]
            sums = charges[:, _MAX_VARIED_ELEMENT_COUNT:, :1].sum(axis=1)
            for candidates in charges[:, :_MAX_VARIED_ELEMENT_COUNT].swapaxes(0, 1):
                sums = (sums[..., None] + candidates[:, None]).reshape(len(sums), -1)
            sums = np.sort(sums.round(9), axis=1)
            net_charge = sums[np.arange(len(sums)), np.abs(sums).argmin(axis=1)]
            columns += [np.abs(net_charge), net_charge]
        states = self.tables["common"][numbers]
        lowest, highest = states.min(axis=2), states.max(axis=2)
        lowest_positive = np.where(states > 0, states, highest[..., None]).min(axis=2)
        return columns + [
            (fractions * np.where(is_anion, lowest, cations)).sum(axis=1)
            for cations in (highest, lowest_positive)
        ]

    def _compute_electron_counts(
        self, numbers: Array, fractions: Array, is_anion: Array
    ) -> list[Array]:
        """Count valence electrons as in the octet, Zintl and 18-electron rules, without full d shells."""
        column = self.periodic_group[numbers]
        total = (fractions * np.where(column > 11, column - 10, column)).sum(axis=1)
        masks = (fractions > 0, is_anion, column > 12, (column > 3) & (column < 12))
        amounts = [(fractions * mask).sum(axis=1) for mask in masks]
        return [np.divide(total, n, np.zeros_like(total), where=n > 0) for n in amounts]

    def _compute_orbital_features(self, numbers: Array, fractions: Array) -> list[Array]:
        """Fill the atomic orbitals in order of energy, and describe the HOMO and LUMO."""
        energies, momenta, electrons = (
            self.tables["levels"][numbers, :, field].reshape(len(numbers), -1) for field in range(3)
        )
        amounts = np.repeat(fractions, _ORBITAL_COUNT, axis=1) * (energies < 0)
        total = (amounts * electrons).sum(axis=1)
        order = np.argsort(energies, axis=1, kind="stable")
        energies, momenta, capacity = (
            np.take_along_axis(values, order, axis=1)
            for values in (energies, momenta, amounts * (4 * momenta + 2))
        )
        vacancies, rows = capacity.cumsum(axis=1) - total[:, None], np.arange(len(numbers))
        homo = (vacancies > -1e-9).argmax(axis=1)
        lumo = np.maximum(homo, (vacancies > 1e-9).argmax(axis=1))
        levels = [values[rows, level] for level in (homo, lumo) for values in (energies, momenta)]
        filling = 1 - vacancies[rows, homo] / capacity[rows, homo].clip(1e-12)
        return [*levels, levels[2] - levels[0], filling]

    def _compute_alloy_features(self, numbers: Array, fractions: Array) -> list[Array]:
        """Return mixing and size-mismatch features. Enthalpies are Takeuchi and Inoue's, in kJ/mol."""
        pairs = self.tables["mixing"][numbers[..., None], numbers[:, None]]
        weights = fractions[..., None] * fractions[:, None]
        mean = (weights * pairs).sum(axis=(1, 2))
        deviation = np.sqrt((weights * (pairs - mean[:, None, None]) ** 2).sum(axis=(1, 2)))
        radii = self.tables["radius"][np.where(fractions > 0, numbers, numbers[:, :1])]
        size_ratios = radii / (fractions * radii).sum(axis=1, keepdims=True) - 1
        return [
            2 * mean,
            deviation,
            pairs.min(axis=(1, 2)),
            -(fractions * np.log(fractions.clip(1e-300))).sum(axis=1),
            np.sqrt((fractions * size_ratios**2).sum(axis=1)),
            1000 * (fractions * size_ratios**3).sum(axis=1),
            radii.max(axis=1) / radii.min(axis=1),
        ]
