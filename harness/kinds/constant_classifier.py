"""Detection of a classifier that ignores its input, from its out-of-fold probabilities.

Such a model's constant depends on its training rows, which are the other folds. It is lowest
where a class is most frequent, so its pooled ROC-AUC is below chance: 0 under leave-one-out.
"""

from collections.abc import Sequence

import numpy as np

from harness.kinds.metric import GroundTruth
from harness.utils.arrays import Array

_TOLERANCE = 1e-6  # for probabilities that were computed in float32


def is_constant_classifier(probabilities: Array, folds: Sequence[GroundTruth]) -> bool:
    """Check (rows, classes) `probabilities`, concatenated over `folds` with labels of shape (rows,)."""
    sizes = np.array([len(fold.labels) for fold in folds])
    constants = probabilities[sizes.cumsum() - sizes]
    if np.abs(probabilities - constants.repeat(sizes, axis=0)).max() > _TOLERANCE:
        return False
    classes = np.arange(probabilities.shape[1])
    class_counts = np.array([(fold.labels[:, None] == classes).sum(axis=0) for fold in folds])
    has_several_groups = np.array([np.ptp(fold.groups) > 0 for fold in folds])
    has_several_classes = (class_counts > 0).sum(axis=1) > 1
    if has_several_groups.mean() > 0.5 and (has_several_groups & has_several_classes).any():
        return True
    # Any model may be constant on one group, so require that it follows the training frequencies.
    return _follows_training_frequencies(constants, class_counts.sum(axis=0) - class_counts)


def _follows_training_frequencies(constants: Array, training_counts: Array) -> bool:
    """Check that each (folds, classes) constant rises with the class's frequency, and no faster."""
    frequencies = training_counts / training_counts.sum(axis=1, keepdims=True).clip(1)
    order = frequencies.argsort(axis=0)
    steps, limits = (
        np.diff(np.take_along_axis(table, order, axis=0), axis=0)
        for table in (constants, frequencies)
    )
    return bool(((steps >= -_TOLERANCE) & (steps <= limits + _TOLERANCE)).all())
