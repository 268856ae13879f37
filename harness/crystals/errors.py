"""Per-row errors. Models do not receive ids, so the harness adds row names to their errors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from harness.crystals.container import Crystals
from harness.crystals.elements import SYMBOLS
from harness.utils.errors import InputError, format_error_list, raise_for_errors


class CrystalError(InputError):
    """An input error that identifies the unusable rows of a batch.

    Args:
        crystals: The batch that contains the rows.
        row_errors: An error message for each unusable row, keyed by its index in `crystals`.
    """

    def __init__(self, crystals: Crystals, row_errors: Mapping[int, str]) -> None:
        self.crystals, self.row_errors = crystals, dict(row_errors)
        lines = [f"{crystals[row].formula}: {message}" for row, message in row_errors.items()]
        super().__init__(format_error_list("Unusable crystals", lines))

    def locate_row_errors(self, crystals: Crystals) -> dict[int, str]:
        """Map the errors to the rows of another batch, matching rows by content.

        Args:
            crystals: A batch that contains the failing rows, such as the full data set.

        Returns:
            The error message of each matching row, keyed by its index in `crystals`.
        """
        if not self.crystals.site_counts.any():
            crystals = crystals.drop_structures()
        keys = self.crystals.take(list(self.row_errors)).compute_row_keys()
        by_key = dict(zip(keys, self.row_errors.values(), strict=True))
        row_keys = crystals.compute_row_keys()
        return {row: by_key[key] for row, key in enumerate(row_keys) if key in by_key}


@contextmanager
def annotate_row_errors(row_names: Sequence[str], crystals: Crystals) -> Iterator[None]:
    try:
        yield
    except CrystalError as error:
        row_errors = error.locate_row_errors(crystals)
        raise_for_errors(
            [f"{row_names[row]} ({crystals[row].formula}): {row_errors[row]}" for row in row_errors]
        )
        raise


def require_elements(crystals: Crystals, supported_mask: np.ndarray, data_name: str) -> None:
    """Check that all elements in a batch are supported.

    Args:
        crystals: The batch to check.
        supported_mask: A boolean array indexed by atomic number, shape (119,).
        data_name: The data that an unsupported element lacks, for the error message.

    Raises:
        CrystalError: Some rows contain an unsupported element.
    """
    unknown = ~supported_mask[crystals.elements]
    pairs = zip(crystals.element_rows[unknown].tolist(), crystals.elements[unknown], strict=True)
    if row_errors := {row: f"there is no {data_name} for {SYMBOLS[z]}" for row, z in pairs}:
        raise CrystalError(crystals, row_errors)
