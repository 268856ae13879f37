"""Scaling of the batch size, learning rate and weight decay with the training set size."""

import harness

_REFERENCE_BATCH_SIZE = 128  # at which `learning_rate` and `weight_decay` apply unscaled
_MAX_DECAY_STEPS_PER_EPOCH = 64  # caps the total weight decay of an epoch


def scale_hyperparameters(row_count: int, options: harness.TrainingOptions) -> dict[str, float]:
    """Return `batch_size`, `learning_rate` and `weight_decay` for `row_count` training rows."""
    batch_size = int(harness.toolkit.scale_batch_size(row_count, options.batch_size))
    # Square-root scaling compensates for the fewer steps of larger batches.
    scale = max(1, batch_size / _REFERENCE_BATCH_SIZE) ** 0.5
    decay = options.weight_decay * min(1, _MAX_DECAY_STEPS_PER_EPOCH * batch_size / row_count)
    return {
        "batch_size": batch_size,
        "learning_rate": scale * options.learning_rate,
        "weight_decay": scale * decay,
    }
