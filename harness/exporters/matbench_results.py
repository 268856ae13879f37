"""Writing Matbench's `results.json.gz`, in the format of its package's release 0.6."""

import datetime
import hashlib
import json
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from harness.registry.specs import Bounds
from harness.utils.arrays import Array

BENCHMARK_NAME = "matbench_v0.1"
_MIN_MAPE_LABEL = 1e-5
_Z90, _Z95 = NormalDist().inv_cdf(0.95), NormalDist().inv_cdf(0.975)


def compute_fold_scores(
    predictions: Array, labels: Array, *, is_classification: bool
) -> dict[str, float]:
    """Return the scores that Matbench's submission test recomputes.

    If `is_classification`, `predictions` are probabilities of True: `rocauc` is computed from them, and
    the other scores from `predictions > 0.5`.
    """
    from sklearn import metrics

    if is_classification:
        y_true, y_pred = labels == 1, predictions > 0.5
        return {
            "accuracy": float(metrics.accuracy_score(y_true, y_pred)),
            "balanced_accuracy": float(metrics.balanced_accuracy_score(y_true, y_pred)),
            "f1": float(metrics.f1_score(y_true, y_pred)),
            "rocauc": float(metrics.roc_auc_score(y_true, predictions)),
        }
    errors, is_nonzero = np.abs(predictions - labels), np.abs(labels) > _MIN_MAPE_LABEL
    return {
        "mae": float(errors.mean()),
        "rmse": float(np.sqrt((errors**2).mean())),
        "mape": float((errors[is_nonzero] / np.abs(labels[is_nonzero])).mean()),
        "max_error": float(errors.max()),
    }


def compute_uncertainties(
    ids: Sequence[str], predictions: Array, lower: Array, upper: Array, bounds: Bounds
) -> dict[str, dict[str, float]]:
    """Convert 90% intervals to Matbench's 95% intervals and `std`, assuming a normal distribution."""
    low, high = (
        np.clip(predictions + (end - predictions) * _Z95 / _Z90, *bounds) for end in (lower, upper)
    )
    columns = np.column_stack([low, high, (upper - lower) / (2 * _Z90)])
    return {
        name: dict(zip(("ci_lower", "ci_upper", "std"), row, strict=True))
        for name, row in zip(ids, columns.tolist(), strict=True)
    }


def serialize_results(tasks: Mapping[str, Sequence[Mapping[str, Any]]], metadata: Any) -> str:
    """Serialize the folds of each data set, with the hash that Matbench validates."""
    document = {
        "@module": "matbench.bench",
        "@class": "MatbenchBenchmark",
        "version": "0.6",
        "benchmark_name": BENCHMARK_NAME,
        "datestamp": datetime.datetime.now(datetime.UTC).strftime("%Y.%m.%d %H:%M.%S"),
        "user_metadata": metadata,
        "tasks": {
            dataset: {
                "@module": "matbench.task",
                "@class": "MatbenchTask",
                "benchmark_name": BENCHMARK_NAME,
                "dataset_name": dataset,
                "results": {f"fold_{number}": fold for number, fold in enumerate(folds)},
            }
            for dataset, folds in tasks.items()
        },
    }
    # Matbench hashes with sorted keys, but leaves a dict inside a list in the order of the file.
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    return json.dumps(document | {"hash": digest}, sort_keys=True)
