"""The class decision of `auto` with rare, absent and mislabeled classes."""

from functools import cache

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import harness
from harness import Examples
from harness_auto.model import Auto
from harness_auto.options import AutoOptions

TRAIN_ROW_COUNT = 500
TEST_ROW_COUNT = 1000


@cache
def make_crystals():
    """Return random ternary formulas, and a score that is linear in their atomic fractions."""
    fractions = np.random.default_rng(0).dirichlet([2, 2, 2], TRAIN_ROW_COUNT + TEST_ROW_COUNT)
    formulas = [f"Fe{a}Al{b}O{c}" for a, b, c in fractions.clip(0.01).round(4)]
    return harness.read_crystals(formulas)[1], fractions[:, 0] - fractions[:, 1]


def make_labels(class_fractions, rng):
    scores = make_crystals()[1]
    scores = scores + 0.08 * rng.normal(size=len(scores))
    return np.digitize(scores, np.quantile(scores, np.cumsum(class_fractions)[:-1]))


def predict_test_rows(labels, class_count, **options):
    """Fit on the first rows; return the classes predicted for the others, and their likeliest."""
    crystals = make_crystals()[0]
    featurizers = harness.Registry().get_model("auto").featurizers
    context = harness.Context(
        0, "cpu", featurizers=featurizers, problem=harness.ProblemShape(class_count)
    )
    model = Auto(AutoOptions(**{"rounds": 40} | options), context)
    train = Examples(crystals, labels, np.ones(len(labels))).take(np.arange(TRAIN_ROW_COUNT))
    model.fit(train, train.take(np.arange(0)))
    probabilities = model.predict(crystals.take(np.arange(TRAIN_ROW_COUNT, len(crystals))))
    return (probabilities * model.class_weights).argmax(axis=1), probabilities.argmax(axis=1)


@pytest.mark.parametrize(
    "class_fractions", [(0.5, 0.5), (0.9, 0.1), (0.97, 0.03), (0.995, 0.005), (0.8, 0.15, 0.05)]
)
def test_one_mislabeled_row_in_500_changes_accuracy_by_under_2_percent(class_fractions):
    rng, class_count = np.random.default_rng(0), len(class_fractions)
    labels = make_labels(class_fractions, rng)

    def compute_accuracy(train_labels):
        y_pred = predict_test_rows(train_labels, max(class_count, train_labels.max() + 1))[0]
        return np.mean(y_pred == labels[TRAIN_ROW_COUNT:])

    expected = compute_accuracy(labels)
    for is_new_class in (False, True):
        mislabeled, row = labels.copy(), rng.integers(TRAIN_ROW_COUNT)
        mislabeled[row] = class_count if is_new_class else (labels[row] - 1) % class_count
        assert compute_accuracy(mislabeled) == pytest.approx(expected, abs=0.02)


def test_class_without_training_rows_is_never_predicted():
    labels = make_labels((0.5, 0.5), np.random.default_rng(0))
    assert 2 not in predict_test_rows(labels, 3)[0]


def test_class_of_random_rows_is_rarely_predicted():
    rng = np.random.default_rng(0)
    labels = make_labels((0.9, 0.1), rng)
    labels[rng.choice(TRAIN_ROW_COUNT, 25, replace=False)] = 2
    assert np.mean(predict_test_rows(labels, 3)[0] == 2) < 0.02


def test_minority_class_with_enough_rows_keeps_its_recall():
    labels = make_labels((0.95, 0.05), np.random.default_rng(0))
    balanced, likeliest = (
        balanced_accuracy_score(labels[TRAIN_ROW_COUNT:], y_pred)
        for y_pred in predict_test_rows(labels, 2)
    )
    assert balanced > max(0.9, likeliest + 0.05)
