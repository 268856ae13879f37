"""Lookup of space group settings by symbol or number in gemmi's tables."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from typing import Any, NamedTuple

from harness.readers.cif.blocks import CifBlock
from harness.readers.cif.operations import SymmetryOperations, parse_operations

_ORIGIN_CODES = {"1": "1", "2": "2", "s": "1", "z": "2", "h": "H", "r": "R"}
# Origin suffixes of a symbol: `:2`, ICSD's S and Z, H and R, `(origin choice 2)`, the Pauling File's O2.
_ORIGIN_SUFFIX_PATTERN = re.compile(
    r"[:(,]*(?:(?:origin|choice|setting|o|:|\()+([12])|(?<=.{2})([szhr])(?:ex\w*|hom\w*)?)\)?$"
)


class SpaceGroupSetting(NamedTuple):
    symbol: str  # the extended Hermann-Mauguin symbol, such as `F d -3 m:2`
    number: int
    origin: str  # 1 or 2, H or R for hexagonal or rhombohedral axes, or empty
    axes: str  # the International Tables code, such as b1 or cab
    hall_symbol: str

    @property
    def operations(self) -> SymmetryOperations:
        return parse_hall_symbol(self.hall_symbol)


type _Settings = list[SpaceGroupSetting]


class SpaceGroupCandidates(NamedTuple):
    """The settings that match a block's space group symbol and number."""

    raw_text: str = ""  # the symbol or number as written
    settings: tuple[SpaceGroupSetting, ...] = ()  # those with the declared origin and axes
    other_origins: tuple[SpaceGroupSetting, ...] = ()  # those excluded by the declared origin
    is_matched_by_symbol: bool = False


def read_space_group_candidates(block: CifBlock) -> SpaceGroupCandidates:
    return _find_candidates(
        block.get_text(
            "_space_group_name_h-m_alt",
            "_symmetry_space_group_name_h-m",
            "_space_group_name_h-m_full",
            "_space_group_name_h-m",
            "_space_group_name_h-m_ref",
        ),
        block.get_text("_space_group_it_number", "_symmetry_int_tables_number"),
        block.get_text("_space_group_it_coordinate_system_code").lower(),
    )


@lru_cache(maxsize=1024)
def parse_hall_symbol(hall_symbol: str) -> SymmetryOperations:
    import gemmi

    return parse_operations(tuple(op.triplet() for op in gemmi.symops_from_hall(hall_symbol)))


@lru_cache(maxsize=4096)
def _find_candidates(
    symbol: str, number_text: str, coordinate_system_code: str
) -> SpaceGroupCandidates:
    by_symbol, origin = _parse_symbol(symbol)
    if code_match := re.fullmatch(r"(.+):\s*([12]?-?[abc][-abc123]*)", symbol):  # such as P21/c:b2
        if settings := _parse_symbol(code_match[1])[0]:
            return _find_candidates("", str(settings[0].number), code_match[2])
        return SpaceGroupCandidates(symbol)
    number = int(number_text) if re.fullmatch(r"\d{1,3}", number_text) else 0
    matches = list(by_symbol)
    # Many programs write 1 as a default number, so it does not contradict a symbol.
    if all(setting.number != number for setting in matches) and not (symbol and number == 1):
        matches += _load_setting_tables()[1].get(number, [])
    origin_code = _ORIGIN_CODES.get(coordinate_system_code[:1], "")
    axes = coordinate_system_code[1:] if origin_code else coordinate_system_code
    matches = [s for s in matches if (s.axes or "abc") == axes] or matches
    origins = {origin, origin_code} - {""}
    settings = [s for s in matches if s.origin in origins] or matches
    return SpaceGroupCandidates(
        symbol or number_text,
        tuple(settings),
        tuple(s for s in matches if s not in settings),
        bool(by_symbol) and len({s.number for s in matches}) == 1 and not symbol.isdecimal(),
    )


def _parse_symbol(symbol: str) -> tuple[_Settings, str]:
    """Return the settings that match `symbol`, and its origin code or ""."""
    text = re.sub(r"\((?:no\.?|#) ?\d+\)|\(\d{2,3}\)|axes|</?sub>", "", symbol.lower())
    text = re.sub(r"(?<=[2346])\(([1-5])\)(?=.)|[\s_~${}]", r"\1", text)
    if matches := _lookup_settings(text):
        return matches, "H" if text.startswith("h") else ""
    suffix = _ORIGIN_SUFFIX_PATTERN.search(text)
    if suffix and (matches := _lookup_settings(text[: suffix.start()])):
        return matches, _ORIGIN_CODES[suffix[1] or suffix[2]]
    return _lookup_settings(re.sub(r"[()]", "", text)), ""


def _lookup_settings(text: str) -> _Settings:
    import gemmi

    by_name, by_number = _load_setting_tables()
    if text.isdecimal():
        return by_number.get(int(text[:4]), [])
    # A full symbol, such as P 21/n 21/m 21/a, also names the axes that the short one implies.
    short = re.sub(r"4[12]?/(?=[a-z]-?3)|(?<![46])21?/", "", text)
    for name in (text, short):
        if name in by_name:
            return by_name[name]
        # Old and new names for one group: Fm3m, Cmce.
        is_symbol = re.fullmatch(r"[a-z][-/a-z\d]*", name)
        if is_symbol and (alias := gemmi.find_spacegroup_by_name(name)):
            alias_name = _normalize_symbol(alias.hm)
            if alias_name != name[:-1]:  # otherwise gemmi parsed a trailing H or R as the axes
                return by_name[alias_name]
            break
        if "e" in name[1:4]:
            return [s for glide in "abc" for s in by_name.get(name.replace("e", glide), [])]
    return []


def _normalize_symbol(symbol: str) -> str:
    return symbol.replace(" ", "").lower()


@cache
def _load_setting_tables() -> tuple[dict[str, _Settings], dict[int, _Settings]]:
    """Return all settings by symbol, and the International Tables settings by number."""
    import gemmi

    by_name, by_number = defaultdict(list), defaultdict(list)
    for group in gemmi.spacegroup_table():
        setting = _to_setting(group)
        by_name[_normalize_symbol(group.hm)].append(setting)
        if 3 <= group.number <= 15:  # a short symbol such as P 21/b omits the unique axis
            by_name[_normalize_symbol(group.hm.replace(" 1", ""))].append(setting)
    for group in gemmi.spacegroup_table_itb():
        by_number[group.number].append(_to_setting(group))
    return dict(by_name), dict(by_number)


def _to_setting(group: Any) -> SpaceGroupSetting:
    origin = group.ext.strip("\0")
    return SpaceGroupSetting(group.xhm(), group.number, origin, group.qualifier, group.hall)
