"""`ParsedRows`: rows with their ids and errors. Bad rows keep their indices."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.crystals.geometry import find_geometry_errors
from harness.readers.error_summary import MAX_ERROR_LENGTH, get_error_template, summarize_errors
from harness.readers.tables.cells import format_cell, is_missing_value, to_text, truncate_text
from harness.readers.tables.table import InputTable
from harness.utils.errors import InputError

_PARTIAL_OCCUPANCY_MESSAGE = "its sites are partially occupied, so only its composition can be used"
_ERROR_SEPARATOR = "; also, "  # joins the error messages of one row


@dataclass
class ParsedRows:
    ids: list[str] = field(default_factory=list)
    locations: list[str] = field(default_factory=list)  # file and row number, for messages
    is_structure_input: list[bool] = field(default_factory=list)
    file_errors: list[str] = field(default_factory=list)  # file-level errors, with locations
    packed_chunks: list[Crystals] = field(default_factory=list)
    pending_rows: list[Crystal] = field(default_factory=list)  # rows after the packed ones
    row_errors: dict[int, str] = field(default_factory=dict)  # messages without locations
    tables: list[tuple[int, InputTable]] = field(default_factory=list)  # (first row index, table)

    def add_row(self, name: str, crystal: Crystal, location: str, is_structure_input: bool) -> None:
        self.ids.append(name)
        self.locations.append(location)
        self.is_structure_input.append(is_structure_input)
        self.pending_rows.append(crystal)

    def add_bad_row(self, name: str, location: str, error_message: str) -> None:
        """Append an empty placeholder row and record its error."""
        self.row_errors[len(self.ids)] = error_message
        self.add_row(name, Crystal({}), location, False)

    def add_row_error(self, row: int, error_message: str) -> None:
        existing = self.row_errors.get(row)
        if existing is None:
            self.row_errors[row] = error_message
        elif error_message not in existing.split(_ERROR_SEPARATOR):
            self.row_errors[row] += _ERROR_SEPARATOR + error_message

    def extend(self, other: "ParsedRows") -> None:
        self.pack_pending_rows()
        start = len(self.ids)
        self.row_errors.update({start + row: message for row, message in other.row_errors.items()})
        self.tables += [(start + first, table) for first, table in other.tables]
        self.ids += other.ids
        self.locations += other.locations
        self.is_structure_input += other.is_structure_input
        self.file_errors += other.file_errors
        self.packed_chunks += other.packed_chunks
        self.pending_rows += other.pending_rows

    def pack_pending_rows(self) -> None:
        """Pack `pending_rows` into a `Crystals`, which uses less memory and pickles faster."""
        if self.pending_rows or not self.packed_chunks:
            self.packed_chunks.append(Crystals.from_rows(self.pending_rows))
            self.pending_rows = []

    def to_crystals(self) -> Crystals:
        self.pack_pending_rows()
        if len(self.packed_chunks) > 1:
            self.packed_chunks = [Crystals.concatenate(self.packed_chunks)]
        return self.packed_chunks[0]

    def _find_missing_structures(self) -> dict[int, str]:
        crystals = self.to_crystals()
        rows = np.flatnonzero((crystals.element_counts > 0) & (crystals.site_counts == 0))
        messages = {True: _PARTIAL_OCCUPANCY_MESSAGE, False: "the input is only a formula"}
        return {row: messages[self.is_structure_input[row]] for row in rows.tolist()}

    def describe_missing_structures(self) -> dict[int, str]:
        messages = self._find_missing_structures()
        return {row: f"{self.locations[row]}: {message}" for row, message in messages.items()}

    def describe_bad_rows(self) -> list[str]:
        """Return a "location: message" line for each bad row."""
        return [
            f"{self.locations[row]}: {truncate_text(message, MAX_ERROR_LENGTH)}"
            for row, message in sorted(self.row_errors.items())
        ]

    def get_valid_rows(self) -> list[int]:
        return [row for row in range(len(self.ids)) if row not in self.row_errors]

    def validate_crystals(
        self,
        *,
        require_unique_ids: bool = False,
        structures_required_by: str | None = None,
        skip_bad_rows: bool | None = None,
    ) -> Crystals:
        """Return all rows, or raise one `InputError` that summarizes all errors.

        If `skip_bad_rows` is True, bad rows keep their indices and are listed in `row_errors`. If
        it is False, rather than None, the error message suggests --skip-bad-rows.
        """
        crystals = self.to_crystals()
        for row, message in find_geometry_errors(crystals).items():
            self.add_row_error(row, message)
        for row, message in (
            self._find_missing_structures().items() if structures_required_by else ()
        ):
            self.add_row_error(row, f"{message}, and {structures_required_by} needs a structure")
        first_rows: dict[str, int] = {}
        for row, name in enumerate(self.ids if require_unique_ids else ()):
            if name and first_rows.setdefault(name, row) != row:
                location = self.locations[first_rows[name]]
                self.add_row_error(row, f"the id {format_cell(name)} is repeated from {location}")
        skippable = not self.file_errors and len(self.row_errors) < len(self.ids)
        if self.file_errors or (self.row_errors and not (skip_bad_rows and skippable)):
            raise self._build_input_error(suggest_skipping=skippable and skip_bad_rows is not None)
        if not self.ids:
            raise InputError("The input contains no crystals")
        return crystals

    def _build_input_error(self, suggest_skipping: bool) -> InputError:
        errors = [("", error) for error in self.file_errors] + [
            (self.locations[row], message)
            for row in sorted(self.row_errors)
            for message in self.row_errors[row].split(_ERROR_SEPARATOR)
        ]
        lines = summarize_errors(errors)
        if len(errors) > 1:
            row_summary = f", in {len(self.row_errors):,} of {len(self.ids):,} rows"
            title = f"{len(errors):,} problems{'' if self.file_errors else row_summary}:"
            lines = [title, *(f"  {line}" for line in lines)]
        if suggest_skipping:
            lines.append("Correct each bad row, or pass --skip-bad-rows to skip it.")
        return InputError("\n".join(lines))


def count_errors_by_cause(lines: Iterable[str]) -> dict[str, int]:
    """Count the `describe_bad_rows` lines with each cause, which its first message represents."""
    examples, counts = dict[str, str](), Counter[str]()
    for line in lines:
        for message in line.split(": ", 1)[-1].split(_ERROR_SEPARATOR):
            counts[examples.setdefault(get_error_template(message), message)] += 1
    return dict(counts.most_common())


def read_categories(table: InputTable, column: int) -> list[str]:
    return list(map(parse_category, table.get_cells(column)))


def parse_category(cell: Any) -> str:
    """Return a cell's text in NFC form, or "" for a missing value. "none" is a valid category."""
    text = unicodedata.normalize("NFC", to_text(cell))
    return "" if is_missing_value(text) and text.casefold() != "none" else text
