"""LaTeX escaping and tables. The output needs only pdflatex, booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

# pylatexenc also emits macros of amssymb, T1 and Cyrillic encodings, which plain LaTeX lacks.
_SUPPORTED_CHARACTERS = re.compile(
    "(?![¸«»ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ\u03a2])[ -~¡-žΑ-ω—‘’“”‡•…‰€™←-↕⇌∂∇∈∑−∓√∝∞∫∼≃≈≠≡≤≥≪≫]"
)
# Characters that pylatexenc leaves unescaped, sets in math mode or encodes with a longer macro.
_OVERRIDES = {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "²": "$^2$",
    "–": "--",
    "†": r"\dag{}",
}
# For letters beyond Latin Extended-A, such as the ǎ and ẽ of authors' names.
_LATEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030c", "`'^~=.\"v", strict=True)
)


@cache
def _escape_character(character: str) -> str:
    """Return `character` in LaTeX, or its code point if pdflatex has no glyph for it."""
    if character in _OVERRIDES:
        return _OVERRIDES[character]
    base = unicodedata.normalize("NFKC", character)
    if script := re.match("<(sub|super)>", unicodedata.decomposition(character)):
        return f"\\text{script[1]}script{{{escape_latex(base)}}}"
    if _SUPPORTED_CHARACTERS.match(character):
        return str(unicode_to_latex(character, replacement_latex_protection="braces-after-macro"))
    if base != character:
        return escape_latex(base)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if len(accents) == 1 and accents[0] in _LATEX_ACCENTS and letter.isascii() and letter.isalpha():
        return f"\\{_LATEX_ACCENTS[accents[0]]}{{{letter}}}"
    return " " if character.isascii() else f"{{[}}U+{ord(character):04X}]"


def escape_latex(text: str) -> str:
    """Return `text` as one line that LaTeX typesets literally."""
    # Consecutive hyphens would form a dash ligature.
    pieces = re.split(r"(?<=-)(?=-)", unicodedata.normalize("NFC", " ".join(text.split())))
    return "{}".join("".join(map(_escape_character, piece)) for piece in pieces)


def format_latex_grid(
    header_rows: Sequence[Sequence[str]],
    body: Sequence[Sequence[str]],
    alignment: str,
    *,
    stretch: bool = False,
) -> str:
    """Format escaped cells as a tabular that shrinks (or, with `stretch`, scales) to the line."""
    # A rule or \\ would parse a leading [, ( or * of the next row as its own argument.
    header, *rows = (
        [re.sub(r"^[\[(*]", r"{\g<0>}", first), *rest] for first, *rest in (*header_rows, *body)
    )
    grid = tabulate(rows, header, "latex_raw", disable_numparse=True)
    lines = [line for line in grid.splitlines() if line.endswith(r"\\")]
    lines.insert(len(header_rows), r"\midrule")
    width = r"\linewidth" if stretch else r"\ifdim\width>\linewidth\linewidth\else\width\fi"
    opening = [f"\\resizebox{{{width}}}{{!}}{{%", f"\\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}}"])


def format_latex_table(rows: Sequence[Mapping[str, str]], *, stretch: bool = False) -> str:
    """Escape `rows`, which map column names to text, and format them as a tabular."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    body = [[escape_latex(row.get(name, "")) for name in names] for row in rows]
    header = list(map(escape_latex, names))
    return format_latex_grid([header], body, "l" * len(names), stretch=stretch)
