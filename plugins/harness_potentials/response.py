"""Elastic and vibrational properties predicted by the potential, at the input geometry."""

from itertools import islice, tee

import numpy as np
from ase.data import atomic_masses

from harness import Array, Crystal, Crystals
from harness_potentials.hessian import STRAIN_COUNT, STRAIN_LENGTH, FiniteDifferenceHessian
from harness_potentials.network import (
    GPA_PER_EV_PER_CUBIC_ANGSTROM,
    SevenNet,
    featurize_in_parallel,
)
from harness_potentials.supercells import build_phonon_supercell, find_primitive_cell

_SITES_PER_JOB = 60
_WAVENUMBER_FACTOR = 521.4709  # 1/cm per sqrt(eV/Å² per atomic mass unit)
_KELVIN_PER_WAVENUMBER = 1.438777  # K per 1/cm
_MIN_MODE_STIFFNESS = 0.05  # eV/Å²; regularizes the relaxation of soft modes
_MIN_KELVIN_MODULUS = 1.0  # GPa; lower bound on the moduli in the Reuss averages
_MIN_FREQUENCY = 10.0  # 1/cm; minimum magnitude of an imaginary mode
_TEMPERATURES = (50, 100, 300, 600)
_PERCENTILES = (10, 25, 50, 75, 90)
_FREQUENCY_THRESHOLDS = (125, 250, 500, 1000, 2000)  # 1/cm

_ELASTIC_LABELS = (
    *(f"{modulus} {mean}" for modulus in ("bulk", "shear") for mean in ("Voigt", "Reuss", "Hill")),
    *(f"Kelvin {rank}" for rank in range(1, STRAIN_COUNT + 1)),
)
_LABELS_BY_GROUP = {
    "clamped elasticity": [f"clamped {label}" for label in _ELASTIC_LABELS],
    "relaxed elasticity": [f"relaxed {label}" for label in _ELASTIC_LABELS],
    "frequencies": [
        "highest zone-centre frequency",
        "lowest zone-centre frequency",
        "highest frequency",
        "lowest frequency",
        *(f"frequency percentile {percentile}" for percentile in _PERCENTILES),
        "imaginary share",
        *(f"share above {threshold}" for threshold in _FREQUENCY_THRESHOLDS),
    ],
    "moments": [*(f"frequency moment {power}" for power in (0, 1, 2, 4)), "mean stiffness"],
    "heat capacity": [f"heat capacity {temperature} K" for temperature in _TEMPERATURES],
}


class ResponseFeaturizer:
    """Moduli in GPa, frequencies in 1/cm, and heat capacities as fractions of the classical limit."""

    labels = tuple(label for labels in _LABELS_BY_GROUP.values() for label in labels)
    groups = tuple(group for group, labels in _LABELS_BY_GROUP.items() for _ in labels)

    def __init__(self, device: str = "cpu") -> None:
        self._device = device

    def __call__(self, crystals: Crystals) -> Array:
        return featurize_in_parallel(_featurize_chunk, crystals, self._device, _SITES_PER_JOB)


def _featurize_chunk(network: SevenNet, crystals: Crystals) -> Array:
    primitives = list(map(find_primitive_cell, crystals))
    cells = list(map(build_phonon_supercell, primitives))
    solvers, sources = tee(map(FiniteDifferenceHessian, cells))
    perturbed = (cell for source in sources for cell in source.iter_cells())
    outputs = network.evaluate(perturbed, compute_forces=True)
    table = np.full((len(crystals), len(ResponseFeaturizer.labels)), np.nan)
    for row, primitive, cell, solver in zip(table, primitives, cells, solvers, strict=True):
        hessian = solver.compute_hessian(list(islice(outputs, len(solver))))
        if np.isfinite(hessian).all():  # the network overflows at unphysical densities
            values = _compute_response_features(hessian, cell, len(primitive.numbers))
            row[: len(values)] = values
    return table


def _compute_response_features(
    hessian: Array, cell: Crystal, primitive_site_count: int
) -> list[float]:
    """Return one row's features, or only the clamped moduli if `hessian` has only strain terms."""
    to_gpa = GPA_PER_EV_PER_CUBIC_ANGSTROM * STRAIN_LENGTH**2 / abs(np.linalg.det(cell.lattice))
    clamped, coupling = hessian[:STRAIN_COUNT, :STRAIN_COUNT], hessian[STRAIN_COUNT:, :STRAIN_COUNT]
    if not len(constants := hessian[STRAIN_COUNT:, STRAIN_COUNT:]):
        return _compute_moduli(clamped * to_gpa)
    stiffnesses, modes = np.linalg.eigh(constants)
    mode_coupling = modes.T @ coupling
    relaxed = clamped - mode_coupling.T / np.hypot(stiffnesses, _MIN_MODE_STIFFNESS) @ mode_coupling
    masses = atomic_masses[cell.numbers]
    vibrations = _compute_phonon_features(constants, masses, primitive_site_count)
    return [*_compute_moduli(clamped * to_gpa), *_compute_moduli(relaxed * to_gpa), *vibrations]


def _compute_moduli(stiffness: Array) -> list[float]:
    """Return bulk, shear and Kelvin moduli from the Mandel-form elastic tensor `stiffness`."""
    kelvin, strains = np.linalg.eigh(stiffness)
    dilation = np.square(strains[:3].sum(axis=0)) / 3  # volumetric fraction of each eigenstrain
    compliances = 1 / np.maximum(kelvin, _MIN_KELVIN_MODULUS)
    bulk = dilation @ kelvin / 3, 1 / (3 * dilation @ compliances)
    shear = (1 - dilation) @ kelvin / 10, 2.5 / ((1 - dilation) @ compliances)
    return [*bulk, sum(bulk) / 2, *shear, sum(shear) / 2, *kelvin]


def _compute_frequencies(force_constants: Array, masses: Array) -> Array:
    """Return ascending frequencies without the three translations. Imaginary ones are negative."""
    roots = np.sqrt(masses)
    translations = np.kron(roots[:, None], np.eye(3))
    basis = np.linalg.qr(translations, mode="complete")[0][:, 3:] / roots.repeat(3)[:, None]
    squares = np.linalg.eigvalsh(basis.T @ force_constants @ basis)
    return np.asarray(_WAVENUMBER_FACTOR * np.sign(squares) * np.sqrt(np.abs(squares)))


def _compute_phonon_features(
    force_constants: Array, masses: Array, primitive_site_count: int
) -> list[float]:
    repeats, size = len(masses) // primitive_site_count, 3 * primitive_site_count
    gamma_constants = (
        force_constants.reshape(repeats, size, repeats, size).sum(axis=(0, 2)) / repeats
    )
    gamma = _compute_frequencies(gamma_constants, masses[:primitive_site_count])
    modes = _compute_frequencies(force_constants, masses)
    # A one-atom cell has no modes other than its translations.
    gamma, spectrum = (values if len(values) else np.zeros(1) for values in (gamma, modes))
    # With the translations, the even moments are traces of the dynamical matrix's powers.
    real = np.concatenate([np.zeros(3), modes.clip(min=0)])
    kelvins = np.maximum(real, 1e-3) * _KELVIN_PER_WAVENUMBER
    x = kelvins / (2 * np.array(_TEMPERATURES)[:, None])
    above_threshold = 1 - 1 / (1 + (real[:, None] / _FREQUENCY_THRESHOLDS) ** 16)  # a smooth step
    return [
        *gamma[[-1, 0]],
        *spectrum[[-1, 0]],
        *np.percentile(spectrum, _PERCENTILES),
        np.sum(modes < -_MIN_FREQUENCY) / len(real),
        *above_threshold.mean(axis=0),
        np.exp(np.log(spectrum.clip(min=_MIN_FREQUENCY)).mean()),
        *(np.mean(real**power) ** (1 / power) for power in (1, 2, 4)),
        force_constants.diagonal().mean(),
        *np.square(2 * x * np.exp(-x) / np.expm1(-2 * x)).mean(axis=1),
    ]
