"""Formatting of the results table as LaTeX and Markdown."""

from collections.abc import Sequence

from harness.rendering.latex import escape_latex, format_latex_grid
from harness.rendering.markdown import escape_markdown, format_markdown_grid
from harness.report.table import ResultsCell, ResultsColumn, ResultsTable

_MAX_COLUMN_COUNT = 5  # per LaTeX tabular; more columns wrap into another one


def _format_markdown_cell(cell: ResultsCell | None) -> str:
    if cell is None:
        return "–"
    return (f"**{cell.text}**" if cell.is_best else cell.text) + escape_markdown(cell.markers)


def to_markdown(table: ResultsTable) -> str:
    header = ["Model"]
    header += [escape_markdown(f"{c.test_set_name}: {c.metric_label}") for c in table.columns]
    rows = [
        [escape_markdown(name), *(_format_markdown_cell(c.cells.get(name)) for c in table.columns)]
        for name in table.model_names
    ]
    grid = format_markdown_grid(header, rows)
    notes = "\n".join(f"- {escape_markdown(note)}" for note in table.notes)
    return "\n\n".join(filter(None, [grid, escape_markdown(table.caption), notes])) + "\n"


def _format_latex_cell(cell: ResultsCell | None) -> str:
    if cell is None:
        return "--"
    score = escape_latex(cell.text.replace("-", "−"))
    markers = f"\\textsuperscript{{{escape_latex(cell.markers)}}}" if cell.markers else ""
    return (f"\\textbf{{\\boldmath {score}}}" if cell.is_best else score) + markers


def _format_latex_block(models: Sequence[str], columns: Sequence[ResultsColumn]) -> str:
    header_rows = [
        ["Model", *(escape_latex(c.test_set_name) for c in columns)],
        ["", *(escape_latex(c.metric_label) for c in columns)],
    ]
    body = [
        [escape_latex(name), *(_format_latex_cell(column.cells.get(name)) for column in columns)]
        for name in models
        if any(name in column.cells for column in columns)
    ]
    return format_latex_grid(header_rows, body, "l" + "c" * len(columns))


def to_latex(table: ResultsTable) -> str:
    block_count = -(-len(table.columns) // _MAX_COLUMN_COUNT)
    width = -(-len(table.columns) // block_count)
    blocks = [
        _format_latex_block(table.model_names, table.columns[start : start + width])
        for start in range(0, len(table.columns), width)
    ]
    return "\n".join(
        [
            r"% Requires \usepackage{booktabs,graphicx}.",
            r"\begin{table}[htbp]",
            r"\centering",
            f"\\caption{{{escape_latex(table.caption or 'Scores.')}}}",
            r"\label{tab:results}\medskip",
            "\n\\par\\medskip\n".join(blocks),
            r"\par\medskip\raggedright\footnotesize",
            *(f"{escape_latex(note)}\\par" for note in table.notes),
            "\\end{table}\n",
        ]
    )
