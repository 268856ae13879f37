"""The alignment protocol, tested with models that try to exploit it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.kinds.alignment.retrieval import compute_retrieval_outcomes, normalize_latents
from harness.plugin_tools.samples import create_sample_schema, generate_sample_subset

ROWS = generate_sample_subset(create_sample_schema("alignment"), 300, seed=0)
CRYSTALS = ROWS.crystals.take(ROWS.crystals.site_counts == 5)
LABELS = ROWS.labels[ROWS.crystals.site_counts == 5]
IDS = [f"m{row}" for row in range(len(CRYSTALS))]
TASK = harness.TaskSpec(
    "toy",
    harness.Source(lambda paths: harness.Catalog(IDS, CRYSTALS), ()),
    harness.Source(
        lambda paths: harness.Labels(IDS, LABELS, {"fixed": {"train": IDS[40:], "test": IDS[:40]}}),
        (),
    ),
    {"first": "", "second": ""},
    kind="alignment",
    splits=("fixed",),
)


class ConstantModel(harness.AlignmentModel):
    def fit(self, *_):
        pass

    save = load = fit

    def encode_structures(self, crystals):
        return np.ones((len(crystals), 4))

    encode_properties = encode_structures

    def predict_properties(self, crystals):
        return np.zeros((len(crystals), 2))

    def decode(self, structures, properties, counts, true_frac_coords):
        sites = counts.sum()
        return harness.DecodedStructures(
            np.full((len(counts), 6), np.nan), np.zeros((sites, 3)), np.ones((sites, 118))
        )


class CoordinateCopyingModel(ConstantModel):
    """Stores the elements and the cell in its latent, and copies the true coordinates."""

    def encode_structures(self, crystals):
        cells = harness.compute_cell_parameters(crystals.lattices)
        return np.column_stack([np.ones(len(crystals)), crystals.numbers.reshape(-1, 5), cells])

    def encode_properties(self, properties):
        return np.ones((len(properties), 12))

    def decode(self, structures, properties, counts, true_frac_coords):
        values = structures[:, 1:] / structures[:, :1]
        coords = (
            np.random.default_rng(0).random((counts.sum(), 3))
            if true_frac_coords is None
            else true_frac_coords
        )
        return harness.DecodedStructures(
            values[:, 5:], coords, np.eye(118)[np.rint(values[:, :5]).astype(int).ravel() - 1]
        )


def compute_metrics(model):
    return harness.run(harness.ModelSpec("trial", model, kinds=("alignment",)), TASK)[0].metrics


def test_constant_latent_ranks_last_and_invalid_cell_never_matches():
    metrics = compute_metrics(ConstantModel)
    assert (metrics["cosine"], metrics["cosine_mismatched"], metrics["l2"]) == (1, 1, 0)
    assert metrics["top1"] == metrics["top5"] == metrics["match_likely"] == 0
    assert metrics["length_error_blind"] > 3


def test_decoder_that_copies_true_coordinates_fails_without_them():
    metrics = compute_metrics(CoordinateCopyingModel)
    assert metrics["match_likely"] == metrics["match_sampled"] == metrics["composition_blind"] == 1
    assert metrics["match_blind"] <= 0.05


@pytest.mark.parametrize("shared", [False, True], ids=["on the instance", "between instances"])
def test_caching_encoder_inputs_does_not_improve_match_rate(shared):
    shared_state, calls = {}, []

    class InputCachingModel(ConstantModel):
        def encode_structures(self, crystals):
            calls.append("structures")
            (shared_state if shared else vars(self))["seen"] = crystals
            return super().encode_structures(crystals)

        def encode_properties(self, properties):
            calls.append("properties")
            assert np.array_equal(properties, np.unique(LABELS, axis=0))
            return np.ones((len(properties), 4))

        def decode(self, *inputs):
            cached = (shared_state if shared else vars(self)).get("seen")
            if cached is None:
                return super().decode(*inputs)
            return harness.DecodedStructures(
                harness.compute_cell_parameters(cached.lattices),
                cached.frac_coords,
                np.eye(118)[cached.numbers - 1],
            )

    assert compute_metrics(InputCachingModel)["match_blind"] <= (0.1 if shared else 0)
    assert calls[:2] == ["structures", "properties"]


@given(st.integers(0, 10**6))
def test_retrieval_equals_the_square_matrix_definition(seed):
    rng = np.random.default_rng(seed)
    structures = normalize_latents(rng.normal(size=(30, 5)))
    candidates = normalize_latents(rng.normal(size=(9, 5)))
    true_indices = rng.integers(9, size=30)
    outcomes = compute_retrieval_outcomes(structures, candidates, true_indices)
    pairs = structures @ candidates[true_indices].T
    assert np.array_equal(
        outcomes["rank"] == 1, (structures @ candidates.T).argmax(axis=1) == true_indices
    )
    np.testing.assert_allclose(
        outcomes["cosine_mismatched"],
        pairs.mean(axis=1, where=true_indices[:, None] != true_indices),
    )
    np.testing.assert_allclose(outcomes["l2"] ** 2, 2 - 2 * pairs.diagonal())


def test_matcher_receives_true_structure_first_and_task_tolerances(monkeypatch):
    from pymatgen.analysis.structure_matcher import StructureMatcher

    from harness.kinds.alignment.matching import match_structures

    calls, true = [], CRYSTALS.take([0])
    monkeypatch.setattr(
        StructureMatcher,
        "fit",
        lambda self, a, b: calls.append((len(a), len(b), self.stol, self.ltol, self.angle_tol)),
    )
    match_structures(
        true,
        [harness.apply_equivalent_transform(true, "supercell")],
        harness.Registry().get_task("perov5-alignment").scoring["matcher"],
    )
    assert calls == [(5, 10, 0.5, 0.3, 10)]


def test_validation_holdout_is_ten_percent_unless_disabled():
    spec = harness.ModelSpec("trial", ConstantModel, kinds=("alignment",))
    with_holdout, without_holdout = (
        harness.run(spec, TASK, options={"spare_validation": flag})[0].ids()
        for flag in (True, False)
    )
    assert len(with_holdout["val"]) == round(len(IDS[40:]) / 10)
    assert sorted(with_holdout["train"] + with_holdout["val"]) == sorted(IDS[40:])
    assert (without_holdout["train"], without_holdout["val"]) == (IDS[40:], [])


@pytest.mark.parametrize("model", ["meidnet", "crystal-clip"])
def test_built_in_models_train_without_validation_rows(model):
    (run,) = harness.run(model, TASK, options={"spare_validation": False, "epochs": 2})
    assert (run.record.val_metrics, len(run.curve())) == ({}, 2)
    assert harness.load_model(run).predict(CRYSTALS.take([0, 1])).shape == (2, 2)
