"""POSCAR and CONTCAR parsing: the header is normalized, then pymatgen parses the file."""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np

from harness.crystals.container import Crystal
from harness.crystals.convert import to_crystal
from harness.crystals.elements import ATOMIC_NUMBERS, SYMBOLS, get_atomic_number
from harness.utils import limits

_NUMBER_PATTERN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][+-]?\d+)?")
_ELEMENT_NAMES_LINE_INDEX = 5


def parse_poscar(text: str) -> Crystal:
    from pymatgen.io.vasp.inputs import Poscar

    title, scales, vectors, body = _parse_header(text)
    names, counts, mode, rows = _parse_atom_section(body)
    symbols = _resolve_symbols(names, counts, rows, title)
    lines = [
        "title",
        scales[0] if len(scales) == 1 else "1",
        *map(" ".join, vectors),
        " ".join(symbols),
        " ".join("1" * len(symbols)),
        mode,
        *(" ".join(_parse_vector(row, "an atom's position")) for row in rows),
    ]
    crystal = to_crystal(Poscar.from_str("\n".join(lines), read_velocities=False).structure)
    if len(scales) == 1:
        return crystal
    # Per-axis factors scale the lattice and the positions equally, so `frac_coords` is unchanged.
    return replace(crystal, lattice=crystal.lattice * np.array(scales, float))


def _tokenize_line(line: str) -> list[str]:
    return re.split("[!#]", line)[0].split()


def _extract_leading_numbers(line: str) -> list[str]:
    """Return the leading numeric tokens of `line`, accepting Fortran's 1.0D0 and -0.5-0.5."""
    tokens = _tokenize_line(re.sub(r"(?<=\d)-(?=\d*\.)", " -", line))
    return [
        token.lower().replace("d", "e") for token in takewhile(_NUMBER_PATTERN.fullmatch, tokens)
    ]


def _parse_vector(line: str, description: str) -> list[str]:
    if len(numbers := _extract_leading_numbers(line)) < 3:
        raise ValueError(f"expected 3 numbers for {description}, got {line.strip()[:60]!r}")
    return numbers[:3]


def _parse_header(text: str) -> tuple[str, list[str], list[list[str]], list[str]]:
    """Return the title, the scale factors, the lattice vectors and the remaining lines."""
    lines = text.rstrip().split("\n")
    while len(lines) > 1 and not lines[0].strip() and not _extract_leading_numbers(lines[1]):
        del lines[0]  # a blank line before the title, rather than a blank title
    if len(lines) < _ELEMENT_NAMES_LINE_INDEX + 3:
        raise ValueError(f"a POSCAR must have at least 8 lines, got {len(lines)}")
    scales = _extract_leading_numbers(lines[1])
    if len(scales) not in (1, 3) or (len(scales) == 3 and min(map(float, scales)) <= 0):
        raise ValueError(
            f"line 2 of a POSCAR must be 1 scale factor or 3 positive ones, got {lines[1].strip()[:60]!r}"
        )
    vectors = [_parse_vector(line, "a cell vector") for line in lines[2:_ELEMENT_NAMES_LINE_INDEX]]
    return lines[0], scales, vectors, lines[_ELEMENT_NAMES_LINE_INDEX:]


def _parse_atom_section(body: list[str]) -> tuple[list[str], list[int], str, list[str]]:
    """Return the element names, the atom counts, the coordinate mode and one line per atom."""
    name_lines = list(takewhile(lambda line: not _extract_leading_numbers(line), body))
    rest = body[len(name_lines) :]
    count_lines = list(takewhile(_extract_leading_numbers, rest))
    counts = [token for line in count_lines for token in _extract_leading_numbers(line)]
    rest = rest[len(count_lines) :]
    if not counts or not all(map(str.isdecimal, counts)) or len(rest) < 2:
        raise ValueError("the POSCAR must have atom counts, followed by Direct or Cartesian")
    limits.check_atom_count(total := sum(map(int, counts)))
    if rest[0].lstrip()[:1] in ("s", "S"):  # Selective dynamics
        del rest[0]
    mode = "Cartesian" if rest[0].lstrip()[:1] in ("c", "C", "k", "K") else "Direct"
    rows = list(takewhile(_extract_leading_numbers, rest[1:]))
    if len(rows) != total:
        raise ValueError(f"the POSCAR declares {total:,} atoms but lists {len(rows):,} positions")
    names = [token for line in name_lines for token in _tokenize_line(line)]
    return names, list(map(int, counts)), mode, rows


def _resolve_symbols(names: list[str], counts: list[int], rows: list[str], title: str) -> list[str]:
    """Return each atom's symbol from `names`, else from the ends of `rows`, else from `title`."""
    if not names:
        trailing_symbols = [_extract_trailing_symbol(row) for row in rows]
        if all(name in ATOMIC_NUMBERS for name in trailing_symbols):
            return [SYMBOLS[ATOMIC_NUMBERS[name]] for name in trailing_symbols]
        names = _extract_title_symbols(title, counts)
    if not names:
        raise ValueError("the POSCAR has no element names. Add them above the atom counts.")
    # VASP may write the pseudopotential name, such as Fe_pv/3a1b or H1.25.
    prefixes = (re.split(r"(?<=.)[^A-Za-z]", name)[0] for name in names)
    symbols = [SYMBOLS[get_atomic_number(prefix.title())] for prefix in prefixes]
    if len(symbols) != len(counts):
        raise ValueError(f"the POSCAR has {len(symbols)} element names but {len(counts)} counts")
    return [symbol for symbol, count in zip(symbols, counts, strict=True) for _ in range(count)]


def _extract_trailing_symbol(row: str) -> str:
    suffix = re.sub(r"^\s*(?:\S+\s+){3}(?:(?:\.?[TF]\S*\s+){2}\.?[TF]\S*)?[\s!#]*", "", row)
    name = re.match(r"[A-Z][a-z]?(?![A-Za-z])", suffix)
    return name[0] if name and name[0] != "T" else ""


def _extract_title_symbols(title: str, counts: list[int]) -> list[str]:
    """Parse a VASP 4 title: one symbol per count, or a formula proportional to `counts`."""
    if not re.fullmatch(r"(?:\s*[A-Z][a-z]?\d*)+", title := title.strip()):
        return []
    names, raw_amounts = zip(*re.findall(r"([A-Z][a-z]?)(\d*)", title), strict=True)
    if len(names) != len(counts) or not all(name in SYMBOLS[1:] for name in names):
        return []
    amounts = [int(amount or 1) for amount in raw_amounts]
    pairs = zip(amounts, counts, strict=True)
    is_proportional = all(amount * counts[0] == count * amounts[0] for amount, count in pairs)
    return list(names) if is_proportional or title.split() == list(names) else []
