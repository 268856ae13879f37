"""Split-conformal 90% intervals from held-out errors, for models without intervals of their own.

Rows of one group are not independent, so each group has weight 1, divided among its rows.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import orjson

from harness.crystals.container import Crystals
from harness.kinds.kind import Kind
from harness.registry.specs import Target
from harness.runs.run_directory import HOLDOUT_ERRORS_FILE, Run
from harness.runs.uncertainty_files import count_basis_atoms, find_targets_without_intervals
from harness.toolkit import conformal
from harness.utils.arrays import Array, Arrays


class ConformalIntervals:
    """Intervals from the pooled errors of all folds. Seeds share rows, so they add no weight."""

    def __init__(self, runs: Sequence[Run], kind: Kind) -> None:
        self._runs, self._kind = runs, kind
        seed_counts = Counter(run.record.fold for run in runs)
        self._sketches = [
            (orjson.loads(path.read_bytes()), seed_counts[run.record.fold])
            for run in runs
            if (path := run.get_verified_path(HOLDOUT_ERRORS_FILE))
        ]

    def _compute_half_width(self, target: Target) -> float | None:
        errors, row_weights = list[float](), list[float]()
        for sketches, seed_count in self._sketches:
            if sketch := sketches.get(target.name):
                errors += sketch["errors"]
                row_weights += [weight / seed_count for weight in sketch["weights"]]
        weights = np.array(row_weights)
        rank = conformal.compute_conformal_rank(weights.sum())
        return conformal.compute_weighted_quantile(np.array(errors), weights, rank)

    def compute_columns(self, predictions: Arrays, crystals: Crystals) -> tuple[Arrays, list[str]]:
        """Return the bounds missing from `predictions`, and a warning for uncalibrated targets."""
        bounds, uncalibrated = {}, []
        targets = find_targets_without_intervals(self._kind, predictions)
        for _, target, name, lower, upper in targets:
            if (half_width := self._compute_half_width(target)) is None:
                uncalibrated.append(target.name)
            else:
                interval = _compute_interval_bounds(target, predictions[name], half_width, crystals)
                bounds[lower], bounds[upper] = interval
        warnings = []
        if uncalibrated:
            reason = self._explain_missing_intervals()
            warnings.append(f"No intervals for {', '.join(uncalibrated)}: {reason}")
        if bounds and self._is_calibrated_on_duplicates():
            warnings.append(
                "The intervals may be too narrow: an earlier release calibrated them on duplicates "
                "of training rows. Run the training command again to recalibrate them."
            )
        return bounds, warnings

    def _is_calibrated_on_duplicates(self) -> bool:
        sketches = [sketch for by_target, _ in self._sketches for sketch in by_target.values()]
        has_duplicates = any(run.record.copies for run in self._runs)
        return has_duplicates and not all("duplicates" in sketch for sketch in sketches)

    def _count_excluded_duplicates(self) -> int:
        return round(
            sum(
                max(sketch.get("duplicates", 0) for sketch in by_target.values()) / seed_count
                for by_target, seed_count in self._sketches
            )
        )

    def _explain_missing_intervals(self) -> str:
        record = self._runs[0].record
        if record.format == 1:
            return "an earlier release created the run. Run it again to calibrate them."
        if duplicate_count := self._count_excluded_duplicates():
            return (
                f"{duplicate_count:,} held-out rows duplicate a training row, and calibration "
                f"requires at least {conformal.MIN_CALIBRATION_GROUPS} independent rows that do not. "
                "Hold out new materials, or train with --folds and without --group."
            )
        if not record.scores:
            return "no row was held out. Train with --folds, and predict with all the folds."
        return (
            f"calibration requires at least {conformal.MIN_CALIBRATION_GROUPS} independent rows "
            "held out from training. Train with --folds, and predict with all the folds."
        )


def _compute_interval_bounds(
    target: Target, center: Array, half_width: float, crystals: Crystals
) -> tuple[Array, Array]:
    atoms = count_basis_atoms(target, crystals)
    if target.transform:
        with np.errstate(over="ignore"):
            lower, upper = center / np.power(10, half_width), center * np.power(10, half_width)
    else:
        lower, upper = center - half_width * atoms, center + half_width * atoms
    minimum, maximum = conformal.get_numeric_bounds(target.bounds)
    return (
        np.minimum(np.maximum(lower, minimum * atoms), center),
        np.maximum(np.minimum(upper, maximum * atoms), center),
    )
