"""Structure file parsing by format. No auxiliary file is read, and cells are not standardized."""

import io
import json
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.crystals.container import Crystal
from harness.crystals.convert import to_crystal
from harness.readers.cif.reader import parse_crystal_block, read_crystal_blocks
from harness.readers.structures.ase_files import (
    iter_database_structures,
    iter_trajectory_structures,
)
from harness.readers.structures.json_entries import iter_json_structures
from harness.readers.structures.lazy_structure import LazyStructure, LazyStructures
from harness.readers.structures.poscar import parse_poscar
from harness.readers.structures.xyz import iter_xyz_structures
from harness.utils import storage
from harness.utils.errors import InputError

SUPPORTED_FORMATS_TEXT = "CIF, POSCAR, extended XYZ, XSF, or pymatgen, ASE or JARVIS JSON"
NO_STRUCTURE_MESSAGE = "the file contains no structure"
_MAX_ERROR_LENGTH = 400
# Suffixes that do not affect the format: a.cif.txt is parsed as a.cif.
_WRAPPER_SUFFIX_PATTERN = re.compile(r"(?:\.txt)?(?:\.gz|\.zip)?$", re.IGNORECASE)
# POSCAR.1, POSCAR-Fe0.5 and CONTCAR.relax are structure files, but POSCAR.png is not.
_NON_STRUCTURE_SUFFIX_PATTERN = re.compile(
    r"\.(?:png|jpe?g|svg|pdf|py|sh|md|ipynb|log|csv|tsv|xlsx?|parquet|jsonl|tar|tgz|bz2|xz|vesta)$"
)


class ParseResult(NamedTuple):
    crystal_or_error: Crystal | str
    values: Mapping[str, Any] = {}


ParseResults = dict[str, ParseResult]  # by structure name. A file-level error has the name "".


def _iter_cif_structures(text: str) -> LazyStructures:
    blocks = read_crystal_blocks(text)
    return (LazyStructure(block.name, partial(parse_crystal_block, block)) for block in blocks)


def _iter_poscar_structures(text: str) -> LazyStructures:
    yield LazyStructure("1", partial(parse_poscar, text))


def _iter_xsf_structures(text: str) -> LazyStructures:
    import ase.io

    frames = ase.io.iread(io.StringIO(text.strip() + "\n"), format="xsf")
    for number, atoms in enumerate(frames, start=1):
        yield LazyStructure(str(number), partial(to_crystal, atoms))


_PARSERS_BY_SUFFIX: dict[str, Callable[[str], LazyStructures]] = {
    ".cif": _iter_cif_structures,
    ".mcif": _iter_cif_structures,
    ".vasp": _iter_poscar_structures,
    ".poscar": _iter_poscar_structures,
    ".contcar": _iter_poscar_structures,
    ".xyz": iter_xyz_structures,
    ".extxyz": iter_xyz_structures,
    ".xsf": _iter_xsf_structures,
    ".json": iter_json_structures,
}
# Read only when passed by name: in a directory or a table cell, such a file is usually auxiliary.
_BINARY_PARSERS_BY_SUFFIX: dict[str, Callable[[Path, bytes], LazyStructures]] = {
    ".db": iter_database_structures,
    ".traj": iter_trajectory_structures,
}
# The formats with per-frame values, and what messages call one of their structures.
_FRAME_NOUNS_BY_SUFFIX = {".xyz": "frame", ".extxyz": "frame", ".traj": "frame", ".db": "row"}


def _split_format_suffix(name: str) -> tuple[str, str]:
    """Return (stem, suffix). The suffix is empty unless it is that of a supported format."""
    unwrapped = _WRAPPER_SUFFIX_PATTERN.sub("", name, count=1)
    stem, dot, suffix = unwrapped.rpartition(".")
    suffix = dot + suffix.lower()
    is_supported = suffix in _PARSERS_BY_SUFFIX or suffix in _BINARY_PARSERS_BY_SUFFIX
    return (stem, suffix) if is_supported else (unwrapped, "")


def _get_parser(name: str) -> Callable[[str], LazyStructures] | None:
    stem, suffix = _split_format_suffix(name)
    if suffix:
        return _PARSERS_BY_SUFFIX.get(suffix)
    stem = stem.lower()
    is_vasp = re.search("poscar|contcar", stem) and not _NON_STRUCTURE_SUFFIX_PATTERN.search(stem)
    return _iter_poscar_structures if is_vasp else None


def is_structure_name(name: str) -> bool:
    return _get_parser(name) is not None and not name.startswith(".")


def is_structure_file(path: Path) -> bool:
    return is_structure_name(path.name)


def is_frame_file(path: Path) -> bool:
    """Return whether `path` is named as an extended XYZ file, an ASE database or a trajectory."""
    return _split_format_suffix(path.name)[1] in _FRAME_NOUNS_BY_SUFFIX


def is_xyz_file(path: Path) -> bool:
    return _get_parser(path.name) is iter_xyz_structures


def get_structure_noun(path: Path) -> str:
    return _FRAME_NOUNS_BY_SUFFIX.get(_split_format_suffix(path.name)[1], "block")


def strip_extension(name: str) -> str:
    """Remove format and compression suffixes. POSCAR.1 and POSCAR.2 stay distinct."""
    stem, suffix = _split_format_suffix(name)
    return stem if suffix else re.sub(r"\.(gz|zip)$", "", name, flags=re.IGNORECASE)


def get_file_id(path: Path) -> str:
    return strip_extension(path.name)


def parse_structures(path: Path, content: bytes | None = None) -> ParseResults:
    """Parse all structures in `path`, or in `content` if the file is an archive member."""
    results: ParseResults = {}
    # Third-party parsers raise arbitrary exception types on malformed files.
    with warnings.catch_warnings(action="ignore"):
        try:
            for index, (name, parse, values) in enumerate(_iter_structures(path, content), start=1):
                while name in results or not name:
                    name = f"{name}.{index}"
                try:
                    results[name] = ParseResult(parse(), values)
                except Exception as error:
                    results[name] = ParseResult(_format_parse_error(error), values)
        except Exception as error:
            return {"": ParseResult(_format_parse_error(error).removeprefix(f"{path}: "))}
    return results or {"": ParseResult(NO_STRUCTURE_MESSAGE)}


def _iter_structures(path: Path, content: bytes | None) -> LazyStructures:
    if binary_parser := _BINARY_PARSERS_BY_SUFFIX.get(_split_format_suffix(path.name)[1]):
        content = _read_bytes(path, content)
        return binary_parser(path, content) if content else iter(())
    if (parser := _get_parser(path.name)) is None:
        raise ValueError(
            f"unknown format. Expected the file extension of {SUPPORTED_FORMATS_TEXT}."
        )
    text = _decode_text(_read_bytes(path, content))
    return parser(text) if text and not text.isspace() else iter(())


def _read_bytes(path: Path, content: bytes | None) -> bytes:
    if content is not None:
        return content
    with storage.open_bytes(path) as stream:
        return stream.read()


def _decode_text(content: bytes) -> str:
    """Decode leniently: structure data is ASCII, but comments may be in any encoding."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _format_parse_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    message = str(error)
    if not isinstance(error, ValueError):
        message = f"not readable ({type(error).__name__}: {message})"
    if isinstance(error, InputError) or len(message) <= _MAX_ERROR_LENGTH:
        return message
    return f"{message[:_MAX_ERROR_LENGTH]}..."


def format_location(path: Path, name: str, results: ParseResults) -> str:
    return f"{path}, {get_structure_noun(path)} {name}" if len(results) > 1 else str(path)


def read_structure_file(path: Path, errors: list[str]) -> dict[str, Crystal]:
    """Return the valid structures by name, and append a message to `errors` for each invalid one."""
    results = parse_structures(path)
    errors += [
        f"{format_location(path, name, results)}: {result}"
        for name, (result, _) in results.items()
        if isinstance(result, str)
    ]
    return {name: result for name, (result, _) in results.items() if isinstance(result, Crystal)}
