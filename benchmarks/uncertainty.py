"""The accuracy on new rows, and the cost, of the intervals and flags of `bench predict`."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas

import harness
from harness.crystals.container import Crystal, Crystals
from harness.crystals.similarity import compute_volumes_per_atom
from harness.inference.applicability_domain import OUT_OF_DOMAIN_FLAG, TrainingRows
from harness.runs.uncertainty_files import store_training_rows
from timing import load_dataset

TRAIN_ROW_COUNT = 2000
SYNTHETIC_ROW_COUNT = 100_000


def measure_coverage():
    """Train and calibrate on 2,000 experimental band gaps, and evaluate on the others."""
    gaps = load_dataset("matbench-expt-gap")
    ids = np.random.default_rng(0).permutation(gaps.labels.ids).tolist()
    formulas = [row.formula for row in gaps.get_crystals(ids, "composition")]
    table = pandas.DataFrame({"formula": formulas, "gap": gaps.labels.get_values(ids)[:, 0]})
    train, test = table[:TRAIN_ROW_COUNT], table[TRAIN_ROW_COUNT:]
    arguments = {"target": "gap", "minimum": 0, "options": {"rounds": 300, "boosters": 1}}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for folds in (None, 5):
            runs = harness.run(
                "composition-gbm", data=train, folds=folds, out=directory, **arguments
            )
            predicted = harness.predict(runs, list(test.formula)).set_index(test.index)
            covered = (predicted.lower <= test.gap) & (test.gap <= predicted.upper)
            errors = (predicted.prediction - test.gap).abs()
            is_outlier = predicted["flags"].str.contains(OUT_OF_DOMAIN_FLAG)
            yield (
                f"{folds or 1} fold(s): {covered.mean():.1%} of {len(test):,} new rows covered; "
                f"{is_outlier.sum()} far, with MAE {errors[is_outlier].mean():.2f} eV against {errors[~is_outlier].mean():.2f}"
            )


def _generate_compositions(count, seed):
    rng = np.random.default_rng(seed)
    elements, amounts = rng.integers(1, 90, (count, 4)), rng.integers(1, 9, (count, 4))
    rows = zip(elements.tolist(), amounts.tolist(), strict=True)
    return Crystals.from_rows(Crystal(dict(zip(*row, strict=True))) for row in rows)


def time_flags():
    """Measure CPU seconds, with 100,000 synthetic quaternary compounds as the training rows."""
    train, test = (
        _generate_compositions(SYNTHETIC_ROW_COUNT, 0),
        _generate_compositions(SYNTHETIC_ROW_COUNT, 1),
    )

    def time_cpu(function):
        start_time = time.process_time()
        return function(), f"{time.process_time() - start_time:.2f} s"

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.npz")
        _, duration = time_cpu(lambda: store_training_rows(train, path))
        yield f"storing: {duration}, {path.stat().st_size / 1e6:.1f} MB"
    rows, duration = time_cpu(lambda: TrainingRows([], train, compute_volumes_per_atom(train)))
    yield f"indexing: {duration}"
    yield f"flagging 100,000 rows: {time_cpu(lambda: rows.find_nearest(test, rows.distance_threshold))[1]}"
    sample = test.take(np.arange(1000))
    yield f"the nearest of 1,000 rows: {time_cpu(lambda: rows.find_nearest(sample, 0))[1]}"
