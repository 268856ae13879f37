"""Formula normalization: removes typography, phase names and charges, preserving the composition."""

import re
import unicodedata

from harness.crystals.formula.percentages import convert_percentages

_TYPOGRAPHY_TRANSLATION = str.maketrans(
    dict.fromkeys("•∙⋅●・‧*∗×", "·")
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("′’", "'")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad$", "")
    | {"⁄": "/"}
)
_SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PHASE_PATTERN = (
    "alpha|beta|gamma|delta|epsilon|kappa|theta|fcc|bcc|hcp|amorphous|cubic|tetragonal|hexagonal|"
    "trigonal|rhombohedral|orthorhombic|monoclinic|triclinic|anatase|rutile|brookite|wurtzite|"
    "zinc ?blende|rock ?salt|spinel|perovskite|quartz|graphite|diamond"
)
_CHARGE_PATTERN = r"(?:\d?[+-]|[+-]\d)"
_ION_PATTERN = r"([A-Z][a-z]?)\d?[+-]([\d.]*)"
_QUOTES = tuple("\"'“”‘’")
# Excludes variables, which would otherwise join the symbol: S_{n} is not tin, nor O_{Y} yttrium.
_NO_VARIABLE_PATTERN = r"(?![\d ]*(?![eE][+-]?\d)[A-Za-z])"

# (pattern, replacement) pairs, applied in order.
_LATEX_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\[td]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
        (r"\\textsubscript", "_"),
        (r"\\(?:mathrm|textrm|text|ce|ch)\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1"),
        (r"(?<!_)\{\\rm ((?:[^{}]|\{[^{}]*\})*)\}|\\rm ", r"\1"),
        (r"\\(?:cdot|bullet) ?", "·"),
        (r"\\[,;! ]|\\(?=%|alpha|beta|gamma|delta|epsilon|kappa|theta)", ""),
    ]
]
_SUBSCRIPT_MARKUP_PATTERN = re.compile(
    rf"<sub>{_NO_VARIABLE_PATTERN}([^<]*)</sub>|_\{{{_NO_VARIABLE_PATTERN}([^{{}}]*)\}}"
    # After an amount, an underscore starts a sample number: TiO2_1 is not TiO21.
    r"|(?:(?<!\d)|(?<=[+-]\d))_(?=\.?\d)"
)
_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Endohedral fullerenes, with the cage's point group: Sc3N@C80, Li+@C60, Sc3N@Ih(7)-C80.
        (
            r"(?<=[\w)\]])\+? ?@ ?(?:[CDTIS](?:\d[vhd]?|[shd])(?:\(\d+\))?-)?"
            r"(?=C(?:[2-9]|1[01])[02468](?![\d.]))",
            "",
        ),
        # Phases: α-Fe2O3, h-BN, 2H-MoS2, P2-Na0.7MnO2, TiO2 (rutile), H2O(l).
        (rf"^(?:[α-ω]'* ?-?|(?i:{_PHASE_PATTERN})'*[ -]|[acghmortw]-) ?(?=[A-Z(\[])", ""),
        (r"^(?:\d{1,2}[HRT]|3C)'*-(?=[A-Z])|^[OP]'?[23]'?-(?=Na|Li|K)", ""),
        (
            rf" ?\((?:(?i:{_PHASE_PATTERN})|[α-ω]|s|l|g|aq|cr|am)\)$| (?i:{_PHASE_PATTERN})$",
            "",
        ),
        # Charges: SO4^2-, Fe(3+), SO4 2-, [Fe(CN)6]4-, Fe3+, Fe+3, NH4+, Fe(III).
        (
            rf"\^?[(\[{{]{_CHARGE_PATTERN}[)\]}}]|\^[+-]\d$|\^\d?[+-]|<sup>{_CHARGE_PATTERN}</sup>",
            "",
        ),
        (r"(?<=[A-Za-z]) ?\((?:II|III|IV|VI|VII|VIII)\)", ""),
        # O2N+2 is excluded: its N is a variable.
        (r" \d?[+-]$|(?<=\])\d?[+-]$|(?<=\S)(?<![\dO][NY])\+\d$", ""),
        (r"^([A-Z][a-z]?|\([^()]*\))\d?[+-]$", r"\1"),
        (r"(?<=[A-Za-z)])(?:(\d)-|([4-9])\+|[+-])$", r"\1\2"),
        # Water of crystallization after a space, a dash or an x.
        (r"(?:(?<=[A-Za-z\d)\]]) +| ?- ?| x |(?<=\d)x)(?=\d[\d./]* ?H2O$)", "·"),
        # Amounts: Fe0,5, Ni(1/3), and Fe 2 O 3 as it is copied from a PDF.
        (r"(?<=\d),(?=\d)", "."),
        (r"\((\d+/\d+)\)", r"\1"),
        (r"(?<=[A-Za-z)\]]) +(?=\d(?:[\d./]*(?:$|[ )\]·])))", ""),
        (r"□[\d./]*", ""),
        # A period before a letter is a separator, not a decimal point: 3CaO.Al2O3.
        (r"(?<=\S)\.(?=[A-Z(\[])|(?<=\S) ?\. (?=\S)", "·"),
    ]
]


def normalize_formula(formula: str) -> str:
    """Return `formula` in ASCII notation, with "·" separating the components of an adduct."""
    text = formula.strip()
    if text.startswith(_QUOTES) and text.endswith(_QUOTES):
        unquoted = text.strip("".join(_QUOTES)).strip()
        text = text if unquoted == "NaN" else unquoted  # a missing value, not sodium nitride
    text = normalize_typography(text)
    # pymatgen's notation for ions: Fe3+2 O2-3.
    if re.fullmatch(rf"{_ION_PATTERN}(?: {_ION_PATTERN})+", text):
        return re.sub(_ION_PATTERN, r"\1\2", text)
    if "\\" in text:
        for pattern, replacement in _LATEX_SUBSTITUTIONS:
            text = pattern.sub(replacement, text)
    if "_" in text or "<" in text:
        text = _SUBSCRIPT_MARKUP_PATTERN.sub(r"\1\2", text)
    if "%" in text:
        text = convert_percentages(text)
    for pattern, replacement in _SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text.strip()


def normalize_typography(text: str) -> str:
    """Convert Unicode digits, fractions, signs and whitespace to their plain forms."""
    # Superscripts are charges or mass numbers, which NFKC would convert to amounts.
    superscript = f"[{_SUPERSCRIPT_DIGITS}]"
    text = re.sub(rf"{superscript}*[⁺⁻]|^{superscript}+(?=[A-Z])", "", text)
    if re.search(superscript, text):
        raise ValueError(
            "a superscript could be an amount or an isotope. Write amounts as plain digits, and omit isotopes"
        )
    text = re.sub(r"(\d*)([¼-¾⅐-⅞])", _convert_mixed_fraction, text)
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY_TRANSLATION).split())


def _convert_mixed_fraction(match: re.Match[str]) -> str:
    return repr(int(match[1] or 0) + unicodedata.numeric(match[2]))
