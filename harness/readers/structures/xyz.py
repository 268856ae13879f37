"""Extended XYZ and JARVIS XYZ files. ASE parses the atom lines of each frame.

The comment line is parsed here, since ASE converts the id `007` to 7 and the class `F` to False.
"""

import io
import itertools
import json
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from harness.crystals.container import Crystal
from harness.crystals.convert import to_crystal
from harness.readers.structures.lazy_structure import LazyStructure, LazyStructures
from harness.utils import limits

_NUMBER = r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?"
_VECTOR_PATTERN = re.compile(rf"{_NUMBER}(?:[\s,]++{_NUMBER})+")
_JARVIS_CELL_PATTERN = re.compile(rf"\s*{_NUMBER}(?:\s*,\s*{_NUMBER}){{8}}\s*")
_QUOTED = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_BRACKETED = r"\{[^{}]*+\}|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
# In `a= b=1`, the value of `a` is empty: ASE writes an empty string in this way.
_PAIR_PATTERN = re.compile(
    rf"({_QUOTED}|[^\s=]++)(\s*+=(?:\s++(?![^\s=\"']++=))?({_QUOTED}|{_BRACKETED}|\S*+))?"
)
_ESCAPE_PATTERN = re.compile(r"\\(.)")
_COUNT_LINE_PATTERN = re.compile(r"\s*+(\d++)[^\S\n]*+\n")
_GEOMETRY_KEYS = ("Lattice", "Properties", "pbc")


def iter_xyz_structures(text: str) -> LazyStructures:
    text = text.rstrip() + "\n"
    for number, (start, end) in enumerate(itertools.pairwise(_find_frame_offsets(text)), start=1):
        count_line, _, body = text[start:end].lstrip().partition("\n")
        comment, _, atom_lines = body.partition("\n")
        pairs = parse_comment(comment)
        geometry = _extract_geometry(pairs)
        values = {key: _decode_value(value) for key, value in pairs.items()}
        parse = partial(_parse_frame, int(count_line), atom_lines, geometry, values)
        yield LazyStructure(str(number), parse, values)


def _find_frame_offsets(text: str) -> Sequence[int]:
    """Return the offsets that delimit the frames, which may be separated by blank lines."""
    offsets, end, line_patterns = array("q", [0]), 0, dict[str, re.Pattern[str]]()
    while end < len(text) and len(offsets) <= limits.MAX_TABLE_ROWS + 1:
        if (header := _COUNT_LINE_PATTERN.match(text, end)) is None:
            line_number = text.count("\n", 0, len(text) - len(text[end:].lstrip())) + 1
            raise ValueError(f"line {line_number} must be the atom count of the next frame")
        if (count := header[1]) not in line_patterns:
            max_lines = min(int(count) + 1, len(text))
            line_patterns[count] = re.compile(rf"(?:.*+\n){{0,{max_lines}}}+")
        end = line_patterns[count].match(text, header.end()).end()  # type: ignore[union-attr]
        offsets.append(end)
    limits.check_frame_count(len(offsets) - 1)
    return offsets


def parse_comment(comment: str) -> dict[str, str]:
    """Return the text of each `key=value` pair. Words without a value are free text."""
    if _JARVIS_CELL_PATTERN.fullmatch(comment):
        return {"Lattice": comment}
    pairs: dict[str, str] = {}
    for raw_key, assignment, raw_value in _PAIR_PATTERN.findall(comment):
        if assignment:
            key, value = _strip_quotes(raw_key), _strip_quotes(raw_value)
            if pairs.setdefault(key, value) != value:
                pairs[key] += f" or {value}"  # not a number, so it cannot silently be a label
    return pairs


def _strip_quotes(token: str) -> str:
    if len(token) > 1 and token[0] + token[-1] in ('""', "''", "{}", "[]"):
        token = token[1:-1]
    return _ESCAPE_PATTERN.sub(r"\1", token) if "\\" in token else token


def _extract_geometry(pairs: dict[str, str]) -> dict[str, str]:
    """Remove and return the keys that define the structure. GPUMD writes them in lowercase."""
    geometry = {}
    for key in _GEOMETRY_KEYS:
        if (written_key := key if key in pairs else key.lower()) in pairs:
            geometry[key] = pairs.pop(written_key)
    return geometry


def _decode_value(text: str) -> Any:
    if text.startswith("_JSON "):
        with suppress(ValueError):
            return json.loads(text.removeprefix("_JSON "))
    # Without brackets, the vectors "1 234" and "1,5" would be valid numbers in a table.
    return f"[{text}]" if _VECTOR_PATTERN.fullmatch(text) else text


def _parse_frame(
    atom_count: int, atom_lines: str, geometry: Mapping[str, str], values: Mapping[str, Any]
) -> Crystal:
    from ase.io.extxyz import read_xyz

    limits.check_atom_count(atom_count)
    if (line_count := atom_lines.count("\n")) < atom_count:
        raise ValueError(f"the frame declares {atom_count:,} atoms but lists {line_count:,}")
    info: dict[str, Any] = {**geometry, "occupancy": values.get("occupancy")}
    if "Lattice" in geometry:
        if len(numbers := re.findall(r"[^\s,\[\]]+", geometry["Lattice"])) != 9:
            raise ValueError(f"Lattice must have 9 numbers, got {geometry['Lattice'][:200]!r}")
        info["Lattice"] = np.array(numbers, float).reshape(3, 3).T  # ASE expects column vectors
    if "pbc" in geometry:
        info["pbc"] = [flag[0] in "Tt1" for flag in re.findall(r"[^\s,]+", geometry["pbc"])]
    frame = io.StringIO(f"{atom_count}\ncomment\n{atom_lines}")
    return to_crystal(next(read_xyz(frame, 0, properties_parser=lambda _: info)))
