"""CIF syntax: parses data blocks with gemmi, tolerating errors in non-structural items."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

_MAX_QUOTED_LENGTH = 60
# Prefixes of the structural tags. Authors, reflections and bonds are ignored.
_STRUCTURE_TAG_PATTERN = re.compile(
    r"_(?:cell_|atom_sites?_(?!aniso|moment|displace|fourier)|atom_type_symbol|symmetry_"
    r"|space_group|magnetic_space_group|chemical_formula_sum|exptl_crystal_density_diffrn"
    r"|platon_squeeze_void_nr|smtbx_masks_void_nr)"
)
OPERATION_TAGS = (
    "_space_group_symop_operation_xyz",
    "_symmetry_equiv_pos_as_xyz",
    "_space_group_symop_magn_operation_xyz",
    "_magnetic_space_group_symop_operation_xyz",
)
_NULL_VALUES = ("?", ".")
_UNQUOTED_OPERATION_PATTERN = re.compile(r"^(\d+\s+)?([^'\"_,]*(?:,[^'\",]*){2})$")


class CifBlock(NamedTuple):
    """A data block of raw values. Tags are lowercase, with dots replaced by underscores."""

    name: str
    values: dict[str, list[str]]

    def get_column(self, *tags: str) -> list[str]:
        """Return the values of the first of `tags` that has a non-null value."""
        for tag in tags:
            column = self.values.get(tag)
            if column and (column[0] not in _NULL_VALUES or set(column).difference(_NULL_VALUES)):
                return column
        return []

    def get_text(self, *tags: str) -> str:
        column = self.get_column(*tags)
        return strip_quotes(column[0]) if column else ""


def strip_quotes(value: str) -> str:
    """Remove only one pair of quotes, because a Hall symbol such as 'P 3 2"' ends in a quote."""
    is_quoted = value[:1] == value[-1:] and value[:1] in "'\";"
    return (value[1:-1] if is_quoted else value).strip()


def quote_value(text: str) -> str:
    """Quote and truncate a CIF value for an error message."""
    return repr(strip_quotes(text)[:_MAX_QUOTED_LENGTH])


def parse_numbers(column: list[str]) -> list[float]:
    """Parse values as floats, or NaN if invalid. An uncertainty, as in 5.43(1), is ignored."""
    try:
        return list(map(float, column))
    except ValueError:
        return list(map(_parse_number, column))


def _parse_number(value: str) -> float:
    text = strip_quotes(value).partition("(")[0].replace("−", "-")
    numerator, _, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return float("nan")


def read_blocks(text: str) -> list[CifBlock]:
    import gemmi

    try:
        blocks = list(map(_convert_block, gemmi.cif.read_string(text, check_level=0)))
        # An unquoted operation x, y, z parses without error, but as three values.
        if not any(map(_has_split_operations, blocks)):
            return blocks
        syntax_error = "a symmetry operation is unquoted"
    except (ValueError, RuntimeError) as error:
        syntax_error = re.sub(r"^\w+:(\d+)\S*", r"line \1:", str(error))[: 2 * _MAX_QUOTED_LENGTH]
    try:
        document = gemmi.cif.read_string(_extract_structure_text(text), check_level=0)
        blocks = [block for block in map(_convert_block, document) if block.values]
    except (ValueError, RuntimeError):
        blocks = []
    if not blocks:
        raise ValueError(f"not a readable CIF ({syntax_error.strip()})")
    return blocks


@lru_cache(maxsize=4096)
def _normalize_structure_tag(tag: str) -> str | None:
    normalized = tag.lower().replace(".", "_")
    return normalized if _STRUCTURE_TAG_PATTERN.match(normalized) else None


def _convert_block(gemmi_block: Any) -> CifBlock:
    values: dict[str, list[str]] = {}
    conflicting_tags = []
    for item in gemmi_block:
        if pair := item.pair:
            tag = _normalize_structure_tag(pair[0])
            if tag and values.setdefault(tag, [pair[1]])[0] != pair[1]:
                conflicting_tags.append(tag)
        elif (loop := item.loop) and any(tags := list(map(_normalize_structure_tag, loop.tags))):
            cells, width = loop.values, len(tags)
            for index, tag in enumerate(tags):
                if tag and values.setdefault(tag, column := cells[index::width]) != column:
                    conflicting_tags.append(tag)
    for tag in conflicting_tags:
        if tag.startswith(("_cell_length", "_cell_angle", "_atom_site_fract")):
            raise ValueError(
                f"{tag} has conflicting duplicate values. Start each structure with a data_ line."
            )
    return CifBlock(gemmi_block.name, values)


def _has_split_operations(block: CifBlock) -> bool:
    return ",\n" in "\n".join(block.get_column(*OPERATION_TAGS)[:3])


def _extract_structure_text(text: str) -> str:
    """Return only the structural items of `text`, with missing quotes added."""
    lines = ["data_unnamed"]
    for first, *rest in _iter_statements(text):
        if first.lower().startswith("data_"):
            lines.append(re.sub(r"[^!-~]+", "_", first))
        elif first.lower() == "loop_":
            raw_tags = [line.split()[0] for line in rest if line.startswith("_")]
            tags = list(map(_normalize_structure_tag, raw_tags))
            if tags and tags[-1] in OPERATION_TAGS:
                rest = [_UNQUOTED_OPERATION_PATTERN.sub(r"\1'\2'", row) for row in rest]
            if any(tags):
                lines += [first, *rest]
        elif _normalize_structure_tag(tag := first.split()[0]):
            value = strip_quotes(first[len(tag) :].partition(" #")[0].strip())
            value = (value or strip_quotes(" ".join(rest))).strip("'")  # drop an unclosed quote
            lines.append(f"{tag} '{value}'" if value not in ("", *_NULL_VALUES) else "")
    return re.sub(r"[^\t\n -~]", "?", "\n".join(lines).replace("−", "-")) + "\n"


def _iter_statements(text: str) -> Iterator[list[str]]:
    """Yield the lines of each block header, loop and tag-value pair."""
    text = re.sub("[\0\x1a]", "", text).translate(str.maketrans("‘’“”\xa0", "''\"\" "))
    if len(re.findall(r"^;", text, re.MULTILINE)) % 2 == 0:
        text = re.sub(r"(?ms)^;(.*?)^;", _flatten_text_field, text)
    statement: list[str] = []
    for line in map(str.strip, text.split("\n")):
        if not line or line.startswith("#"):
            continue
        if line[:5].lower() == "loop_" and line[5:].split():
            line, *tags = line.partition("#")[0].split()
        else:
            tags = []
        in_loop_header = statement[:1] == ["loop_"] and statement[-1].startswith(("loop_", "_"))
        if line.lower().startswith(("data_", "loop_")) or (line[0] == "_" and not in_loop_header):
            if statement:
                yield statement
            statement = ["loop_" if line.lower() == "loop_" else line, *tags]
        elif statement:
            statement.append(line)
    if statement:
        yield statement


def _flatten_text_field(field: re.Match[str]) -> str:
    return "'" + " ".join(field[1].replace("'", "").split()) + "'"
