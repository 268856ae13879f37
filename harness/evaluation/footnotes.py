"""The footnotes of a ranking: its units, its sources and the caveats of its rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from harness.evaluation.bootstrap import MIN_BOOTSTRAP_GROUP_COUNT, count_groups, has_enough_groups
from harness.evaluation.caveats import Caveat, collect_row_caveats
from harness.evaluation.ranking import Ranking, RankingRow
from harness.evaluation.ranking_cells import format_ranges

CaveatsByRow = Mapping[RankingRow, Sequence[Caveat]]


def collect_ranking_caveats(ranking: Ranking) -> CaveatsByRow:
    return {row: collect_row_caveats(ranking, row) for row in ranking.rows}


def _format_row_names(ranking: Ranking, rows: Sequence[RankingRow]) -> str:
    """Join the names of `rows`, with their ranks if another row of `ranking` has the same name."""
    ambiguous_names = {row.name for row in ranking.rows if row not in rows}
    labels = []
    for name in dict.fromkeys(row.name for row in rows):
        ranks = [row.rank for row in rows if row.name == name and row.rank]
        has_ranks = ranks and name in ambiguous_names
        labels.append(f"{name} (rank {format_ranges(ranks)})" if has_ranks else name)
    return ", ".join(labels)


def format_caveat_notes(
    caveats_by_row: CaveatsByRow, format_names: Callable[[Sequence[RankingRow]], str]
) -> list[str]:
    """Return one note per distinct caveat, which names its rows unless it applies to all."""
    by_message: dict[tuple[str, str], dict[RankingRow, Caveat]] = defaultdict(dict)
    for row, caveats in caveats_by_row.items():
        for caveat in caveats:
            by_message[caveat.kind, caveat.message][row] = caveat
    notes = []
    for (kind, message), caveat_by_row in by_message.items():
        rows, note = list(caveat_by_row), message
        if kind == "external_data":
            note = f"† {format_names(rows)}: {message}"
        elif len(rows) < len(caveats_by_row):
            note = f"{format_names(rows)}: {message}"
        scores = [
            caveat.score_text + (f" for {format_names([row])}" if len(rows) > 1 else "")
            for row, caveat in caveat_by_row.items()
            if caveat.score_text
        ]
        label = caveat_by_row[rows[0]].score_label
        notes.append(f"{note} {label} {', '.join(scores)}." if scores else note)
    return sorted(notes, key=lambda note: note.startswith("†"))


def build_footnotes(ranking: Ranking, caveats_by_row: CaveatsByRow | None = None) -> list[str]:
    units = [
        f"{target.name} in {f'log10({target.unit})' if target.transform else target.unit}"
        if target.unit
        else f"{target.name} as its log10"
        for target in ranking.task.target_list
        if target.unit or target.transform
    ]
    notes = [f"Units: {', '.join(units)}."] if units else []
    if not has_enough_groups(partitions := ranking.evaluation_set.scorer.partitions):
        group_count = count_groups(partitions)
        notes.append(
            f"The scored rows fall into {group_count} independent {'group' if group_count == 1 else 'groups'}. "
            f"An interval or a paired test needs {MIN_BOOTSTRAP_GROUP_COUNT}, and two a fold."
        )
    if any(row.publication and ranking.metric.name not in row.means for row in ranking.rows):
        notes.append(
            f"Published results without a score for {ranking.metric.display_name} are listed last, unranked."
        )
    published = [row.entry.published for row in ranking.rows if row.entry and row.entry.published]
    notes += sorted({f"Published predictions: {p.citation}." for p in published if p.citation})
    for note in dict.fromkeys(spec.note for spec in published if spec.note):
        names = sorted(spec.name for spec in published if spec.note == note)
        notes.append(f"{', '.join(names)}: {note}")
    quoted = [row.quoted for row in ranking.rows if row.quoted]
    for citation, note in dict.fromkeys((score.citation, score.note) for score in quoted):
        names = [score.name for score in quoted if (score.citation, score.note) == (citation, note)]
        subject = f"{len(names)} rows" if len(names) > 3 else ", ".join(names)
        verb = "is" if len(names) == 1 else "are"
        notes.append(f"{subject} {verb} quoted from {citation}. {note}".strip())
    caveats_by_row = caveats_by_row or collect_ranking_caveats(ranking)
    return notes + format_caveat_notes(caveats_by_row, lambda r: _format_row_names(ranking, r))
