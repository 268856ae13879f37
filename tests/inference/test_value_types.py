"""The Python API returns ids and classes with the types that the user's table has."""

import numpy as np
import pandas as pd
import pytest

import harness
from condition_models import FORMULAS
from custom_tables import write_file

ROW_COUNT = len(FORMULAS)
CASES = {
    "booleans": (list(range(ROW_COUNT)), [False, True]),
    "integers": (list(range(-5, ROW_COUNT - 5)), [-1, 10]),
    "floats": (list(range(ROW_COUNT)), [0.5, 2.0]),
    "leading zeros": (["007", *map(str, range(10, ROW_COUNT + 9))], ["01", "02"]),
    "digit strings": (list(map(str, range(ROW_COUNT))), ["0", "1"]),
}


def make_table(case):
    ids, classes = CASES[case]
    labels = [classes[row % 4 == 0] for row in range(ROW_COUNT)]
    return pd.DataFrame({"id": ids, "formula": FORMULAS, "label": labels})


def train_models(data, **arguments):
    return harness.run("mean", data=data, kind="classification", **{"target": "label"} | arguments)


@pytest.mark.parametrize(
    ("case", "source"),
    [(case, source) for case in CASES for source in ("frame", "csv", "parquet")][:-2]
    + [("digit strings", "parquet")],
)
def test_results_join_and_compare_with_the_table(case, source):
    data = table = make_table(case)
    if source != "frame":
        getattr(table, f"to_{source}")(data := f"t.{source}", index=False)
    runs, majority = train_models(data, folds=2), CASES[case][1][0]
    model = harness.load_model(runs)
    assert (model.predict(data) == table.label).mean() == 0.75
    assert model.results(data).ids == harness.featurize("ward-composition", data).ids
    assert model.results(data).ids == table.id.tolist()
    predicted = harness.predict(runs, data, nearest=True)
    assert set(predicted.nearest) <= set(table.id)
    for frame in (predicted, pd.concat(run.to_frame() for run in runs)):
        joined = table.join(frame, on="id")
        assert joined.prediction.tolist() == [majority] * ROW_COUNT
        assert joined.prediction.dtype == table.label.dtype
    worst = harness.worst_rows(runs, 5).merge(table, on="id")
    assert len(worst) == 5 and (worst.label_x == worst.label_y).all()
    assert (worst.prediction == majority).all()
    assert harness.error_by(runs, "label").group.tolist() == CASES[case][1]


def test_series_index_keeps_its_type():
    for index in ([5, 7], ["5", "7"]):
        assert harness.featurize("ward-composition", pd.Series(["Si", "C"], index)).ids == index


def test_csv_keeps_class_text_and_skipped_rows_are_missing(bench):
    write_file(make_table("booleans").to_csv(index=False).replace("False", "FALSE"))
    (run,) = train_models("t.csv")
    assert bench("predict", run.path, "LiO").stdout.splitlines()[1].startswith("LiO,FALSE,")
    with pytest.warns(UserWarning, match="left empty"):
        predicted = harness.predict(run, ["LiO", "Xx"], skip_bad_rows=True).prediction
    assert predicted.iloc[0] is False and pd.isna(predicted.iloc[1])


def test_each_target_and_condition_keeps_its_type():
    table = make_table("booleans")
    table = table.assign(color=np.where(table.label, "red", "blue"), annealed=table.id % 2 == 0)
    model = harness.load_model(train_models(table, target=["label", "color"], inputs="annealed"))
    assert model.predict(table[:1]).tolist() == [[False, "blue"]]
    assert model.results(table).columns["annealed"].tolist() == table.annealed.tolist()
