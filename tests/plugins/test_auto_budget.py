"""The time limit that `minutes` sets on a fit of `auto`."""

import time
from dataclasses import replace

import numpy as np
import pytest

import harness
from harness import Examples
from harness_auto.budget import TrainingBudget
from harness_auto.cost_model import CostEstimator, Workload
from harness_auto.model import Auto
from harness_auto.options import AutoOptions
from harness_auto.sampling import sample_rows
from harness_auto.time_limit import limit_budget

BUDGET = TrainingBudget(minutes=0.2, networks=2, epochs=20, rounds=200, kernel_rows=3000)
WORKLOAD = Workload(
    learner_names=["networks", "trees", "kernel"], row_count=45_000, group_count=45_000,
    max_group_fraction=0, val_row_count=0, class_count=0, condition_count=0, has_point_mass=False,
    has_structures=True, has_potential=False, sites_per_row=10, network_row_seconds=2e-4,
)  # fmt: skip


def make_examples(row_count, class_count=0):
    """Return rows drawn from 1,000 random formulas, with labels that depend on the formula."""
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet([2, 2, 2], 1000).clip(0.01).round(4)
    crystals = harness.read_crystals([f"Fe{a}Al{b}O{c}" for a, b, c in fractions])[1]
    rows = rng.integers(1000, size=row_count)
    labels = rng.normal(fractions[rows, 0], 0.02)
    if class_count:
        labels = labels.argsort().argsort() * class_count // row_count
    return Examples(crystals.take(rows), labels, np.ones(row_count))


def create_model(class_count=0, **options):
    featurizers = harness.Registry().get_model("auto").featurizers
    problem = harness.ProblemShape(class_count)
    context = harness.Context(0, "cpu", featurizers=featurizers, problem=problem)
    return Auto(AutoOptions(**options), context)


@pytest.mark.parametrize(("row_count", "class_count"), [(100_000, 0), (2000, 100)])
def test_fit_cpu_time_is_within_twice_the_budget(row_count, class_count):
    train, model = make_examples(row_count, class_count), create_model(class_count, minutes=0.1)
    start_time = time.process_time()
    model.fit(train, train.take(np.arange(0)))
    assert time.process_time() - start_time < 2 * 6 * max(2, model.context.cores)
    assert model.context.notes["auto"]["error"] < (np.log(class_count) if class_count else 0.03)


def test_subsampled_fit_is_reproducible_and_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "harness_auto.model.limit_budget", lambda *_: BUDGET._replace(rows=200, rounds=5)
    )
    dataset = make_examples(2000, 3)
    train, val = dataset.take(np.arange(1000)), dataset.take(np.arange(1000, 2000))
    first, second, loaded = (create_model(3, learners=["trees", "kernel"]) for _ in range(3))
    for model in (first, second):
        model.fit(train, val)
    notes, crystals = first.context.notes["auto"], val.crystals.take(np.arange(50))
    assert notes["held_rows"] == 500 and len(first.learners["kernel"].state["coefficients"]) == 200
    first.save(tmp_path)
    loaded.load(tmp_path)
    for model in (second, loaded):
        np.testing.assert_array_equal(model.predict(crystals), first.predict(crystals))


def test_estimate_is_within_twice_the_budget_for_any_workload():
    rng = np.random.default_rng(0)
    for _ in range(200):
        row_count, minutes = int(10 ** rng.uniform(0, 7)), 10 ** rng.uniform(-1, 1.5)
        has_potential, site_count = rng.random() < 0.3, 10 ** rng.uniform(0, 2.3)
        workload = replace(
            WORKLOAD,
            learner_names=WORKLOAD.learner_names + ["informed networks"] * has_potential,
            row_count=row_count,
            group_count=(group_count := max(1, row_count // rng.choice([1, 10, 10_000]))),
            max_group_fraction=1 / group_count,
            val_row_count=rng.choice([0, 0, 500, 100_000]) * (site_count < 30),
            class_count=min(row_count, rng.choice([0, 2, 10, 100, 1000])),
            condition_count=rng.choice([0, 6, 2000]),
            has_potential=has_potential,
            sites_per_row=site_count,
            network_row_seconds=5e-5 * site_count,
        )
        budget = limit_budget(
            BUDGET._replace(minutes=minutes), workload, AutoOptions(minutes=minutes)
        )
        seconds = CostEstimator(workload, budget).estimate_total_seconds()
        assert seconds <= 2 * 60 * minutes, (workload, budget)


@pytest.mark.parametrize("class_count", [0, 2])
def test_default_budget_is_not_reduced_at_leaderboard_sizes(class_count):
    workload = replace(WORKLOAD, class_count=class_count)
    assert limit_budget(BUDGET, workload, AutoOptions()) == BUDGET
    assert limit_budget(BUDGET, replace(workload, class_count=3), AutoOptions()) != BUDGET
    assert limit_budget(BUDGET, replace(workload, row_count=45_001), AutoOptions()) != BUDGET


def test_epochs_and_rounds_overrides_change_no_other_field():
    expected = limit_budget(BUDGET, WORKLOAD, AutoOptions(minutes=0.2))
    actual = limit_budget(BUDGET, WORKLOAD, AutoOptions(minutes=0.2, epochs=500, rounds=5000))
    assert actual == expected._replace(epochs=500, rounds=5000)


def test_subsample_keeps_class_fractions_rare_classes_and_validation_groups():
    train = replace(make_examples(10_000), labels=np.repeat([0, 1, 3], [8999, 1000, 1]))
    val = replace(train, groups=np.arange(10_000).clip(max=499))
    train, val = sample_rows(train, val, 200, has_classes=True, seed=0)
    np.testing.assert_allclose(np.bincount(train.labels), [179, 20, 0, 1], atol=0.5)
    assert len(val) == len(set(val.groups)) == 500
