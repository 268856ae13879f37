"""Class weights of the `balanced` decision rule."""

import numpy as np
from scipy import stats

from harness import Array

# A class's exponent rises linearly from 0 to 1 over each range, so that one row changes it little.
_ROW_COUNT_RANGE = (2, 12)
_Z_SCORE_RANGE = (1.0, 3.0)


def _compute_auc_z_scores(probabilities: Array, labels: Array) -> Array:
    """Return each class's one-vs-rest Mann-Whitney z-score, or 0 if either side has no rows."""
    one_hot, row_count = labels[:, None] == np.arange(probabilities.shape[1]), len(labels)
    counts = one_hot.sum(axis=0)
    centered_ranks = stats.rankdata(probabilities, axis=0) - (row_count + 1) / 2
    variances = counts * (row_count - counts) * (row_count + 1) / 12
    return np.asarray((centered_ranks * one_hot).sum(axis=0) / np.sqrt(variances.clip(1e-12)))


def compute_class_weights(
    train_labels: Array, holdout_probabilities: Array, holdout_labels: Array
) -> Array:
    """Return (classes,) weights proportional to (largest row count / row count) ** exponent.

    The exponent 1 maximizes balanced accuracy, but also amplifies the error of a probability. It
    falls to 0 for a class with few training rows, or whose holdout rows rank no better than chance.
    A class with no training row has the weight 0.
    """
    counts = np.bincount(train_labels, minlength=holdout_probabilities.shape[1])
    z_scores = _compute_auc_z_scores(holdout_probabilities, holdout_labels)
    exponents = np.minimum(
        np.interp(counts, _ROW_COUNT_RANGE, (0, 1)), np.interp(z_scores, _Z_SCORE_RANGE, (0, 1))
    )
    return np.asarray(
        (counts > 0) / (counts.clip(1) ** exponents * counts.max() ** (1 - exponents))
    )
