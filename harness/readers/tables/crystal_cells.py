"""Parsing of a crystal from a table cell: a formula, CIF text, a file name or a dictionary."""

import ast
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness.crystals.container import Crystal
from harness.crystals.convert import find_structure_dict, to_crystal
from harness.crystals.formula.parser import format_unambiguous_formula, parse_formula
from harness.readers.cif.reader import parse_cif
from harness.readers.structures.reader import is_structure_file, read_structure_file
from harness.readers.tables.cells import format_cell, is_missing_value, truncate_text

ContentType = Literal["formula", "structure", "file", "nothing"]

# Keys of the placeholder dictionaries for DataFrame objects that have no other serialized form.
DISORDERED_KEY, UNREADABLE_KEY = "disordered_composition", "unreadable"
_STRUCTURE_KEY_PATTERN = re.compile(r"""["'](?:sites|lattice_mat|positions)["']""")
_MAX_NAME_LENGTH = 1000
_PRINTED_STRUCTURE_MESSAGE = (
    "the cell is the str() output of a pymatgen structure, whose values are rounded. "
    'Save structure.to(fmt="cif") in the table, or pass the DataFrame to harness.run'
)
_NAN_FORMULA_MESSAGE = (
    "the formula 'NaN' is ambiguous: a missing value or a sodium nitride. "
    "Leave the cell empty for a missing value, or write Na1N1"
)
_detection_parser: ContextVar[Callable[[str], Mapping[int, float]]] = ContextVar(
    "detection_parser", default=parse_formula
)


class CrystalTableCell(NamedTuple):
    """The cell that defines a row's crystal: the first non-missing one in the crystal columns."""

    content_type: ContentType
    content: Any = ""  # text, or a dictionary


@contextmanager
def detect_formulas_with(parse: Callable[[str], Mapping[int, float]]) -> Iterator[None]:
    """Use `parse` to detect the header and the formula column of tables opened in this context."""
    token = _detection_parser.set(parse)
    try:
        yield
    finally:
        _detection_parser.reset(token)


def is_formula(cell: Any) -> bool:
    return count_elements(cell) > 0


def count_elements(cell: Any) -> int:
    """Return the number of elements in the formula `cell`, or 0 if it is not a formula."""
    if not isinstance(cell, str) or len(cell) > _MAX_NAME_LENGTH or is_missing_value(cell):
        return 0
    try:
        return len(_detection_parser.get()(cell))
    except ValueError:
        return 0


def is_structure(cell: Any) -> bool:
    if isinstance(cell, Mapping):
        return DISORDERED_KEY in cell or UNREADABLE_KEY in cell or bool(find_structure_dict(cell))
    if isinstance(cell, str) and cell.startswith("{"):
        return bool(_STRUCTURE_KEY_PATTERN.search(cell))
    return isinstance(cell, str) and ("_cell_length_a" in cell or "_atom_site" in cell)


def is_file_name(cell: Any) -> bool:
    is_single_line = isinstance(cell, str) and len(cell) < _MAX_NAME_LENGTH and "\n" not in cell
    return is_single_line and not cell.startswith("{") and is_structure_file(Path(cell))


def resolve_structure_path(cell: str, directory: Path) -> Path:
    path = directory / cell.replace("\\", "/")
    # CGCNN's id_prop.csv omits the file extension.
    candidates = (f"{path}{suffix}" for suffix in ("", ".cif", ".vasp"))
    return Path(next(filter(os.path.isfile, candidates), path))


def is_existing_structure_file(cell: Any, directory: Path) -> bool:
    if not isinstance(cell, str) or len(cell) > _MAX_NAME_LENGTH:
        return False
    path = resolve_structure_path(cell, directory)
    return os.path.isfile(path) and is_structure_file(path)  # noqa: PTH113


def convert_composition_cell(composition: Mapping[str, Any]) -> CrystalTableCell:
    try:
        formula = format_unambiguous_formula(to_crystal(composition).composition)
    except ValueError as error:
        return CrystalTableCell("structure", {UNREADABLE_KEY: str(error)})
    return CrystalTableCell("formula", formula)


def parse_cell(cell: CrystalTableCell, directory: Path) -> Crystal:
    content = cell.content
    if cell.content_type == "nothing":
        if content == "NaN":
            raise ValueError(_NAN_FORMULA_MESSAGE)
        raise ValueError("it has no structure and no formula")
    if cell.content_type == "file":
        return _read_single_structure(resolve_structure_path(content, directory))
    if isinstance(content, Mapping):
        if UNREADABLE_KEY in content:
            raise ValueError(content[UNREADABLE_KEY])
        if DISORDERED_KEY in content:
            return Crystal({int(z): float(n) for z, n in content[DISORDERED_KEY].items()})
        return to_crystal(content)
    if cell.content_type == "formula":
        if "\n" in content:
            raise ValueError(
                f"the formula {format_cell(content)} spans multiple lines. Check for an unbalanced quote"
            )
        return to_crystal(content)
    if content.startswith("{"):
        return to_crystal(_parse_dict(content))
    if content.startswith("Full Formula"):
        raise ValueError(_PRINTED_STRUCTURE_MESSAGE)
    return parse_cif(content + "\n")


def _parse_dict(text: str) -> Any:
    """Parse JSON, or the Python literal that `DataFrame.to_csv` writes for a dictionary."""
    return ast.literal_eval(text) if text.startswith("{'") else json.loads(text)


def _read_single_structure(path: Path) -> Crystal:
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises if the name is too long)
        raise ValueError(f"the file {truncate_text(str(path), 200)} is missing")
    errors: list[str] = []
    crystals = read_structure_file(path, errors)
    if errors:
        raise ValueError("; ".join(errors))
    if len(crystals) > 1:
        raise ValueError(f"{path} contains {len(crystals)} structures; expected 1 per row")
    return next(iter(crystals.values()))
