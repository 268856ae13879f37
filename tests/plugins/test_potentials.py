"""SevenNet-0 as featurizers, against reference values from the upstream calculator."""

import re
import subprocess
import sys

import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.stress import voigt_6_to_full_3x3_stress

import harness
import harness_potentials
from harness import (
    Crystal,
    Crystals,
    InputError,
    Registry,
    apply_equivalent_transform,
    reduce_cells,
)
from harness.crystals.transforms import TRANSFORMS
from harness.models.features import compute_features
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness_potentials import hessian
from harness_potentials.cells import SymmetryReducedCell
from harness_potentials.checkpoint import read_checkpoint
from harness_potentials.embeddings import CrystalEmbeddings, SiteEmbeddings
from harness_potentials.network import get_network
from harness_potentials.response import ResponseFeaturizer
from harness_potentials.supercells import build_phonon_supercell, find_primitive_cell
from sevennet_oracle import (
    ALUMINUM,
    MAGNESIA,
    REFERENCE_PATH,
    SILICON,
    STRUCTURES,
    WURTZITE,
    apply_random_displacements,
)


def to_crystals(*structures):
    return Crystals.from_rows(
        Crystal.from_cartesian(atoms.numbers, atoms.positions, atoms.cell[:])
        for atoms in structures
    )


CRYSTALS = to_crystals(*STRUCTURES)


@pytest.fixture(scope="module")
def reference():
    with np.load(REFERENCE_PATH) as arrays:
        return dict(arrays)


def test_reference_file_matches_oracle_structures(reference):
    assert reference["structure_count"] == len(STRUCTURES)
    for index, atoms in enumerate(STRUCTURES):
        for name in ("numbers", "positions", "cell"):
            np.testing.assert_allclose(
                reference[f"{index}/{name}"], getattr(atoms, name)[:], atol=1e-9
            )


def test_site_embeddings_and_energies_match_upstream(reference):
    expected = np.vstack([reference[f"{index}/sites"] for index in range(len(STRUCTURES))])
    assert expected.shape[1] == len(SiteEmbeddings.labels) == len(SiteEmbeddings.groups)
    np.testing.assert_allclose(SiteEmbeddings()(CRYSTALS), expected, rtol=1e-4, atol=1e-4)


def test_crystal_embeddings_energy_stress_and_forces_match_upstream(reference):
    shifts = dict(zip(reference["elements"], reference["shifts"], strict=True))
    for index, (atoms, row) in enumerate(
        zip(STRUCTURES, CrystalEmbeddings()(CRYSTALS), strict=True)
    ):
        sites = reference[f"{index}/sites"][:, :-1]
        results = {name: reference[f"{index}/{name}"] for name in ("energy", "forces", "stress")}
        np.testing.assert_allclose(row[:-6], [*sites.mean(0), *sites[:, -128:].std(0)], atol=1e-4)
        energy, forces = results["energy"] / len(atoms), np.linalg.norm(results["forces"], axis=1)
        shift = np.mean([shifts[number] for number in atoms.numbers])
        normal, shear = np.split(results["stress"] / units.GPa, 2)
        von_mises = np.sqrt(np.square(normal - np.roll(normal, 1)).sum() / 2 + 3 * shear @ shear)
        stresses, rms = [-normal.mean(), von_mises], np.sqrt(np.mean(forces**2))
        np.testing.assert_allclose(row[-6:-4], [energy, energy - shift], atol=1e-5)
        np.testing.assert_allclose(row[-4:], [*stresses, rms, forces.max()], atol=2e-3)


def test_symmetry_reduced_forces_and_stress_match_upstream(reference):
    cells = [SymmetryReducedCell.from_crystal(row) for row in reduce_cells(CRYSTALS)]
    assert [len(cell.centers) for cell in cells] == [2, 2, 2, 1, 4, 1, 3]
    outputs = get_network("cpu").evaluate(cells, compute_forces=True)
    for index, (atoms, actual) in enumerate(zip(STRUCTURES, outputs, strict=True)):
        np.testing.assert_allclose(actual.forces, reference[f"{index}/forces"], atol=1e-4)
        expected_stress = voigt_6_to_full_3x3_stress(reference[f"{index}/stress"])
        np.testing.assert_allclose(actual.virial / atoms.get_volume(), expected_stress, atol=1e-5)


def test_forces_are_computed_under_inference_mode_and_autocast():
    import torch

    with torch.inference_mode(), torch.autocast("cpu"):
        inside = CrystalEmbeddings()(CRYSTALS)
    np.testing.assert_array_equal(inside, CrystalEmbeddings()(CRYSTALS))


def compute_response(atoms):
    return dict(
        zip(ResponseFeaturizer.labels, ResponseFeaturizer()(to_crystals(atoms))[0], strict=True)
    )


def test_clamped_moduli_match_voigt_reuss_hill_formulas(reference):
    constants, actual = reference["wurtzite_clamped_constants"], compute_response(WURTZITE)

    def sum_blocks(matrix):
        return matrix[:3, :3].trace(), np.triu(matrix[:3, :3], 1).sum(), matrix[3:, 3:].trace()

    constants = (constants + constants.T) / 2
    (a, b, c), (p, q, r) = sum_blocks(constants), sum_blocks(np.linalg.inv(constants))
    bulks, shears = (
        ((a + 2 * b) / 9, 1 / (p + 2 * q)),
        ((a - b + 3 * c) / 15, 15 / (4 * p - 4 * q + 3 * r)),
    )
    for modulus, (voigt, reuss) in {"bulk": bulks, "shear": shears}.items():
        means = [actual[f"clamped {modulus} {mean}"] for mean in ("Voigt", "Reuss", "Hill")]
        assert means == pytest.approx([voigt, reuss, (voigt + reuss) / 2], rel=3e-3)


def test_relaxed_moduli_match_explicit_relaxation(reference):
    (c11, c12, *_), (*_, c44, _, _) = reference["silicon_relaxed_constants"]
    actual = compute_response(SILICON)
    expected = sorted([c11 + 2 * c12, *[c11 - c12] * 2, *[2 * c44] * 3])
    assert [actual[f"relaxed Kelvin {n}"] for n in range(1, 7)] == pytest.approx(expected, rel=5e-3)
    assert actual["relaxed shear Voigt"] < 0.9 * actual["clamped shear Voigt"]


def test_frequencies_match_single_atom_finite_differences(reference):
    highest = reference["magnesia_wavenumbers"][-1]
    assert compute_response(MAGNESIA)["highest zone-centre frequency"] == pytest.approx(
        highest, rel=2e-3
    )
    actual = compute_response(ALUMINUM)
    cell = build_phonon_supercell(find_primitive_cell(to_crystals(ALUMINUM)[0]))
    assert len(cell.numbers) == 8
    modes = reference["aluminium_supercell_wavenumbers"]
    x = modes * units.invcm / (units.kB * 300)
    expected = {
        "highest frequency": modes[-1],
        "lowest frequency": modes[0],
        "frequency percentile 50": np.median(modes),
        "frequency moment 2": np.sqrt(modes @ modes / 24),
        "heat capacity 300 K": (3 + np.sum(x**2 * np.exp(x) / np.expm1(x) ** 2)) / 24,
        "imaginary share": 0,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=2e-3)


def test_unstable_crystal_has_imaginary_modes_and_finite_moduli():
    actual = compute_response(bulk("Cu", "sc", a=2.4))
    assert actual["imaginary share"] > 0 > actual["lowest frequency"]
    assert np.isfinite(list(actual.values())).all()


def test_symmetry_reduces_evaluation_count_and_preserves_hessian(monkeypatch):
    def compute_hessian():
        solver = hessian.FiniteDifferenceHessian(reduce_cells(CRYSTALS)[0])
        outputs = list(get_network("cpu").evaluate(solver.iter_cells(), compute_forces=True))
        return solver.compute_hessian(outputs), len(outputs)

    reduced, reduced_count = compute_hessian()
    monkeypatch.setattr(
        hessian.SymmetryGroup, "from_crystal", lambda cell: hessian.SymmetryGroup.make_trivial(9)
    )
    full, full_count = compute_hessian()
    assert (reduced_count, full_count) == (12, 60)
    np.testing.assert_allclose(reduced, full, atol=0.02)


def test_only_clamped_moduli_are_computed_above_size_limit():
    actual = compute_response(apply_random_displacements(bulk("Al", cubic=True) * (3, 2, 2), 0.05))
    assert all(np.isfinite(value) == name.startswith("clamped") for name, value in actual.items())


def test_primitive_cell_preserves_chirality():
    left = CRYSTALS[0]
    enantiomers = Crystals.from_rows(
        [left, Crystal.from_sites(left.numbers, left.frac_coords, -left.lattice)]
    )
    expected = CrystalEmbeddings()(enantiomers)[:, :1024]
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    actual = CrystalEmbeddings()(Crystals.from_rows(map(find_primitive_cell, enantiomers)))[
        :, :1024
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("featurizer", [CrystalEmbeddings, ResponseFeaturizer])
def test_features_are_invariant_to_equivalent_transforms(featurizer):
    crystals = Crystals.concatenate(
        [CRYSTALS, generate_sample_subset(create_sample_schema("regression"), 6, 2).crystals]
    )
    expected = featurizer()(crystals)
    for transform in TRANSFORMS:
        change = np.abs(featurizer()(apply_equivalent_transform(crystals, transform)) - expected)
        assert (change <= 3e-4 * expected.std(axis=0)).all(), transform


def test_sklearn_model_on_embeddings_passes_conformance_check():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVR

    estimator = make_pipeline(StandardScaler(), SVR(tol=1e-9))
    harness.assert_conforms(harness.sklearn_model("on-sevennet", estimator, "sevennet"))


@pytest.mark.parametrize("name", ["sevennet", "sevennet-sites", "sevennet-response"])
def test_unsupported_element_gives_nan_row_and_warning(name, capsys):
    table = compute_features(Registry(), name, to_crystals(bulk("Ra", "bcc", a=5.1), bulk("Al")))
    assert np.isnan(table[0]).all() and np.isfinite(table[1]).all()
    message = capsys.readouterr().err
    assert name in message and re.search(r"\bRa\b", message)


def test_supported_elements_match_upstream(reference):
    assert reference["elements"].tolist() == list(harness_potentials.SUPPORTED_ELEMENTS)


def test_listing_imports_neither_sevenn_nor_torch():
    code = "import sys, harness; harness.Registry().get_featurizer('sevennet'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "harness_potentials" in modules and not {"torch", "sevenn"} & set(modules)


def test_featurizing_imports_neither_sevenn_nor_e3nn():
    code = (
        "import sys, harness; from harness_potentials.embeddings import SiteEmbeddings;"
        "crystal = harness.Crystal.from_cartesian([13], [[0, 0, 0]], [[3, 0, 0], [0, 3, 0], [0, 0, 3]]);"
        "SiteEmbeddings()(harness.Crystals.from_rows([crystal])); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "harness_potentials.checkpoint" in modules and not {"sevenn", "e3nn"} & set(modules)


def test_a_missing_or_modified_checkpoint_is_rejected(tmp_path):
    path = tmp_path / "checkpoint.pth"
    with pytest.raises(InputError, match=r"Cannot read .*checkpoint\.pth.*pip install"):
        read_checkpoint(path)
    content = bytearray(harness_potentials.find_checkpoint_files()[0].read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"checkpoint\.pth has SHA-256.*pip install"):
        read_checkpoint(path)


def test_reading_the_checkpoint_preserves_the_unpicklers_allowlist():
    from torch.serialization import get_safe_globals, safe_globals

    with safe_globals([np.ndarray]):
        expected = set(get_safe_globals())
        read_checkpoint(harness_potentials.find_checkpoint_files()[0])
        assert set(get_safe_globals()) == expected


def test_missing_sevenn_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sevenn", None)
    with pytest.raises(InputError, match=r"sevennet\b.*\bsevenn\b.*pip install .*potentials"):
        compute_features(Registry(), "sevennet", CRYSTALS)
