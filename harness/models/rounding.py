"""Removal of floating-point noise from features, which scaling amplifies and trees split on."""

import numpy as np

from harness.utils.arrays import Array

_DECIMALS = 6
_NOISE_THRESHOLD = 1e-12  # approximate maximum cancellation error for values of typical magnitude


def round_features(features: Array) -> Array:
    """Round to 6 decimals or 4 significant digits, whichever is finer. No fitting is needed."""
    magnitudes = np.abs(features)
    with np.errstate(divide="ignore"):
        units = np.fmin(1, 1000 * 10 ** np.floor(np.log10(magnitudes)))
    rounded = round_in_units(features, np.where(magnitudes < _NOISE_THRESHOLD, 1, units))
    return np.asarray(rounded * units)


def compute_median_magnitudes(table: Array) -> Array:
    """Return the (columns,) median absolute values, excluding zeros and non-finite values."""

    def compute_median(column: Array) -> float:
        magnitudes = np.abs(column[np.isfinite(column) & (column != 0)])
        return float(np.median(magnitudes)) if len(magnitudes) else 1.0

    return np.array([compute_median(column) for column in table.T])


def compute_feature_units(features: Array) -> Array:
    """Return (columns,) scales at which rounding to 6 decimals keeps signal and removes noise."""
    finite = np.nan_to_num(features, posinf=0, neginf=0)
    low, high = finite.min(axis=0), finite.max(axis=0)
    largest = np.maximum(-low, high)
    # Noise spans zero, unlike a small physical quantity such as a mass in kg.
    spans_zero = (np.nanmin(features, axis=0, initial=np.inf) <= 0) & (high >= 0)
    only_noise = (largest < _NOISE_THRESHOLD) & spans_zero
    finite[np.abs(finite) < _NOISE_THRESHOLD * largest] = 0
    return np.where(only_noise, 1.0, compute_median_magnitudes(finite))


def round_in_units(features: Array, units: Array | float) -> Array:
    """Return `features / units` rounded to 6 decimals, as float32."""
    return np.asarray(np.round(features / units, _DECIMALS), np.float32)
