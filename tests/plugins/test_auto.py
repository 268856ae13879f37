import json
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch
from scipy import optimize, spatial
from sklearn.metrics import balanced_accuracy_score

import harness
from harness import Examples
from harness.toolkit.training.ensemble import fit_as_stack
from harness_auto.blend import ClassificationBlender, RegressionBlender
from harness_auto.budget import plan_budget
from harness_auto.columns import FeatureMatrix
from harness_auto.cross_validation import CrossValidationData, assign_inner_folds
from harness_auto.kernel_math import compute_pairwise_distances, fit_distance_weights, solve_duals
from harness_auto.model import Auto
from harness_auto.options import AutoOptions
from harness_auto.target_transform import TargetTransform, find_point_mass, fit_physical_baseline

TINY_OPTIONS = {"epochs": 2, "rounds": 40, "minutes": 0.02}
TABULAR_OPTIONS = {"learners": ["trees", "kernel"], "rounds": 60, "minutes": 0.1}
FORMULA_FEATURIZERS = harness.Registry().get_model("auto").featurizers


def make_formula_table(count, seed=0):
    """Return a table of random ternary formulas, and their (rows, 3) atomic fractions."""
    fractions = np.random.default_rng(seed).dirichlet([2, 2, 2], count).clip(0.01).round(4)
    formulas = [f"Fe{a}Al{b}O{c}" for a, b, c in fractions]
    return pandas.DataFrame({"formula": formulas}), fractions / fractions.sum(axis=1, keepdims=True)


def make_examples(labels, groups=None):
    crystals = harness.read_crystals(list(make_formula_table(len(labels))[0]["formula"]))[1]
    groups = None if groups is None else np.array(groups)
    return Examples(crystals, np.asarray(labels), np.ones(len(labels)), groups=groups)


def create_model(classes=0, **options):
    context = harness.Context(
        0, "cpu", featurizers=FORMULA_FEATURIZERS, problem=harness.ProblemShape(classes)
    )
    return Auto(AutoOptions(**options), context)


def run_auto(table, options=TABULAR_OPTIONS, **request):
    (run,) = harness.run("auto", data=table, target="y", options=options, **request)
    return run, run.record.notes["auto"]


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "squared"])
def test_pairwise_distances_match_scipy(metric):
    rows, others = (np.random.default_rng(n).normal(size=(n, 7)) for n in (5, 300))
    name = {"manhattan": "cityblock", "squared": "sqeuclidean"}.get(metric, metric)
    expected = spatial.distance.cdist(rows, others, name)
    np.testing.assert_allclose(
        compute_pairwise_distances(rows, others, metric), expected, rtol=1e-5
    )


def test_dual_solution_matches_scipy_minimize():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(40, 3)), rng.standard_t(2, 40)
    kernel = np.exp(-compute_pairwise_distances(points, points, "manhattan") / 2)
    upper = np.where(np.arange(40) < 8, 0.0, 1.5)
    lower = -upper * (np.arange(40) < 30)
    matrix = kernel + 0.05 * np.eye(40)
    expected = optimize.minimize(
        lambda a: (a @ matrix @ a / 2 - a @ targets, matrix @ a - targets),
        np.zeros(40), jac=True, bounds=list(zip(lower, upper, strict=True)), tol=1e-14,
    ).x  # fmt: skip
    actual = solve_duals(kernel.copy(), 0.05, *(v[:, None] for v in (targets, lower, upper)))
    np.testing.assert_allclose(actual[:, 0], expected, atol=0.02)


def test_distance_weights_select_informative_feature():
    points = np.random.default_rng(0).normal(size=(150, 2))
    distances = [
        compute_pairwise_distances(column[:, None], column[:, None], "squared") / 2
        for column in points.T
    ]
    weights, _ = fit_distance_weights(distances, np.sin(2 * points[:, 1:]))
    assert weights[1] > 30 * weights[0]


@pytest.mark.parametrize("name", ["networks", "trees", "kernel"])
def test_out_of_fold_outputs_do_not_leak_labels(name):
    """The labels are random, so only leakage could correlate the outputs with them."""
    noise = make_examples(np.random.default_rng(1).normal(size=400))
    model = create_model(learners=[name], epochs=12, rounds=100, minutes=0.01)
    model.fit(noise, noise.take(np.arange(0)))
    data = CrossValidationData(
        noise, model._load_features(noise.crystals), assign_inner_folds(noise, 2, seed=0)
    )
    outputs = model._create_learner(name).fit(data)
    assert np.corrcoef(outputs, noise.labels[data.holdout_indices])[0, 1] < 0.25


def test_inner_folds_do_not_split_groups():
    groups = np.repeat(np.arange(30), 4)
    folds = assign_inner_folds(make_examples(np.zeros(120), groups), 4, seed=0)
    assert set(folds) == {-1, 0, 1, 2, 3}
    assert (np.ptp(folds.reshape(30, 4), axis=1) == 0).all()


def test_log_transform_is_selected_for_exponential_target():
    table, fractions = make_formula_table(250)
    run, notes = run_auto(table.assign(y=np.exp(12 * fractions[:, 0])))
    assert notes["logarithm"] and notes["spike"] is None
    assert run.record.metrics["mae_over_mad"] < 0.25
    assert not run_auto(table.assign(y=fractions[:, 0] - 0.3))[1]["logarithm"]


def test_validation_set_is_the_holdout_and_its_zero_label_disables_log_transform():
    labels = np.exp(12 * make_formula_table(650)[1][:, 0])
    labels[-1] = 0
    dataset, model = make_examples(labels), create_model(**TABULAR_OPTIONS)
    model.fit(dataset.take(np.arange(150)), dataset.take(np.arange(150, 650)))
    notes = model.context.notes["auto"]
    assert notes["held_rows"] == 500 and not notes["logarithm"]
    assert notes["error"] == pytest.approx(
        np.abs(model.predict(dataset.crystals).prediction - labels)[150:].mean(), rel=1e-3
    )


def test_point_mass_is_detected_without_bounds_and_predicted_exactly():
    table, fractions = make_formula_table(400)
    band_gaps = np.where(fractions[:, 2] > 0.35, 1 + 3 * fractions[:, 1], 0)
    run, notes = run_auto(table.assign(y=band_gaps))
    predictions = run.predictions()[1]["prediction"]
    assert notes["spike"] == 0 and predictions.min() == 0
    assert abs(np.mean(predictions == 0) - np.mean(band_gaps == 0)) < 0.15
    assert run.record.metrics["mae_over_mad"] < 0.1


def test_ordinal_target_has_no_point_mass():
    assert find_point_mass(np.repeat([1.0, 2, 3], 50)) is None


def test_conditions_are_used_as_features():
    table, fractions = make_formula_table(40)
    table = table.assign(base=fractions[:, 0]).merge(
        pandas.Series(range(300, 900, 100), name="T"), "cross"
    )
    table["y"] = table.pop("base") + table["T"] / 100
    run, _ = run_auto(table, inputs=["T"])
    assert run.record.metrics["mae_over_mad"] < 0.1


def test_intervals_have_90_percent_coverage():
    rng = np.random.default_rng(0)

    def sample_predictions(count):
        labels, stds = rng.normal(size=count), rng.lognormal(size=count)
        return {name: labels + stds * rng.normal(size=count) for name in "ab"}, labels

    (predictions, labels), (test_predictions, y_true) = (
        sample_predictions(1500),
        sample_predictions(20_000),
    )
    interval = RegressionBlender.fit(predictions, make_examples(labels))(test_predictions)
    assert 0.88 < np.mean((interval.lower <= y_true) & (y_true <= interval.upper)) < 0.92


def test_blend_weights_are_proportional_to_precision():
    rng = np.random.default_rng(0)
    labels = rng.normal(size=1500)
    predictions = {name: labels + std * rng.normal(size=1500) for name, std in [("a", 1), ("b", 2)]}
    assert RegressionBlender.fit(predictions, make_examples(labels)).shares["a"] == pytest.approx(
        0.8, abs=0.05
    )


def test_overconfident_logits_are_calibrated():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (1500, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    blend = ClassificationBlender.fit(
        {"overconfident": 4 * logits, "noise": rng.normal(size=logits.shape)}, make_examples(labels)
    )
    assert (
        blend.shares["overconfident"] == pytest.approx(0.25, abs=0.02)
        and blend.shares["noise"] < 0.1
    )


def test_balanced_decision_improves_balanced_accuracy_with_same_probabilities():
    table, fractions = make_formula_table(900)
    is_rare = np.random.default_rng(1).random(900) < 0.45 * (fractions[:, 0] > 0.45)
    table, request = table.assign(y=np.where(is_rare, "rare", "common")), {"kind": "classification"}
    balanced, likeliest = (
        run_auto(table, TABULAR_OPTIONS | {"decision": decision}, **request)[0]
        for decision in ("balanced", "likeliest")
    )
    assert balanced.record.metrics["log_loss"] == likeliest.record.metrics["log_loss"]
    assert balanced.record.metrics["balanced_accuracy"] > 0.8
    assert likeliest.record.metrics["balanced_accuracy"] < 0.7
    # An ensemble of runs uses the same decision rule.
    with warnings.catch_warnings(action="ignore"):  # about an out-of-domain test row
        ensemble = harness.predict([balanced.path, balanced.path], list(table["formula"]))
    assert balanced_accuracy_score(table["y"], ensemble["prediction"]) > 0.8


def test_physical_baseline_selects_feature_and_handles_missing_values():
    rng, train = np.random.default_rng(0), make_examples(np.zeros(200))
    physics, fractions = rng.normal(size=(200, 5)), train.crystals.fraction_matrix()
    labels = 3 * physics[:, 2] + 4 * fractions[:, 8]
    physics[0] = np.nan
    features = FeatureMatrix(train.crystals, {"physics": physics, "fractions": fractions})
    baseline = fit_physical_baseline(features, labels, log_scale=False)
    y_pred = TargetTransform(False, baseline).inverse_transform(np.zeros(200), features)
    assert baseline.column == 2 and labels.min() <= y_pred[0] <= labels.max()
    np.testing.assert_allclose(y_pred[1:], labels[1:], atol=0.02)
    assert fit_physical_baseline(features, rng.normal(size=200), log_scale=False) is None


@pytest.mark.parametrize(
    ("labels", "groups", "classes"),
    [
        ([2.0], None, 0),
        ([1.0, 2.0, 4.0], None, 0),
        ([5.0] * 30, None, 0),
        (np.arange(30.0), np.zeros(30), 0),
        ([0.0] * 20 + [*range(1, 13)], [*range(20)] + [99] * 12, 0),
        ([0, 1], None, 2),
        ([0] * 20 + [2], None, 3),
    ],
)
def test_fit_handles_degenerate_training_sets(labels, groups, classes):
    train, model = make_examples(labels, groups), create_model(classes, **TINY_OPTIONS)
    model.fit(train, train.take(np.arange(0)))
    y_pred = model.predict(train.crystals)
    y_pred = y_pred.prediction if isinstance(y_pred, harness.Interval) else y_pred
    json.dumps(model.context.notes, allow_nan=False)
    if classes:
        np.testing.assert_allclose(y_pred.sum(axis=1), 1)
    else:
        assert np.abs(y_pred - np.mean(labels)).max() <= np.ptp(labels) + 0.3 * np.mean(labels)


def test_budget_scales_with_minutes():
    crystals = make_examples(np.zeros(2000)).crystals
    short, long = (plan_budget(crystals, False, 1, AutoOptions(minutes=m)) for m in (0.05, 0.4))
    assert long.networks * long.epochs == pytest.approx(8 * short.networks * short.epochs, rel=0.1)
    assert long.rounds > short.rounds and long.kernel_rows > short.kernel_rows


def test_auto_passes_conformance_check_on_formulas():
    harness.assert_conforms("auto", options=TINY_OPTIONS | {"structures": False}, device="cpu")


def test_structures_are_used_only_if_all_rows_have_one_or_partial_is_set(demo, capsys):
    crystals = demo.catalog.crystals.take(np.arange(80))
    table = pandas.DataFrame({"structure": crystals.to_pymatgen(), "y": crystals.volumes})
    assert run_auto(table)[1]["reads"] == "structures"
    for structure in table["structure"][:10]:
        structure[0] = {"Cu": 0.5, "Au": 0.5}  # a disordered crystal is read as a composition
    run, notes = run_auto(table)
    assert notes["reads"] == "formulas" and re.search(r"\b10 of 80\b", capsys.readouterr().err)
    assert np.isfinite(harness.load_model(run).predict("Cu3Au"))
    assert run_auto(table, partial=True)[1]["reads"] == "structures"


def test_pretrained_preset_declares_external_data_and_leaderboard_rejects_leakage(demo):
    pytest.importorskip("sevenn")
    ids = demo.catalog.ids[:70]
    source = harness.Source(
        lambda paths: harness.Labels(ids, demo.labels.get_values(ids)[:, 0]), ()
    )
    task = harness.TaskSpec(
        "leaked", demo.task.crystals, source, {"y": ""}, given_away_by=("MPtrj",)
    )
    fast, pretrained = (
        harness.run("auto", task, preset=preset, options=TINY_OPTIONS)[0]
        for preset in ("fast", "pretrained")
    )
    assert not fast.record.outside_data and "SevenNet-0" in pretrained.record.outside_data[0]
    assert "informed networks" in pretrained.record.notes["auto"]["shares"]
    assert harness.add_results([fast], plugins=[task])
    with pytest.raises(harness.RunError, match=r"(?s)(?=.*MPtrj).*\bleaked\b"):
        harness.add_results([pretrained], plugins=[task])


def test_networks_train_stacked_under_autocast(demo, monkeypatch):
    """Exercise the GPU code path on the CPU."""
    pytest.importorskip("sevenn")

    def fit_stacked(groups, train, context):
        for member in groups[0].members:
            member.initialize(train)
        fit_as_stack(groups[0], member.training_batches(train.crystals), train)

    monkeypatch.setattr("harness.toolkit.fit_teams", fit_stacked)
    monkeypatch.setattr("harness_auto.model.should_use_responses", lambda *_: False)
    monkeypatch.setattr(
        "harness.toolkit.training.loop.enable_mixed_precision",
        lambda *_: torch.autocast("cpu", torch.bfloat16),
    )
    crystals = demo.catalog.crystals.take(np.arange(64))
    train = Examples(
        crystals, crystals.volumes / crystals.site_counts, np.ones(64), groups=np.zeros(64)
    )
    for name, potential in (("networks", False), ("informed networks", True)):
        model = create_model(learners=[name], potential=potential, epochs=8, minutes=0.001)
        model.context.featurizers += model.options.chosen_featurizers(False)
        model.fit(train, train.take(np.arange(0)))
        assert train.mae(model.predict(crystals)) < 0.5 * train.mae(train.labels.mean())


def test_pretrained_preset_passes_conformance_check():
    pytest.importorskip("sevenn")
    spec = replace(
        harness.Registry().get_model("auto"), name="auto-regression", kinds=("regression",)
    )
    harness.assert_conforms(spec, preset="pretrained", options=TINY_OPTIONS, device="cpu")
