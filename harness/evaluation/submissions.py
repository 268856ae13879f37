"""Parsing tables of external predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.data.splitting.folds import Split
from harness.kinds.kind import Kind
from harness.readers.tables.cells import normalize_column_name
from harness.readers.tables.crystal_tables import read_explicit_ids
from harness.readers.tables.table import ID_COLUMNS, InputTable, read_table
from harness.utils.arrays import Arrays
from harness.utils.errors import format_truncated_list, raise_for_errors


@dataclass(frozen=True, eq=False)
class Predictions:
    """Outcome arrays by column name, whose rows are aligned with `ids`."""

    ids: Sequence[str]
    columns: Arrays

    @cached_property
    def row_by_id(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def select_ids(self, ids: Sequence[str]) -> Arrays:
        rows = np.fromiter(map(self.row_by_id.__getitem__, ids), np.intp, len(ids))
        return {name: values[rows] for name, values in self.columns.items()}


def get_test_ids(split: Split) -> list[str]:
    return [name for fold in split.folds.values() for name in fold.test]


def read_submission(
    path: Path, kind: Kind, test_ids: Sequence[str], ignored_ids: Sequence[str] = ()
) -> Predictions:
    expected = kind.submitted_columns()
    columns = set(map(normalize_column_name, expected))
    table = read_table(
        path,
        lambda names: columns <= {*names} and bool({*ID_COLUMNS} & {*names}),
        f"the columns id and {', '.join(expected)}",
    )
    return parse_submission(table, kind, test_ids, ignored_ids)


def parse_submission(
    table: InputTable, kind: Kind, test_ids: Sequence[str], ignored_ids: Sequence[str] = ()
) -> Predictions:
    """Parse `table`. Raise InputError for a missing, unknown or repeated id, or a non-finite value."""
    errors, valid_ids = table.describe_misaligned_rows(), {*test_ids, *ignored_ids}
    ids = read_explicit_ids(table) or []
    row_by_id: dict[str, int] = {}
    for row, row_id in enumerate(ids):
        if row_id not in valid_ids:
            reason = "is unknown: it is not in the test set"
        elif row_by_id.setdefault(row_id, row) != row:
            reason = f"is repeated from row {table.row_numbers[row_by_id[row_id]]}"
        else:
            continue
        errors.append(f"{table.format_location(row)}: the id {row_id!r} {reason}")
    columns = kind.read_outcomes(table, errors)
    if missing := [row_id for row_id in test_ids if row_id not in row_by_id]:
        message = f"{len(missing):,} of {len(test_ids):,} test ids are missing"
        errors.insert(0, f"{table.path}: {message}: {format_truncated_list(missing)}")
    raise_for_errors(errors)
    return Predictions(ids, columns)
