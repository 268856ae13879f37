"""Rendering of a complete report as Markdown and as LaTeX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas

from harness.rendering.figures import Chart
from harness.rendering.latex import escape_latex, format_latex_table
from harness.rendering.markdown import escape_markdown, format_markdown_table

_MAX_PENDING_FLOAT_COUNT = 12  # LaTeX's queue of unplaced floats is limited
_WORST_ROW_COLUMNS = ("id", "formula", "conditions", "label", "prediction", "error")
_MAX_CELL_LENGTH = 48


@dataclass
class ReportSection:
    """The figures and tables of one test set."""

    title: str
    figures: dict[str, Chart] = field(default_factory=dict)  # by path, without its suffix
    worst_row_frames: dict[str, pandas.DataFrame] = field(default_factory=dict)  # by caption


def _format_cell(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[:_MAX_CELL_LENGTH]}..."


def _format_worst_rows(frame: pandas.DataFrame) -> list[dict[str, str]]:
    names = [name for name in _WORST_ROW_COLUMNS if (frame[name] != "").any()]
    return [
        {name.title(): _format_cell(row[name]) for name in names}
        for row in frame.to_dict("records")
    ]


def to_markdown(
    table_markdown: str, sections: Sequence[ReportSection], notes: Sequence[str]
) -> str:
    """Return the report as one Markdown page. `table_markdown` is inserted unescaped."""
    parts = ["# Report", table_markdown.rstrip(), *map(escape_markdown, notes)]
    for section in sections:
        parts.append(f"## {escape_markdown(section.title)}")
        for caption, frame in section.worst_row_frames.items():
            parts += [escape_markdown(caption), format_markdown_table(_format_worst_rows(frame))]
        for path, chart in section.figures.items():
            parts.append(f'<img src="{path}.png" width="400">')
            parts.append(f"{escape_markdown(chart.caption)} [PDF]({path}.pdf)")
    return "\n\n".join(parts) + "\n"


def _iter_latex_floats(section: ReportSection) -> Iterator[tuple[str, str]]:
    for caption, frame in section.worst_row_frames.items():
        table = format_latex_table(_format_worst_rows(frame))
        yield "table", f"\\caption{{{escape_latex(caption)}}}\\medskip\n{table}"
    for path, chart in section.figures.items():
        caption = escape_latex(chart.caption)
        yield "figure", f"\\includegraphics{{{path}.pdf}}\n\\caption{{{caption}}}"


def to_latex(sections: Sequence[ReportSection], notes: Sequence[str], has_references: bool) -> str:
    """Return the report as a LaTeX document that includes table.tex and references.bib."""
    parts = [
        "% Compile with pdflatex, bibtex, and pdflatex twice more.\n"
        "\\documentclass[a4paper]{article}\n\\usepackage{booktabs,graphicx}\n\\begin{document}",
        r"\input{table}",
        *map(escape_latex, notes),
    ]
    for section in sections:
        parts.append(f"\\clearpage\n\\section*{{{escape_latex(section.title)}}}")
        for number, (env, content) in enumerate(_iter_latex_floats(section), start=1):
            parts.append(f"\\begin{{{env}}}[!htbp]\n\\centering\n{content}\n\\end{{{env}}}")
            parts += [r"\clearpage"] * (number % _MAX_PENDING_FLOAT_COUNT == 0)
    if has_references:
        parts.append("\\clearpage\n\\nocite{*}")
        parts.append("\\bibliographystyle{unsrt}\n\\bibliography{references}")
    return "\n\n".join([*parts, "\\end{document}\n"])
