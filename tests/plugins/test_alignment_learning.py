"""Each loss term of each alignment model improves its metric on test crystals."""

from functools import cache

import numpy as np
import pytest

import harness
from harness.kinds.alignment.retrieval import compute_retrieval_outcomes, normalize_latents
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset
from harness_crystal_clip.lookup import Lookup
from harness_crystal_clip.model import CrystalClip
from harness_meidnet.model import Meidnet

TRAIN, TEST = (
    generate_sample_subset(create_sample_schema("alignment"), rows, seed)
    for seed, rows in enumerate((256, 60))
)
# MEIDNet does not standardize properties, and those of Perov-5 are of order 1.
TRAIN_LABELS, TEST_LABELS = (
    (rows.labels - TRAIN.labels.mean(axis=0)) / TRAIN.labels.std(axis=0) for rows in (TRAIN, TEST)
)
SMALL_OPTIONS = {
    "width": 32,
    "layers": 1,
    "branches": 2,
    "epochs": 15,
    "batch_size": 32,
    "learning_rate": 0.015,
}
OPTIONS = {
    Lookup: SMALL_OPTIONS,
    CrystalClip: SMALL_OPTIONS | {"code_width": 32, "decoder_share": 1.0},
    Meidnet: {"epochs": 14, "batch_size": 32, "optimiser": "adamw"},
}


@cache
def fit_model(model_class):
    model = model_class(model_class.Options(**OPTIONS[model_class]), harness.Context(0, "cpu"))
    train = harness.Examples(TRAIN.crystals, TRAIN_LABELS, np.ones(len(TRAIN_LABELS)))
    model.fit(train, train.take(np.arange(0)))
    return model


def encode_test_set(model):
    latents = model.encode_structures(TEST.crystals), model.encode_properties(TEST_LABELS)
    return [normalize_latents(values.astype(float)) for values in latents]


def decode_test_set(model):
    return model.decode(
        *encode_test_set(model), TEST.crystals.site_counts, TEST.crystals.frac_coords % 1
    )


@pytest.mark.parametrize("model", OPTIONS)
def test_retrieval_ranks_matching_properties_above_chance(model):
    ranks = compute_retrieval_outcomes(*encode_test_set(fit_model(model)), np.arange(60))["rank"]
    assert ranks.mean() < 10  # chance is 30.5


@pytest.mark.parametrize("model", [Lookup, CrystalClip])
def test_property_predictions_outperform_mean_baseline(model):
    errors = np.abs(fit_model(model).predict_properties(TEST.crystals) - TEST_LABELS)
    baseline_errors = np.abs(TEST_LABELS - TRAIN_LABELS.mean(axis=0))
    assert (errors.mean(axis=0) < 0.35 * baseline_errors.mean(axis=0)).all()


def test_crystal_clip_separates_matched_from_mismatched_pairs():
    outcomes = compute_retrieval_outcomes(*encode_test_set(fit_model(CrystalClip)), np.arange(60))
    assert outcomes["cosine"].mean() > 0.9 and outcomes["cosine_mismatched"].mean() < 0.15


@pytest.mark.parametrize(("model", "min_probability"), [(CrystalClip, 0.8), (Meidnet, 0.05)])
def test_decoder_recovers_elements(model, min_probability):
    probabilities = decode_test_set(fit_model(model)).element_probabilities
    present = TEST.crystals.fraction_matrix()[TEST.crystals.site_rows, -118:] > 0
    assert probabilities[present].sum() / len(probabilities) > min_probability  # chance is 0.02


def test_crystal_clip_decoder_recovers_cells_and_positions():
    decoded, expected = decode_test_set(fit_model(CrystalClip)), TEST.crystals
    lengths = [
        np.sort(cells[:, :3])
        for cells in (decoded.cell_parameters, harness.compute_cell_parameters(expected.lattices))
    ]
    assert np.abs(lengths[0] - lengths[1]).mean() < 0.3
    # In rock salt, the two sites differ by (0.5, 0.5, 0.5) in fractional coordinates.
    first = expected.site_offsets[:-1][expected.site_counts == 2]
    deltas = (decoded.frac_coords[first + 1] - decoded.frac_coords[first]) % 1
    assert np.abs(deltas - 0.5).mean() < 0.1
