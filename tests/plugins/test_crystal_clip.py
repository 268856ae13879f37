import json

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import harness
from harness.kinds.alignment.retrieval import compute_retrieval_outcomes, normalize_latents
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness_crystal_clip.decoder import DecoderOutput, StructureDecoder
from harness_crystal_clip.lookup import encode_as_angles
from harness_crystal_clip.model import (
    ContrastiveCandidates,
    CrystalClip,
    CrystalClipNetwork,
    CrystalClipOptions,
)
from harness_crystal_clip.pairs import compute_element_ranks
from harness_crystal_clip.targets import (
    DecoderTargets,
    compute_reconstruction_loss,
    solve_soft_assignment,
)
from helpers import PROJECT_ROOT

# Each crystal has 2 to 5 atoms.
CRYSTALS = generate_sample_subset(create_sample_schema("alignment"), 40, seed=0).crystals
ALL_ROWS = np.arange(len(CRYSTALS))


def build_targets(crystals, rows, fraction=1.0):
    ranks = compute_element_ranks(crystals, np.arange(119.0)[::-1])
    return DecoderTargets(crystals, ranks, "cpu").take(rows, fraction)


def make_random_decoder_output(slots=5):
    torch.manual_seed(0)
    return StructureDecoder(16, 16)(torch.randn(len(CRYSTALS), 16), slots)


def test_decoder_loss_is_invariant_to_axes_origin_and_site_order():
    permuted = harness.Crystals.from_rows(
        harness.Crystal.from_sites(c.numbers, -c.frac_coords[:, [1, 2, 0]], c.lattice[[1, 2, 0]])
        for c in CRYSTALS
    )
    transformed = harness.apply_equivalent_transform(
        harness.apply_equivalent_transform(permuted, "atom order"), "translation"
    )
    rows = np.flatnonzero(CRYSTALS.site_counts == 5)
    decoded = DecoderOutput(*(part[rows] for part in make_random_decoder_output()))
    losses = [
        compute_reconstruction_loss(decoded, build_targets(c, rows))
        for c in (CRYSTALS, transformed)
    ]
    torch.testing.assert_close(*losses, atol=1e-4, rtol=0)


def test_decoder_loss_is_invariant_to_padding():
    cells, phases, logits = decoded = make_random_decoder_output()
    unbatched = [
        compute_reconstruction_loss(
            DecoderOutput(cells[[row]], phases[[row], :atoms], logits[[row], :atoms]),
            build_targets(CRYSTALS, np.array([row])),
        )
        for row, atoms in enumerate(CRYSTALS.site_counts)
    ]
    batched = compute_reconstruction_loss(decoded, build_targets(CRYSTALS, ALL_ROWS))
    torch.testing.assert_close(batched, torch.stack(unbatched).mean(), atol=1e-4, rtol=0)


def test_decoder_loss_is_zero_for_equivalent_structure():
    rows = np.flatnonzero(CRYSTALS.site_counts == 5)
    targets = build_targets(CRYSTALS, rows)
    # Reverse the order of each element's sites, and apply a non-identity axis transform.
    order = np.array([np.lexsort((-np.arange(5), -row)) for row in targets.elements.numpy()])
    assert (order != np.arange(5)).any(axis=1).all()
    transform = 29
    phases = targets.phases[:, :, 0] @ targets.phase_transforms[transform].T
    phases = phases[np.arange(len(rows))[:, None], order]
    logits = 30.0 * torch.nn.functional.one_hot(targets.elements, 118)
    decoded = DecoderOutput(targets.cells[:, transform], phases, logits)
    assert compute_reconstruction_loss(decoded, targets) < 1e-5


@pytest.mark.parametrize("sites", [3, 8, 20])
def test_soft_assignment_approximates_exact_assignment(sites):
    scores = np.random.default_rng(sites).uniform(-3, 3, (200, sites, sites))
    weights = solve_soft_assignment(torch.tensor(scores)).numpy()
    exact = np.array([linear_sum_assignment(matrix, maximize=True)[1] for matrix in scores])
    assert (weights.argmax(axis=2) == exact).mean() > 0.75
    assert (weights.argmax(axis=2) == exact).mean() > (scores.argmax(axis=2) == exact).mean() + 0.1


def test_decoder_batch_is_limited_for_large_cells():
    large = CRYSTALS.take(CRYSTALS.site_counts == 5)
    for _ in range(6):
        large = harness.apply_equivalent_transform(large, "supercell")
    rows, slots = build_targets(large, np.arange(len(large))).elements.shape
    assert 1 <= rows < len(large) and slots >= large.site_counts.max()


def test_sampled_negatives_exclude_equal_labels(monkeypatch):
    monkeypatch.setattr("harness_crystal_clip.model._MAX_CANDIDATE_COUNT", 1)
    monkeypatch.setattr("torch.randint", lambda *_, device: torch.tensor([2]))
    network, positives = (
        CrystalClipNetwork(CrystalClipOptions(width=16), 2),
        torch.tensor([2, 2, 2]),
    )
    candidates = ContrastiveCandidates(torch.randn(4, 2), positives, torch.rand(4))
    assert network._compute_contrastive_loss(torch.randn(3, 2), positives, candidates) == 0


def test_lookup_latents_rank_candidates_by_euclidean_distance():
    rng = np.random.default_rng(0)
    predicted, candidates = rng.normal(size=(300, 2)), rng.normal(size=(50, 2))
    positives = rng.integers(50, size=300)
    latents = (normalize_latents(encode_as_angles(values)) for values in (predicted, candidates))
    distances = cdist(predicted, candidates)
    ranks = (distances <= distances[np.arange(300), positives, None]).sum(axis=1)
    # Distances that agree to four digits can swap ranks.
    assert (compute_retrieval_outcomes(*latents, positives)["rank"] == ranks).mean() > 0.99


def test_format_1_model_reproduces_stored_outputs():
    directory = PROJECT_ROOT / "tests/fixtures/crystal-clip-format-1"
    expected = json.loads((directory / "expected.json").read_text())
    model = CrystalClip(CrystalClipOptions(**expected.pop("options")), harness.Context(0, "cpu"))
    model.load(directory)
    crystals = harness.Crystals.from_rows(
        harness.Crystal.from_sites(*map(np.array, parts)) for parts in expected.pop("crystals")
    )
    latents = (
        model.encode_structures(crystals),
        model.encode_properties(np.array(expected.pop("labels"))),
    )
    decoded = model.decode(*latents, crystals.site_counts, None)
    actual = {
        "properties": model.predict_properties(crystals),
        "structure_latents": latents[0],
        "property_latents": latents[1],
        "cell_parameters": decoded.cell_parameters,
        "frac_coords": decoded.frac_coords,
        "likeliest": decoded.element_probabilities.max(axis=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-4, err_msg=name)
