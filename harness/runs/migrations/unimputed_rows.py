"""The rows of a run that predates imputation, which skipped those with a missing condition."""

from collections.abc import Sequence

import numpy as np

from harness.data.dataset import Dataset
from harness.runs.record import RunRecord


def count_available_rows(record: RunRecord, dataset: Dataset, ids: Sequence[str]) -> int:
    """Count the `ids` that the data set had when the run was trained."""
    names = [c.name for c in record.conditions if c.span and c.fill_value is None]
    columns = dataset.get_conditions(ids) if names else {}
    is_missing = [np.isnan(v) for n, v in columns.items() if n in names and v.dtype.kind == "f"]
    return len(ids) - int(np.any(is_missing, axis=0).sum())
