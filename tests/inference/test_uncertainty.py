"""Intervals and flags from `bench predict`."""

import csv
import io
import json
import math
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import harness
from custom_tables import make_cubic_poscar, write_file
from harness.crystals.similarity import NearestNeighborIndex
from helpers import write_plugin

pytestmark = pytest.mark.filterwarnings("ignore:Outside the applicability domain")
PLUGINS = ["plugin.py"]
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def generate_alloys(count, seed=0):
    """Generate distinct Fe-Ni-Cr formulas, with their atom counts and a noisy label."""
    rng = np.random.default_rng(seed)
    amounts = rng.integers(1, 400, (count, 3))
    atoms = amounts.sum(axis=1)
    labels = 20 + 5 * amounts[:, 1] / atoms + rng.standard_t(4, count)
    formulas = [f"Fe{a}Ni{b}Cr{c}" for a, b, c in amounts]
    return pd.DataFrame({"formula": formulas, "y": labels.clip(1), "atoms": atoms})


def train(table, edits=(), **settings):
    write_plugin(*edits)
    return harness.run("ridge", data=table, plugins=PLUGINS, **{"target": "y", **settings})


def predict(runs, items, **settings):
    return harness.predict(runs, items, plugins=PLUGINS, **settings)


def get_holdout_predictions(runs, table):
    frame = pd.concat(run.to_frame() for run in runs)
    return frame.join(table.set_index("formula"))


def compute_conformal_quantile(errors):
    return np.sort(errors)[math.ceil(0.9 * (len(errors) + 1) - 1e-9) - 1]


@pytest.mark.parametrize(("rows", "folds"), [(300, None), (3000, None), (120, 4), (20, 5)])
def test_half_width_is_conformal_quantile_of_holdout_errors(rows, folds):
    table = generate_alloys(rows)
    runs = train(table, folds=folds, seeds=[0, 1])
    scored = get_holdout_predictions([run for run in runs if run.record.seed == 0], table)
    (row,) = predict(runs, "FeNiCr").itertuples()
    half_width = compute_conformal_quantile((scored.prediction - scored.y).abs())
    assert (row.prediction - row.lower, row.upper - row.prediction) == pytest.approx(
        (half_width, half_width)
    )
    assert "interval_coverage" not in runs[0].metrics
    assert list(runs[0].to_frame()) == ["prediction"]


@pytest.mark.parametrize("settings", [{}, {"basis": "cell"}, {"transform": "log10"}])
def test_coverage_is_90_percent_for_small_and_large_predictions(settings):
    train_table, test_table = generate_alloys(2000), generate_alloys(3000, seed=1)
    for table in (train_table, test_table):
        table["y"] *= table.atoms if "basis" in settings else 1
        table["y"] = 10 ** (table.y / 3) if "transform" in settings else table.y
    predicted = predict(
        train(train_table, folds=3, **settings), list(test_table.formula)
    ).reset_index()
    covered = (predicted.lower <= test_table.y) & (test_table.y <= predicted.upper)
    for _, half in covered.groupby(predicted.prediction > predicted.prediction.median()):
        assert half.mean() == pytest.approx(0.9, abs=0.03)
    if "basis" in settings:
        assert list(predicted) == ["id", "prediction", "per", "lower", "upper", "flags"]


def test_groups_have_equal_calibration_weight():
    table = generate_alloys(400).assign(paper=[0] * 380 + list(range(1, 21)))
    runs = train(table, folds=3, group="paper")
    scored = get_holdout_predictions(runs, table).assign(error=lambda f: (f.prediction - f.y).abs())
    scored = scored.assign(weight=1 / scored.groupby("paper").y.transform("size"))
    scored = scored.sort_values("error")
    half_width = scored.error[scored.weight.cumsum() >= 0.9 * 22 - 1e-6].iloc[0]
    (row,) = predict(runs, "FeNiCr").itertuples()
    assert row.upper - row.prediction == pytest.approx(half_width, rel=0.05)

    eight_group_runs = train(table.assign(paper=np.arange(400) % 8), folds=2, group="paper")
    with pytest.warns(UserWarning, match="9 independent rows"):
        assert "lower" not in predict(eight_group_runs, "FeNiCr")


def test_too_few_rows_give_no_interval_even_with_many_seeds():
    with pytest.warns(UserWarning, match="No intervals for y"):
        assert "lower" not in predict(train(generate_alloys(8), folds=2, seeds=[0, 1, 2]), "FeNiCr")
    assert "lower" in predict(train(generate_alloys(9), folds=3), "FeNiCr")


def test_fit_all_is_calibrated_only_if_the_model_validates():
    table = generate_alloys(200)
    assert "lower" in predict(train(table, fit_all=True), "FeNiCr")
    runs = harness.run("mean", data=table, target="y", fit_all=True)
    assert len(runs[0].ids()["train"]) == 200
    with pytest.warns(UserWarning, match="no row was held out"):
        assert "lower" not in harness.predict(runs, "FeNiCr")


def test_intervals_respect_bounds_and_model_intervals_take_precedence():
    table = generate_alloys(200).assign(y=lambda f: (f.y - 22).clip(0))
    (row,) = predict(train(table, minimum=0), "Fe200NiCr").itertuples()
    assert row.lower == 0 < row.upper
    interval_code = (
        "return harness.Interval(*(self.mean + np.zeros(len(crystals)) + d for d in (0, -7, 7)))"
    )
    edit = ("return crystals.fraction_matrix() @ self.slopes + self.mean", interval_code)
    (row,) = predict(train(table, [edit]), "FeNiCr").itertuples()
    assert row.upper - row.lower == pytest.approx(14)


def test_intervals_are_per_target_and_colliding_columns_are_renamed():
    table = generate_alloys(200).assign(flags=lambda f: (1000 * f.y).where(f.index % 3 > 0))
    predicted = predict(train(table, target=["y", "flags"], folds=2), "FeNiCr").iloc[0]
    assert list(predicted.index[[0, 1, -1]]) == ["y", "flags", "flags_"]
    widths = [predicted[f"{n}_upper"] - predicted[f"{n}_lower"] for n in ("y", "flags")]
    assert widths[1] / widths[0] == pytest.approx(1000, rel=0.3)


def test_flags_and_nearest_row_require_only_the_run_directory(bench):
    table = generate_alloys(300).assign(T=np.linspace(300, 900, 300), route="cast")
    table.loc[::2, "route"] = "milled"
    table.to_csv("t.csv", index=False)
    edit = ('needs="composition"', 'needs="composition", reads_conditions=True')
    (run,) = train("t.csv", [edit], inputs=["T", "route"])
    shutil.copytree(run.path, "copy")
    shutil.rmtree("runs")
    Path("t.csv").unlink()
    training_id = json.loads(Path("copy/ids.json").read_bytes())["train"][7]
    write_file(
        f"formula,T,route\n{training_id},500,cast\nFeNiCr,950,Cast\nFeNiCr,20,forged\nKBr,500,cast\n"
        "Fe30Ni30Cr30Co0.01,500,cast\nFe,500,cast\n??,500,cast\n",
        "new.csv",
    )
    result = bench(
        "predict", "copy", "new.csv", "--plugin", "plugin.py", "--nearest", "--skip-bad-rows"
    )
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["flags"] for row in rows] == [
        "",
        "T above the training range",
        "T below the training range; unseen route",
        "unseen elements K Br; far from all training rows",
        "unseen element Co",
        "far from all training rows",
        "",
    ]
    assert (rows[0]["nearest"], float(rows[0]["distance"])) == (training_id, 0)
    assert rows[-1]["nearest"] == rows[-1]["lower"] == ""
    assert "5 of 6" in result.stderr
    Path("copy/training-rows.npz").write_bytes(b"cut")
    failure = bench(
        "predict", "copy", "new.csv", "--plugin", "plugin.py", "--skip-bad-rows", code=2
    )
    assert "training-rows.npz" in failure.stderr


def test_nearest_row_is_chemically_similar():
    table = pd.DataFrame({"formula": ["KCl", "KAu", "FeBr2", "KSi", "AlN", "UO2"], "y": range(6)})
    runs = harness.run("mean", data=table, target="y", fit_all=True)
    with warnings.catch_warnings(action="ignore"):
        nearest_rows = harness.predict(runs, ["KBr", "GaN", "ThO2"], nearest=True)
    assert list(nearest_rows.nearest) == ["KCl", "AlN", "UO2"]
    assert list(nearest_rows.nearest_formula) == ["KCl", "AlN", "UO2"]


def test_known_formula_with_outlier_volume_is_out_of_domain(demo):
    write_plugin(('needs="composition"', 'needs="structure"'))
    runs = harness.run("ridge", "demo-cv", plugins=PLUGINS)
    paths = [write_file(make_cubic_poscar(length), f"{length}.vasp") for length in (2.35, 4.5)]
    flags = predict(runs, paths)["flags"]
    assert list(flags) == ["", "far from all training rows"]


def test_run_with_corrupt_holdout_errors_is_not_reused():
    table = generate_alloys(100)
    (run,) = train(table)
    (run.path / "held-out-errors.json").write_text("{")
    assert not train(table)[0].reused


def test_format_1_run_has_flags_but_no_intervals_or_nearest_row(bench):
    result = bench("predict", FORMAT_1 / "mean", "AuXe")
    assert result.stdout.splitlines()[1].endswith("unseen element Xe")
    assert "earlier release" in result.stderr
    assert "run it again" in bench("predict", FORMAT_1 / "mean", "AuCu", "--nearest", code=2).stderr


def test_neighbor_search_is_exact_and_stops_early_only_below_threshold():
    rng = np.random.default_rng(0)
    points, queries = (5 + rng.random((n, 6)).astype(np.float32) / 100 for n in (5000, 2500))
    distances, index = cdist(queries, points), NearestNeighborIndex(points)
    indices, nearest_distances = index.query_nearest(queries)
    np.testing.assert_allclose(nearest_distances, distances.min(axis=1), rtol=1e-3)
    np.testing.assert_allclose(nearest_distances, distances[np.arange(2500), indices], rtol=1e-3)
    threshold = float(np.median(nearest_distances))
    approximate = index.query_nearest(queries, early_stop_distance=threshold)[1]
    assert ((approximate > threshold) == (nearest_distances > threshold)).all()
