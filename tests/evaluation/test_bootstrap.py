"""Bootstrap intervals and ties, over groups of rows and over seeds."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import harness
from harness.data import overlap
from helpers import write_plugin, write_table

SEED_NOISE_EDIT = ("+ self.mean", "+ self.mean + [0.1, 1.5, 3][self.context.seed]")


def bootstrap_errors(errors, groups=None):
    """Bootstrap the MAE of `errors`, which has shape (entries, seeds, rows)."""
    from harness.evaluation.bootstrap import GroundTruth, bootstrap_scores
    from harness.kinds.metric import Metric
    from harness.kinds.regression import compute_mae

    row_count = np.shape(errors[0])[-1]
    ground_truth = GroundTruth(
        np.zeros(row_count), np.arange(row_count) if groups is None else groups
    )
    entries = [[[{"prediction": seed}] for seed in entry] for entry in errors]
    return bootstrap_scores(
        Metric("mae", "MAE", compute_mae, ["prediction"]), [ground_truth], entries
    )


def test_interval_matches_scipy_for_independent_rows():
    errors = np.random.default_rng(1).exponential(size=400)
    expected = scipy.stats.bootstrap(
        [errors], np.mean, method="percentile", rng=0
    ).confidence_interval
    assert bootstrap_errors([[errors]]).compute_intervals()[0] == pytest.approx(
        tuple(expected), abs=0.01
    )


def test_interval_has_nominal_coverage_for_grouped_rows():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(50), 20)
    draws = np.abs(rng.normal(size=(100, 1, 50))[..., groups] + rng.normal(0, 0.01, (100, 1, 1000)))
    low, high = bootstrap_errors(draws, groups).compute_intervals().T
    assert 90 <= np.sum((low <= np.sqrt(2 / np.pi)) & (np.sqrt(2 / np.pi) <= high)) <= 99


def test_equivalent_models_tie_at_the_nominal_rate():
    rng = np.random.default_rng(2)
    errors = np.tile(rng.lognormal(size=(400, 1, 300)), (2, 1, 1)) * np.abs(
        rng.normal(size=(800, 1, 300))
    )
    assert 0.92 <= bootstrap_errors(errors).compute_tie_matrix().diagonal(400).mean() <= 0.98


def test_paired_test_matches_welch_without_row_variance():
    first, second = np.array([1.0, 1.3, 1.1]), np.array([1.5, 1.55, 1.9, 1.7])
    expected = scipy.stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    half_width = bootstrap_errors(
        [np.outer(seeds, np.ones(30)) for seeds in (first, second)]
    ).compute_pairwise_half_widths()[0, 1]
    assert half_width == pytest.approx((expected.high - expected.low) / 2)


def build_leaderboard_rows():
    harness.build_leaderboard(results="runs")
    return json.loads(Path("leaderboard/leaderboard.json").read_text())


def test_duplicated_rows_do_not_narrow_the_interval():
    widths = []
    for copies in (1, 20):
        header, *lines = write_table(row_count=200).read_text().splitlines()
        Path("gaps.csv").write_text("\n".join([header, *lines * copies]))
        harness.run("mean", data="gaps.csv", target="gap", force=True, out=f"runs{copies}")
        harness.build_leaderboard(results=f"runs{copies}")
        (row,) = json.loads(Path("leaderboard/leaderboard.json").read_text())
        widths.append(row["interval_high"] - row["interval_low"])
    assert widths[1] == pytest.approx(widths[0], rel=0.01)


def test_compare_includes_seed_variance_and_flags_a_single_seed():
    request = {"data": write_table(row_count=400), "target": "gap"}
    deterministic = harness.run(
        "ridge", plugins=[write_plugin(name="steady.py")], out="steady", **request
    )[0]
    noisy = harness.run(
        "ridge", plugins=[write_plugin(SEED_NOISE_EDIT)], seeds=[0, 1, 2], out="noisy", **request
    )
    assert harness.compare(deterministic, "noisy").tie
    single_seed = harness.compare(deterministic, noisy[2])
    assert not single_seed.tie and "one seed" in str(single_seed)


def test_leaderboard_lists_tied_ranks():
    request = {"data": write_table(row_count=400), "target": "gap"}
    for name, shift in (("a", 0), ("b", 50), ("c", 50)):
        plugin = write_plugin(('"ridge"', repr(name)), ("+ self.mean", f"+ self.mean + {shift}"))
        harness.run(name, plugins=[plugin], **request)
    assert [row["tied_with"] for row in build_leaderboard_rows()] == [[], [3], [2]]


@pytest.mark.parametrize("size", [10, 50])
def test_too_few_groups_disable_interval_and_paired_test(bench, size):
    command = ("run", "--model", "mean", "--data", write_table(row_count=size), "--target", "gap")
    assert "too few groups" in bench(*command).stdout
    assert build_leaderboard_rows()[0]["interval_low"] is None
    assert "too few groups" in bench("compare", "runs", "runs").stdout


def test_summary_reports_duplicates_of_training_rows(bench):
    table = ["FeO,1,train", "TiO2,3,train", "Fe2O2,1,test", "NiO,6,test", "ZnO,10,test"]
    Path("t.csv").write_text("\n".join(["formula,gap,split", *table, "CuO,2,val"]))
    output = bench("run", "--model", "mean", "--data", "t.csv", "--target", "gap").stdout
    assert re.search(r"1 of 3 test rows duplicate.*MAE is 6\.000", output)


def test_duplicate_detection_matches_supercells_but_not_polymorphs(demo):
    crystals = demo.catalog.crystals.take(np.arange(8))
    expanded = [
        harness.Crystal.from_sites(c.numbers, c.frac_coords, 1.1 * c.lattice) for c in crystals
    ]
    test_crystals = [
        *harness.apply_equivalent_transform(crystals.take([4]), "supercell"),
        expanded[5],
    ]
    records = [
        {
            "id": f"r{i}",
            "structure": c.to_pymatgen().as_dict(),
            "y": i,
            "split": "train" if i < 8 else "test",
        }
        for i, c in enumerate([*crystals, *test_crystals])
    ]
    Path("custom.json").write_text(json.dumps(records))
    copies = harness.run("mean", data="custom.json", target="y")[0].record.copies
    assert (copies.count, copies.metrics_without["mae"]) == (1, 9 - 3.5)


def test_duplicate_detection_is_cached(demo, monkeypatch):
    crystals = demo.catalog.crystals.take([0, 1, 2, 1])
    assert overlap.find_duplicate_structures(crystals, list("abcb"), 3) == [3]
    monkeypatch.setattr(overlap, "neighbour_graphs", None)
    assert overlap.find_duplicate_structures(crystals, list("abcb"), 3) == [3]
