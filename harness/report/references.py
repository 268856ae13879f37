"""BibTeX for the tasks, models and featurizers in a report.

A spec's `citation` is plain text. A plugin package may include a `references.bib`, in which a line
`% cited as: TEXT` maps every citation that contains TEXT to the entry below it. An unmatched
citation becomes a @misc entry with the text as its note, so that no field is guessed.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.inference.saved_model import find_model_spec
from harness.registry.manager import CATEGORIES, Registry
from harness.rendering.latex import escape_latex
from harness.report.inputs import ReportInputs
from harness.utils import storage
from harness.utils.errors import InputError

_BIBTEX_FILE_NAME = "references.bib"
_BIBTEX_ENTRY_PATTERN = re.compile(
    r"^% cited as: (.+?)\s*\n(@\w+\{([^,\s]+),.*?^\})", re.MULTILINE | re.DOTALL
)


def load_bibtex_entries(registry: Registry) -> list[tuple[str, str, str]]:
    """Return (citation text, BibTeX entry, key) for each entry in every plugin's references.bib."""
    modules = {entry.module for c in CATEGORIES for entry in registry.list_entries(c)}
    packages = (sys.modules.get(module or "") for module in modules)
    files = {Path(d, _BIBTEX_FILE_NAME) for p in packages for d in getattr(p, "__path__", ())}
    return [
        entry
        for path in sorted(files)
        if path.is_file()
        for entry in _BIBTEX_ENTRY_PATTERN.findall(storage.read_text(path))
    ]


def _iter_citations(report_inputs: ReportInputs) -> Iterator[tuple[str, str]]:
    """Yield (name, citation) for each task, model and featurizer in the report."""
    registry = report_inputs.registry
    for entry in report_inputs.report_entries:
        record = entry.record
        yield record.task, entry.entry.split.dataset.task.citation
        try:
            model = find_model_spec(record, registry)
            yield model.name, model.citation
            for name in model.featurizers:
                yield name, registry.get_featurizer(name).citation
            if record.parent:
                yield record.parent.task, registry.get_task(record.parent.task).citation
        except InputError:  # a plugin file that was not passed, or a custom dataset
            continue


def render_bibtex(
    report_inputs: ReportInputs, published_citations: Iterable[tuple[str, str]]
) -> str:
    """Return the text of references.bib. `published_citations` has (model name, citation) pairs."""
    bibliography = load_bibtex_entries(report_inputs.registry)
    entries, cited_by = {}, dict[str, dict[str, None]]()
    for name, citation in [*_iter_citations(report_inputs), *published_citations]:
        for reference in filter(None, map(str.strip, citation.split(";"))):
            matches = {key: entry for pattern, entry, key in bibliography if pattern in reference}
            for key, entry in (matches or _create_misc_entry(reference)).items():
                entries[key] = entry
                cited_by.setdefault(key, {})[name] = None
    # BibTeX has no comment syntax: it would parse an @ in a name as the start of an entry.
    return "\n".join(
        f"% For {escape_latex(', '.join(cited_by[key])).replace('@', ' at ')}\n{entry}\n"
        for key, entry in entries.items()
    )


def _create_misc_entry(citation: str) -> dict[str, str]:
    key = f"note-{storage.compute_digest(citation)[:6]}"
    # BibTeX counts braces even where they are escaped.
    note = escape_latex(citation).replace(r"\{", r"\textbraceleft{}")
    note = note.replace(r"\}", r"\textbraceright{}")
    return {key: f"@misc{{{key},\n  key = {{{key}}},\n  note = {{{note}}}\n}}"}
